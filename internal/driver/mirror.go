package driver

import (
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// OpenMirror loads a new mirror, from seed if that is not nil, while the cache's other
// collections stay current.
func OpenMirror[T any](ctx context.Context, d *Driver, schema state.Schema[T], limit int64, seed *state.Seed) (*state.Mirror[T], error) {
	retry := backoff.Reconnect()
	for first := true; ; first = false {
		began := d.state.Head()
		m, err := tryMirror(ctx, d, schema, limit, seed)
		switch {
		case errors.Is(err, state.ErrNoSeed):
			// The cause is given as text, since it must not pass for a reason to try again.
			return nil, fmt.Errorf("%w: %w (%w)", store.ErrUnavailable, err, staleAsText{d.staleError()})
		case errors.Is(err, state.ErrOvertaken) && began.Offline && !began.Restored:
			continue // without the seed, or now online
		case errors.Is(err, store.ErrTooLarge) && first && !began.Offline:
			// The store may have less by now than at the cache's revision.
			if syncErr := d.Sync(ctx); syncErr != nil || d.state.Head().Revision == began.Revision {
				return nil, err
			}
			continue
		case !isPassing(err):
			return m, err
		}
		if !first {
			if err := retry.Wait(ctx); err != nil {
				return nil, err
			}
		}
		if err := d.Sync(ctx); err != nil {
			return nil, err
		}
	}
}

// A staleAsText matches follow.ErrStale, and not the cause of that.
type staleAsText struct{ error }

func (staleAsText) Is(target error) bool { return target == follow.ErrStale }

// isPassing reports whether an opening failed only because the store no longer has the
// cache's revision.
func isPassing(err error) bool {
	return !errors.Is(err, follow.ErrStale) && (errors.Is(err, state.ErrOvertaken) || RevisionLost(err))
}

// tryMirror makes one attempt.
//
// The work runs codecs, and waits for a step that runs others. Neither can be
// interrupted, so it has a goroutine of its own, which the caller can leave.
func tryMirror[T any](ctx context.Context, d *Driver, schema state.Schema[T], limit int64, seed *state.Seed) (*state.Mirror[T], error) {
	opening, err := state.NewMirror(d.state, schema, limit)
	if err != nil {
		return nil, err
	}
	var m *state.Mirror[T]
	done := make(chan error, 1)
	d.goUnlessStopped(func() {
		ctx, cancel := d.Bind(ctx)
		defer cancel()
		err := opening.Load(d.Reader(ctx), seed)
		if err == nil && !opening.Offline() {
			err = d.Sync(ctx)
		}
		if err == nil {
			m, err = opening.Finish()
		}
		done <- err
	})
	select {
	case err = <-done:
		if err == nil {
			return m, nil
		}
	case <-ctx.Done():
		err = ctx.Err()
	case <-d.life.Done():
	}
	opening.Abort()
	if d.life.Err() != nil {
		return nil, store.ErrClosed
	}
	return nil, err
}

func (d *Driver) goUnlessStopped(fn func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.stopped {
		d.goroutines.Go(fn)
	}
}
