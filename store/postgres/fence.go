package postgres

import (
	"context"
	"errors"

	"github.com/metacache/metacache/internal/recheck"
	"github.com/metacache/metacache/store"
)

// A fence stops a commit, a grant or a read in the past that a cache asked for before it had
// acted on a restore. Those are meant for a history that the store no longer has.
type fence struct {
	s       *Store
	loss    *error // s.lastLoss when the call began
	recheck func() error
}

// newFence fails while a cache has yet to close a watch that a restore has ended.
func (s *Store) newFence(ctx context.Context) (fence, error) {
	f := fence{s, s.lastLoss.Load(), func() error { return recheck.Err(ctx) }}
	if f.loss != nil {
		for _, w := range s.watchers() {
			if err := w.loss(); err != nil { // safeguard: pg-writes-wait-for-old-watchers
				return f, err
			}
		}
	}
	return f, nil
}

// check fails if a restore has ended a cache's watch since the call began, even if the cache has
// closed that watch by now, or if the caller has learned of one in another way. The zero fence stops nothing.
func (f fence) check() error {
	if f.s == nil {
		return nil
	}
	if loss := f.s.lastLoss.Load(); loss != f.loss {
		return refusedError{*loss}
	}
	if err := f.recheck(); err != nil { // safeguard: pg-delayed-write-is-not-sent
		return refusedError{err}
	}
	return nil
}

// loss returns the error that ended w, if w is a cache's and that was a restore.
func (w *watcher) loss() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isLoss(w.mu.err) {
		return w.mu.err
	}
	return nil
}

func (w *watcher) isLoss(err error) bool { return w.req.Verifies && errors.Is(err, store.ErrRestored) }
