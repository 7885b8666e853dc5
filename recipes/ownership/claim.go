package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/cache"
)

var errReleased = errors.New("released")

// A Claim is one spell of owning a key. It holds while the key exists and is bound
// to its session, and never again afterwards.
type Claim[T any] struct {
	r     *Registry[T]
	key   string
	lease *lease
	token cache.Revision
	guard cache.Guard
	ctx   context.Context
	end   context.CancelCauseFunc
}

// untilLost is context.WithCancelCause, with a cause that also matches ErrLost.
func untilLost(parent context.Context) (context.Context, func(cause error)) {
	ctx, end := context.WithCancelCause(parent)
	return ctx, func(cause error) { end(fmt.Errorf("%w: %w", ErrLost, cause)) }
}

// Context returns a context that ends with the claim. If the store cannot be
// reached, it ends before another can own the key, unless this process is paused.
// Its cause matches [ErrLost], but a call that it cuts short fails with just
// [context.Canceled]: ask [Claim.Err] why.
func (c *Claim[T]) Context() context.Context { return c.ctx }

// Err returns nil while the claim holds, and afterwards an error that matches
// [ErrLost]. Unless the claim was given up, it also matches [cache.ErrSessionLost]:
// the session has lost this key, though it may still have the others.
func (c *Claim[T]) Err() error {
	c.r.endIfOver(c.lease) // reads the clock, so it is right even just after a pause
	if cause := context.Cause(c.ctx); cause != nil {
		return fmt.Errorf("%.1024q: %w", c.key, cause)
	}
	return nil
}

// Token returns the fencing token, which is higher for each later claim on the key.
// Whatever the owner commands should refuse a token below the highest that it has seen.
func (c *Claim[T]) Token() cache.Revision { return c.token }

// Guard returns a guard that holds while the claim's key exists and is bound to its
// session, and so fails before another can own the key. A write that it refuses
// matches [ErrLost] and [cache.ErrConflict].
func (c *Claim[T]) Guard() cache.Guard { return c.guard }

// Put replaces the claim's value. The token and the guard stay as they are. It fails
// with [ErrLost] if the claim is over.
func (c *Claim[T]) Put(ctx context.Context, v T) error {
	value, err := c.r.encode(c.key, v)
	err = cmp.Or(c.Err(), err)
	if err == nil {
		_, err = c.r.keys.Put(ctx, c.key, value, c.guard) // with this guard, the key keeps its session
	}
	return keyError("put", c.key, err)
}

// Release ends the claim's context and then deletes its key. It returns nil only
// once the key is free for another to claim. If ctx ends or the store does not
// answer, it fails, and the key is freed when the store does, provided that the cache
// is still open. It may be called more than once, and after the claim has ended. If ctx
// is the claim's own, which Release ends, it waits up to 2 s for the store.
//
// A key that an outsider has overwritten is the outsider's: Release leaves it, and
// fails with [ErrOwned].
func (c *Claim[T]) Release(ctx context.Context) error {
	r := c.r
	k := r.beginCall(c.key)
	defer r.endCall(c.key, k) // which has the key swept if it is still there
	r.mu.Lock()
	r.endIfOverLocked(c.lease)
	if r.claims[c.key] == c {
		delete(r.claims, c.key)
	}
	c.end(errReleased)
	r.mu.Unlock()

	if errors.Is(context.Cause(ctx), errReleased) { // ctx is the claim's own, or made from it
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), deleteTimeout)
		defer cancel()
	}
	err := c.free(ctx)
	if errors.Is(err, cache.ErrClosed) { // the key goes with the session, which is closing
		err = c.lease.session.Close()
	}
	return keyError("release", c.key, err)
}

func (c *Claim[T]) free(ctx context.Context) error {
	for {
		e, err := c.r.keys.Peek(c.key)
		switch {
		case errors.Is(err, cache.ErrNotFound), err == nil && e.Created() != c.token:
			return nil
		case err != nil:
			return err
		case !c.holds(e) && c.r.c.Stats().Restores != c.lease.restores:
			return nil // the restore has given c's token to another claim
		case !c.holds(e):
			return ownedError(e)
		}
		if err := c.r.delete(ctx, e); err != nil {
			return err
		}
	}
}

// holds reports whether e is the key that c created, still bound to its session.
func (c *Claim[T]) holds(e *entry) bool {
	return e.Created() == c.token && e.Session() == c.lease.session.ID()
}
