package cache

import (
	"context"
	"fmt"
	"time"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

// WaitFor returns once reads see every write up to rev, which may come from
// another process and may be in the future. It fails with [ErrRestored] if the
// store is restored meanwhile.
func (c *Cache) WaitFor(ctx context.Context, rev store.Revision) error {
	if rev < 0 {
		return fmt.Errorf("cache: wait for revision %d: the revision is negative", rev)
	}
	if err := c.await(ctx, core.Mark{Epoch: c.state.Head().Epoch, Revision: rev}, waitOpenEnded); err != nil {
		return fmt.Errorf("cache: wait for revision %d: %w", rev, err)
	}
	return nil
}

// A waitKind says what is known of the revision that is awaited.
type waitKind int

const (
	// waitOpenEnded: the store may not have reached it.
	waitOpenEnded waitKind = iota
	// waitProgress: the store has, but perhaps by a change to another prefix.
	waitProgress
	// waitEvent: it changed this prefix, so its event is on the way and asking
	// the store for progress would be wasted, unless the watch is stuck.
	waitEvent
)

const (
	// eventGrace is how long an event that is on its way may take before the
	// store is asked about it.
	eventGrace = 20 * time.Millisecond
	// askEvery is how often a waiter repeats its request for progress, which
	// lapses, and which a new watch has not heard.
	askEvery = time.Second
)

// await returns once the cache has reached a point. It fails with ErrRestored,
// bare, if the point's epoch ends.
func (c *Cache) await(ctx context.Context, at core.Mark, kind waitKind) error {
	var timer *time.Timer
	var began time.Time
	for {
		h := c.state.Head()
		switch {
		case h.Closed:
			return ErrClosed
		case h.Epoch != at.Epoch:
			return ErrRestored
		case h.Reached(at.Revision):
			return nil
		}
		if timer == nil {
			pause := eventGrace
			if kind != waitEvent {
				c.watch.Load().Want(at.Revision)
				pause = askEvery
			}
			began, timer = time.Now(), time.NewTimer(pause)
			defer timer.Stop()
		}
		select {
		case <-h.Replaced:
		case <-ctx.Done():
			return ctx.Err()
		case <-timer.C:
			if kind != waitOpenEnded && time.Since(began) >= c.patience() {
				return fmt.Errorf("%w: the watch did not reach revision %d within %v", ErrUnavailable, at.Revision, c.patience())
			}
			c.watch.Load().Want(at.Revision)
			timer.Reset(askEvery)
		}
	}
}

// serving returns nil if reads that promise freshness may answer from memory.
// After a restore it waits for the reload, since what is held is known to be false.
func (c *Cache) serving(ctx context.Context) error {
	switch h := c.state.Head(); {
	case h.Serving():
		return nil
	case h.Stale && !h.Closed:
		return c.staleError()
	}
	_, err := c.settled(ctx)
	return err
}

// unserved returns why Get cannot answer at once from what h publishes, or nil.
func (c *Cache) unserved(h *core.Head) error {
	switch {
	case h.Closed:
		return ErrClosed
	case h.Stale:
		return c.staleError()
	case h.Lost:
		return fmt.Errorf("%w: it is reloading: %w", ErrStale, ErrRestored)
	}
	return nil
}

// settled returns the current epoch, once the cache's entries belong to it.
func (c *Cache) settled(ctx context.Context) (core.Epoch, error) {
	for {
		epoch := c.state.Head().Epoch
		if err := c.await(ctx, core.Mark{Epoch: epoch}, waitProgress); !restored(err) {
			return epoch, err
		}
	}
}

// restored reports whether await failed because its epoch ended.
func restored(err error) bool {
	return err == ErrRestored //nolint:errorlint // a wrapped one is a cause in another error
}
