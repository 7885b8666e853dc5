package election

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/metacache/metacache/cache"
)

const (
	// deleteTimeout bounds one attempt to delete a key that has lost its session.
	deleteTimeout = 2 * time.Second
	// retryPause is the time between attempts to free a place.
	retryPause = 250 * time.Millisecond
	// withdrawGrace is how long a campaign whose context has ended still waits to
	// see its candidate leave the queue.
	withdrawGrace = 500 * time.Millisecond
)

// leave makes one attempt to free the place of a term that has ended.
func (t *Term) leave() error {
	if t.e.shared && (t.free.isSet() || !errors.Is(t.session.Err(), cache.ErrClosed)) {
		return t.leaveShared()
	}
	if err := t.session.Close(); err != nil && !t.free.isSet() {
		return err
	}
	if t.entry.Load() != nil {
		t.checkPlace()
	}
	if t.unbound.isSet() { // safeguard: unbound-key-is-deleted
		if err := t.deleteKey(); err != nil {
			return fmt.Errorf("%w, and could not be deleted: %w", errUnbound, err)
		}
	}
	t.free.set()
	t.finish()
	return nil
}

// leaveBy is leave that stops waiting soon after ctx ends.
func (t *Term) leaveBy(ctx context.Context) {
	left := make(chan error, 1)
	go func() { left <- t.leave() }()
	select {
	case <-left:
		return
	case <-ctx.Done():
	}
	select {
	case <-left:
	case <-time.After(withdrawGrace):
	}
}

// vacate sees to it that the place of a term that has ended is freed, for as long
// as the cache is open.
func (t *Term) vacate() {
	lost := errors.Is(t.session.Err(), cache.ErrSessionLost)
	// The cache closes a lost session itself, after some time for the leader to stop.
	if !lost && !t.e.shared {
		_ = t.session.Close() // the cache goes on trying
	}
	// If the key goes with its session, the queue reports what becomes of it.
	if t.entry.Load() != nil && (lost || !t.e.shared) {
		select {
		case <-t.free.done:
			t.finish()
			return
		case <-t.unbound.done:
		case <-t.e.queue.stopped:
			return
		}
	}
	for t.leave() != nil {
		select {
		case <-time.After(retryPause):
		case <-t.e.queue.stopped:
			return
		}
	}
}

func (t *Term) deleteKey() error {
	if t.free.isSet() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
	defer cancel()
	candidates := t.e.queue.candidates
	// Not IfAlive, which a restore would void while the key stays.
	_, err := candidates.Delete(ctx, t.key, candidates.IfCreatedAt(t.key, t.Token()))
	if err == nil || errors.Is(err, cache.ErrConflict) || t.free.isSet() {
		t.free.set()
		return nil
	}
	return err
}

// finish forgets a term whose place is free.
func (t *Term) finish() { t.forget.Do(t.unregister) }

func (t *Term) unregister() {
	t.e.mu.Lock()
	delete(t.e.terms, t)
	t.e.mu.Unlock()
	t.e.queue.remove(t)
	t.e.queue.release()
}
