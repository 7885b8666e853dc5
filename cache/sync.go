package cache

import (
	"context"
	"fmt"

	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// Sync returns once reads see every write that anyone committed before the
// call. Concurrent calls share one small read of the store. It works while the
// cache is stale, and makes it fresh.
func (c *Cache) Sync(ctx context.Context) error {
	if err := c.sync(ctx); err != nil {
		return fmt.Errorf("cache: sync: %w", err)
	}
	return nil
}

func (c *Cache) sync(ctx context.Context) error {
	ctx, call := c.recorder.Begin(ctx, observe.Sync, "sync", "")
	err := c.follower.Sync(ctx)
	call.End(err)
	return err
}

// WaitFor returns once reads see every write up to rev, which may come from
// another process and may be in the future. It fails with [ErrRestored] if the
// store is restored meanwhile.
func (c *Cache) WaitFor(ctx context.Context, rev store.Revision) error {
	if rev < 0 {
		return fmt.Errorf("cache: wait for revision %d: the revision is negative", rev)
	}
	h := c.state.Head()
	err := h.Refusal
	if err == nil {
		err = c.follower.Wait(ctx, state.Point{Epoch: h.Epoch, Revision: rev}, driver.ForFuture)
	}
	if err != nil {
		return fmt.Errorf("cache: wait for revision %d: %w", rev, err)
	}
	return nil
}
