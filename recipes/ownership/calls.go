package ownership

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/metacache/metacache/cache"
)

// calls has what the calls in flight for one key share. While there are any, the
// key is not swept: it may be about to get its claim.
type calls struct {
	// These two are guarded by Registry.mu.
	count   int
	sending bool // a create may be in flight, so the key keeps its room on a lease

	// creating is held from a create until its claim is recorded. Without it, a
	// second call would find the new key with no claim, and delete it as left over.
	creating turns
	// waiting is held by the one Acquire that watches the key. The rest queue for it,
	// so that a release wakes one caller however many wait.
	waiting semaphore
	free    chan struct{} // tells that Acquire to try again
}

// beginCall counts a call for key, until endCall.
func (r *Registry[T]) beginCall(key string) *calls {
	r.mu.Lock()
	defer r.mu.Unlock()
	k := r.calls[key]
	if k == nil {
		k = &calls{creating: turns{lock: newSemaphore()}, waiting: newSemaphore(), free: make(chan struct{}, 1)}
		r.calls[key] = k
	}
	k.count++
	return k
}

// endCall also checks key, which the call may have left without a claim.
func (r *Registry[T]) endCall(key string, k *calls) {
	r.mu.Lock()
	defer r.mu.Unlock()
	k.count--
	if k.count == 0 {
		delete(r.calls, key)
	}
	r.checkLocked(key)
}

// A semaphore is a lock that a caller can stop waiting for.
type semaphore chan struct{}

func newSemaphore() semaphore { return make(semaphore, 1) }

// acquire fails if the caller's context or the registry's ends first.
func (s semaphore) acquire(ctx, life context.Context) error {
	if err := cmp.Or(context.Cause(life), ctx.Err()); err != nil {
		return err
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-life.Done():
		return context.Cause(life)
	}
}

func (s semaphore) release() { <-s }

// turns lets callers ask the store one at a time. If the store does not answer one,
// those that queued behind it fail too. Otherwise each would wait for a timeout of its
// own, and the nth for n of them.
type turns struct {
	lock   semaphore
	outage atomic.Pointer[error] // the last error that was shared
}

func (t *turns) take(ctx, life context.Context, ask func() error) error {
	before := t.outage.Load()
	if err := t.lock.acquire(ctx, life); err != nil {
		return err
	}
	defer t.lock.release()
	if outage := t.outage.Load(); outage != before {
		return *outage
	}
	err := ask()
	if errors.Is(err, cache.ErrUnavailable) && ctx.Err() == nil { // the others may have more time
		t.outage.Store(&err)
	}
	return err
}

// signal leaves a wake-up in a channel that has room for one.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
