package driver

import (
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A WaitKind says what is known of the revision that is awaited.
type WaitKind int

const (
	// ForFuture is for a revision that the store may not have reached. The wait has
	// no timeout.
	ForFuture WaitKind = iota
	// ForProgress is for one that the store has reached, perhaps by a change to
	// another prefix. So the watcher is asked to report its progress.
	ForProgress
	// ForEvent is for one that changed this prefix. Its event is on the way, and the
	// watcher is asked only if that is late.
	ForEvent
)

// Wait returns once the cache has reached a point. If the point's epoch ends first,
// it fails with an error for which EpochEnded is true.
func (f *Follower) Wait(ctx context.Context, at state.Point, kind WaitKind) error {
	if h := f.state.Head(); kind == ForFuture && h.Offline && !h.Restored && !h.Closed && h.Revision >= at.Revision {
		return nil // no answer of the store's has to be matched
	}
	return f.waiters.wait(ctx, at, kind)
}

// EpochEnded reports whether Wait failed because its epoch ended.
func EpochEnded(err error) bool {
	return err == store.ErrRestored //nolint:errorlint // a wrapped one is a cause in another error
}

// AwaitDue implements load.Source. A point is due if the store has reached it.
func (f *Follower) AwaitDue(at state.Point, hasEvent bool) error {
	kind := ForProgress
	if hasEvent {
		kind = ForEvent
	}
	if err := f.Wait(context.Background(), at, kind); !EpochEnded(err) {
		return err
	}
	return nil
}

// CurrentEpoch returns the current epoch, once the cache's entries belong to it.
func (f *Follower) CurrentEpoch(ctx context.Context) (state.Epoch, error) {
	for {
		epoch := f.state.Head().Epoch
		if err := f.Wait(ctx, state.Point{Epoch: epoch}, ForProgress); errors.Is(err, store.ErrUnavailable) && f.state.Head().Offline {
			return epoch, fmt.Errorf("%w: %w", store.ErrUnavailable, f.status.staleError())
		} else if !EpochEnded(err) {
			return epoch, err
		}
	}
}

// AwaitServing returns nil if reads that promise freshness may answer from memory.
// After a restore it waits for the reload, since what is held is known to be false.
func (f *Follower) AwaitServing(ctx context.Context) error {
	if h := f.state.Head(); !h.Restored || h.Stale {
		return f.WhyNotServing(h)
	}
	_, err := f.CurrentEpoch(ctx)
	return err
}

// WhyNotServing returns why Get cannot answer at once from what h publishes, or nil.
func (f *Follower) WhyNotServing(h *state.Head) error {
	switch {
	case h.Closed:
		return store.ErrClosed
	case h.Stale:
		return f.status.staleError()
	case h.Restored:
		return fmt.Errorf("%w: it is reloading: %w", ErrStale, store.ErrRestored)
	}
	return nil
}
