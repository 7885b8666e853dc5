package follow

import (
	"context"
	"fmt"
	"time"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

// A WaitKind says what is known of the revision that is awaited.
type WaitKind int

const (
	// WaitOpenEnded: the store may not have reached it.
	WaitOpenEnded WaitKind = iota
	// WaitProgress: the store has, but perhaps by a change to another prefix.
	WaitProgress
	// WaitEvent: it changed this prefix, so its event is on the way and asking
	// the store for progress would be wasted, unless the watch is stuck.
	WaitEvent
)

const (
	// eventGrace is how long an event that is on its way may take before the
	// store is asked about it.
	eventGrace = 20 * time.Millisecond
	// askEvery is how often a waiter repeats its request for progress, which
	// lapses, and which a new watch has not heard.
	askEvery = time.Second
)

// Wait returns once the cache has reached a point. It fails with ErrRestored,
// bare, if the point's epoch ends.
func (c *Follower) Wait(ctx context.Context, at core.Mark, kind WaitKind) error {
	var timer *time.Timer
	var began time.Time
	for {
		h := c.State.Head()
		switch {
		case h.Closed:
			return store.ErrClosed
		case h.Epoch != at.Epoch:
			return store.ErrRestored
		case h.Reached(at.Revision):
			return nil
		}
		if timer == nil {
			pause := eventGrace
			if kind != WaitEvent {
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
			if kind != WaitOpenEnded && time.Since(began) >= c.Timeout() {
				return fmt.Errorf("%w: the watch did not reach revision %d within %v", store.ErrUnavailable, at.Revision, c.Timeout())
			}
			c.watch.Load().Want(at.Revision)
			timer.Reset(askEvery)
		}
	}
}

// Serving returns nil if reads that promise freshness may answer from memory.
// After a restore it waits for the reload, since what is held is known to be false.
func (c *Follower) Serving(ctx context.Context) error {
	switch h := c.State.Head(); {
	case h.Serving():
		return nil
	case h.Stale && !h.Closed:
		return c.staleError()
	}
	_, err := c.Settled(ctx)
	return err
}

// Unserved returns why Get cannot answer at once from what h publishes, or nil.
func (c *Follower) Unserved(h *core.Head) error {
	switch {
	case h.Closed:
		return store.ErrClosed
	case h.Stale:
		return c.staleError()
	case h.Lost:
		return fmt.Errorf("%w: it is reloading: %w", ErrStale, store.ErrRestored)
	}
	return nil
}

// Settled returns the current epoch, once the cache's entries belong to it.
func (c *Follower) Settled(ctx context.Context) (core.Epoch, error) {
	for {
		epoch := c.State.Head().Epoch
		if err := c.Wait(ctx, core.Mark{Epoch: epoch}, WaitProgress); !Restored(err) {
			return epoch, err
		}
	}
}

// Restored reports whether await failed because its epoch ended.
func Restored(err error) bool {
	return err == store.ErrRestored //nolint:errorlint // a wrapped one is a cause in another error
}
