package cache

import (
	"context"
	"fmt"
	"time"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

const (
	// fullBatch is the number of keys at which a batch takes no more callers.
	fullBatch = 128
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
	open  *batch        // guarded by State.Mu
}

// A batch is one read. With no keys, it asks only for the store's revision.
type batch struct {
	keys []store.Range // guarded by State.Mu while the batch is open
	done chan struct{}

	// Set before done is closed.
	began time.Time
	at    core.Mark
	found map[string]store.KeyValue
	err   error
}

func (r *batcher) init(c *Cache, lanes int) { r.c, r.lanes = c, make(chan struct{}, lanes) }

// join returns a batch whose read has not begun.
func (r *batcher) join() (*batch, error) {
	r.c.state.Mu.Lock()
	defer r.c.state.Mu.Unlock()
	if r.c.state.Head().Closed {
		return nil, ErrClosed
	}
	return r.joinLocked(), nil
}

// joinLocked is join for a caller that has seen that the cache is not closed.
// It may add keys until it unlocks.
func (r *batcher) joinLocked() *batch {
	if r.open == nil || len(r.open.keys) >= fullBatch {
		b := &batch{done: make(chan struct{})}
		r.open = b
		r.c.goroutines.Go(func() { r.run(b) })
	}
	return r.open
}

func (r *batcher) run(b *batch) {
	defer close(b.done)
	if r.takeLane() {
		defer func() { <-r.lanes }()
	}
	c := r.c
	c.state.Mu.Lock()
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
