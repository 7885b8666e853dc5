package ownership

import (
	"cmp"
	"context"
)

// calls has what the calls in flight for one key share. While there are any, the
// key is not swept: it may be about to get its claim.
type calls struct {
	count int // guarded by Registry.mu
	// creating is held from a create until its claim is recorded. Without it, a
	// second call would find the new key with no claim, and delete it as left over.
	creating semaphore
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
		k = &calls{creating: newSemaphore(), waiting: newSemaphore(), free: make(chan struct{}, 1)}
		r.calls[key] = k
	}
	k.count++
	return k
}

// endCall also checks key, which the call may have left without a claim.
func (r *Registry[T]) endCall(key string, k *calls) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if k.count--; k.count == 0 {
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

// signal leaves a wake-up in a channel that has room for one.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
