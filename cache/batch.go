package cache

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

// A batcher makes one linearizable read serve all callers that arrive while
// earlier reads are out. A caller never joins a read that has begun, so the
// answer is at least as new as its call.
type batcher struct {
	c     *Cache
	lanes chan struct{} // holds a token for each read that is out

	// Guarded by State.Mu.
	open  *batch
	crowd int // how many callers recent batches had
}

// A batch is one read. With no keys, it asks only for the store's revision.
type batch struct {
	done chan struct{}

	// Guarded by State.Mu while the batch is open.
	keys    []store.Range
	callers int

	// Set before done is closed.
	began time.Time
	at    core.Mark
	found map[string]store.KeyValue
	err   error

	reached sync.Once // for the first caller that sees the cache reach it
}

func (r *batcher) init(c *Cache) { r.c, r.lanes = c, make(chan struct{}, lanes) }

// read returns a batch that read keys, and began after the call.
func (r *batcher) read(ctx context.Context, keys ...store.Range) (*batch, error) {
	b, err := r.join(keys)
	if err != nil {
		return nil, err
	}
	select {
	case <-b.done:
		return b, b.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *batcher) join(keys []store.Range) (*batch, error) {
	r.c.state.Mu.Lock()
	defer r.c.state.Mu.Unlock()
	if r.c.state.Head().Closed {
		return nil, ErrClosed
	}
	b, isNew := r.joinLocked()
	if b.keys = append(b.keys, keys...); isNew {
		r.c.goroutines.Go(func() { r.run(b) })
	}
	return b, nil
}

// joinLocked returns a batch whose read has not begun. The caller has seen that the
// cache is not closed. It may add keys until it unlocks, and must have a goroutine
// run a new batch.
func (r *batcher) joinLocked() (b *batch, isNew bool) {
	if isNew = r.open == nil || len(r.open.keys) >= fullBatch; isNew {
		r.open = &batch{done: make(chan struct{})}
	}
	r.open.callers++
	return r.open, isNew
}

func (r *batcher) run(b *batch) {
	defer close(b.done)
	growStackForStore(0)
	if r.takeLane() {
		defer func() { <-r.lanes }()
	}
	c := r.c
	c.state.Mu.Lock()
	r.gatherLocked(b)
	if r.open == b {
		r.open = nil
	}
	c.state.Mu.Unlock()

	// The read is the cache's own, so no caller's cancellation fails another.
	ctx, cancel := context.WithTimeout(c.life, c.patience())
	defer cancel()
	switch b.err = c.read(ctx, b); {
	case b.err == nil:
	case c.life.Err() != nil:
		b.err = ErrClosed
	case ctx.Err() != nil:
		b.err = fmt.Errorf("%w: no answer within %v", ErrUnavailable, c.patience())
	}
}

// gatherLocked lets the callers that the last batch has just woken join b. Without
// it, the first of them would send a read of its own, and the rest would wait for
// that and then for theirs. A caller that is alone is not delayed.
func (r *batcher) gatherLocked(b *batch) {
	mu := &r.c.state.Mu
	for seen := 0; r.open == b && seen < b.callers && b.callers < r.crowd; {
		seen = b.callers
		mu.Unlock()
		runtime.Gosched()
		mu.Lock()
	}
	r.crowd = max(b.callers, r.crowd/2)
}

func (r *batcher) takeLane() bool {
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

func (c *Cache) read(ctx context.Context, b *batch) error {
	req := store.ReadRequest{Ranges: b.keys}
	if len(b.keys) == 0 {
		// Any key will do that a role limited to the prefix may read.
		req = store.ReadRequest{Ranges: []store.Range{{Key: c.prefix + "\x00"}}, KeysOnly: true}
	}
	b.found = make(map[string]store.KeyValue, len(b.keys))
	b.began = time.Now()
	mark := c.state.Begin()
	for page, err := range c.st.Read(ctx, req) {
		if err != nil {
			return err
		}
		b.at.Revision = page.Revision
		for _, kv := range page.KVs {
			b.found[kv.Key] = kv
		}
	}
	b.at.Epoch = c.observe(mark, b.at.Revision)
	return nil
}
