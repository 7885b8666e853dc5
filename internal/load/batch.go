// Package load shares linearizable reads among callers.
package load

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

const (
	// fullBatch is the number of keys at which a batch takes no more callers.
	fullBatch = 128
	// lanes is how many reads may be out at once. With two, the store works on one
	// while the callers of the other run.
	lanes = 2
	// maxLinger is how long a batch waits for a lane, so that a read that hangs
	// holds up no other for long.
	maxLinger = 20 * time.Millisecond
)

// A Batcher makes one linearizable read serve all callers that arrive while
// earlier reads are out. A caller never joins a read that has begun, so the
// answer is at least as new as its call.
type Batcher struct {
	life    context.Context
	state   *core.State
	st      store.Store
	prefix  string
	history History
	running sync.WaitGroup
	lanes   chan struct{} // holds a token for each read that is out

	// Guarded by State.Mu.
	open  *Batch
	crowd int // how many callers recent batches had
}

// A Batch is one read. With no keys, it asks only for the store's revision.
type Batch struct {
	Done chan struct{}

	// Guarded by State.Mu while the batch is open.
	Keys    []store.Range
	callers int

	// Set before done is closed.
	Began time.Time
	At    core.Mark
	Found map[string]store.KeyValue
	Err   error

	Reached sync.Once // for the first caller that sees the cache reach it
}

// A History places answers in the store's history.
type History interface {
	Observe(began core.Mark, answered store.Revision) core.Epoch
	Timeout() time.Duration
}

// Init prepares a zero Batcher.
func (r *Batcher) Init(life context.Context, state *core.State, st store.Store, prefix string, history History) {
	r.life, r.state, r.st, r.prefix, r.history, r.lanes = life, state, st, prefix, history, make(chan struct{}, lanes)
}

// Close waits for the reads of a state that is shut.
func (r *Batcher) Close() { r.running.Wait() }

// Read returns a batch that read keys, and began after the call.
func (r *Batcher) Read(ctx context.Context, keys ...store.Range) (*Batch, error) {
	b, err := r.join(keys)
	if err != nil {
		return nil, err
	}
	select {
	case <-b.Done:
		return b, b.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *Batcher) join(keys []store.Range) (*Batch, error) {
	r.state.Mu.Lock()
	defer r.state.Mu.Unlock()
	if r.state.Head().Closed {
		return nil, store.ErrClosed
	}
	b, isNew := r.JoinLocked()
	if b.Keys = append(b.Keys, keys...); isNew {
		r.running.Go(func() { r.Run(b) })
	}
	return b, nil
}

// JoinLocked returns a batch whose read has not begun. The caller has seen that the
// cache is not closed. It may add keys until it unlocks, and must have a goroutine
// run a new batch.
func (r *Batcher) JoinLocked() (b *Batch, isNew bool) {
	if isNew = r.open == nil || len(r.open.Keys) >= fullBatch; isNew {
		r.open = &Batch{Done: make(chan struct{})}
	}
	r.open.callers++
	return r.open, isNew
}

// Run sends the read of a new batch.
func (r *Batcher) Run(b *Batch) {
	defer close(b.Done)
	growStackForStore(0)
	if r.takeLane() {
		defer func() { <-r.lanes }()
	}
	r.state.Mu.Lock()
	r.gatherLocked(b)
	if r.open == b {
		r.open = nil
	}
	r.state.Mu.Unlock()

	// The read is the cache's own, so no caller's cancellation fails another.
	ctx, cancel := context.WithTimeout(r.life, r.history.Timeout())
	defer cancel()
	switch b.Err = r.send(ctx, b); {
	case b.Err == nil:
	case r.life.Err() != nil:
		b.Err = store.ErrClosed
	case ctx.Err() != nil:
		b.Err = fmt.Errorf("%w: no answer within %v", store.ErrUnavailable, r.history.Timeout())
	}
}

// gatherLocked lets the callers that the last batch has just woken join b. Without
// it, the first of them would send a read of its own, and the rest would wait for
// that and then for theirs. A caller that is alone is not delayed.
func (r *Batcher) gatherLocked(b *Batch) {
	mu := &r.state.Mu
	for seen := 0; r.open == b && seen < b.callers && b.callers < r.crowd; {
		seen = b.callers
		mu.Unlock()
		runtime.Gosched()
		mu.Lock()
	}
	r.crowd = max(b.callers, r.crowd/2)
}

func (r *Batcher) takeLane() bool {
	select {
	case r.lanes <- struct{}{}:
		return true
	default:
	}
	linger := time.NewTimer(maxLinger)
	defer linger.Stop()
	select {
	case r.lanes <- struct{}{}:
		return true
	case <-linger.C:
		return false
	}
}

func (r *Batcher) send(ctx context.Context, b *Batch) error {
	req := store.ReadRequest{Ranges: b.Keys}
	if len(b.Keys) == 0 {
		// Any key will do that a role limited to the prefix may read.
		req = store.ReadRequest{Ranges: []store.Range{{Key: r.prefix + "\x00"}}, KeysOnly: true}
	}
	b.Found = make(map[string]store.KeyValue, len(b.Keys))
	b.Began = time.Now()
	mark := r.state.Begin()
	for page, err := range r.st.Read(ctx, req) {
		if err != nil {
			return err
		}
		b.At.Revision = page.Revision
		for _, kv := range page.KVs {
			b.Found[kv.Key] = kv
		}
	}
	b.At.Epoch = r.history.Observe(mark, b.At.Revision)
	return nil
}
