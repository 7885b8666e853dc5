package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/backoff"
)

// TryAcquire claims key, with v as its value, if nobody owns it. Otherwise it fails
// with [ErrOwned], also if the owner is another claim of this registry, or an
// outsider that wrote the key. ctx bounds the call only.
//
// A key that is bound to one of the registry's own sessions, and has no claim, is
// deleted and created again, so that old guards fail. Another process may get in between.
//
// After any error the caller has no claim, and may try again. If the outcome was
// unknown and the key does get created, the registry deletes it.
func (r *Registry[T]) TryAcquire(ctx context.Context, key string, v T) (*Claim[T], error) {
	value, err := r.encode(key, v)
	if err != nil {
		return nil, keyError("acquire", key, err)
	}
	k := r.beginCall(key)
	defer r.endCall(key, k)
	c, err := r.try(ctx, k, key, value)
	return c, keyError("acquire", key, err)
}

// Acquire is TryAcquire that waits until the key is free, and through outages and
// lost sessions. One registry's callers of Acquire get a key in the order that they
// asked; between registries there is no order. If ctx ends first, the error matches
// ctx's, and also says what stood in the way.
//
// It also fails if the registry is closed, and for what waiting cannot mend, such as a
// refusal by the store, or a session file that cannot be written.
func (r *Registry[T]) Acquire(ctx context.Context, key string, v T) (*Claim[T], error) {
	value, err := r.encode(key, v)
	if err != nil {
		return nil, keyError("acquire", key, err)
	}
	k := r.beginCall(key)
	defer r.endCall(key, k)
	c, err := r.wait(ctx, k, key, value)
	if ended := ctx.Err(); ended != nil && errors.Is(err, ended) && !errors.Is(err, cache.ErrUnknownOutcome) {
		if obstacle := r.obstacle(key); obstacle != nil {
			err = fmt.Errorf("%w: %w", err, obstacle)
		}
	}
	return c, keyError("acquire", key, err)
}

// obstacle returns what keeps key from being claimed, if the mirror shows anything. A
// stale mirror may show an owner that left long ago.
func (r *Registry[T]) obstacle(key string) error {
	if _, err := r.keys.Len(); errors.Is(err, cache.ErrStale) {
		return err
	}
	if e, err := r.keys.Peek(key); err == nil {
		return ownedError(e)
	}
	return nil
}

func (r *Registry[T]) wait(ctx context.Context, k *calls, key, value string) (*Claim[T], error) {
	if err := k.waiting.acquire(ctx, r.life); err != nil {
		return nil, err
	}
	defer k.waiting.release()
	for pause := newBackoff(); ; {
		c, err := r.try(ctx, k, key, value)
		var free <-chan struct{}
		var retry <-chan time.Time
		switch {
		case errors.Is(err, ErrOwned):
			free, err = k.free, nil
			pause.Reset()
			r.check(key)
		case transient(err):
			retry = time.After(pause.Next())
		default:
			return c, err
		}
		select {
		case <-free:
		case <-retry:
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), err)
		case <-r.life.Done():
			return nil, context.Cause(r.life)
		}
	}
}

func newBackoff() backoff.Backoff {
	return backoff.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
}

// transient reports whether an acquisition that failed with err may succeed later.
func transient(err error) bool {
	causes := []error{cache.ErrUnavailable, cache.ErrUnknownOutcome, cache.ErrStale, cache.ErrSessionLost, cache.ErrRestored}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// encode refuses a value that readers of the owners could not decode.
func (r *Registry[T]) encode(key string, v T) (string, error) {
	data, err := r.codec.Encode(key, v, nil)
	if err != nil {
		return "", fmt.Errorf("encode: %w", err)
	}
	if _, err := r.codec.Decode(key, data); err != nil {
		return "", fmt.Errorf("the codec cannot read what it wrote: %w", err)
	}
	return string(data), nil
}

func (r *Registry[T]) try(ctx context.Context, k *calls, key, value string) (c *Claim[T], err error) {
	err = k.creating.take(ctx, r.life, func() error {
		c, err = r.create(ctx, k, key, value)
		if errors.Is(err, cache.ErrSessionLost) { // the create may be the first to learn of that
			c, err = r.create(ctx, k, key, value)
		}
		return err
	})
	return c, err
}

// create always asks the store, since the mirror may show an owner that has left.
func (r *Registry[T]) create(ctx context.Context, k *calls, key, value string) (*Claim[T], error) {
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		k.sending = false
	}()
	l, err := r.reserve(ctx, k, key)
	if err != nil {
		return nil, err
	}
	for {
		e, err := r.keys.Create(ctx, key, value, cache.WithSession(l.session))
		switch {
		case err == nil:
			return r.addClaim(l, e)
		case errors.Is(err, cache.ErrClosed) && !errors.Is(err, cache.ErrUnknownOutcome):
			return nil, cmp.Or(context.Cause(r.life), context.Cause(l.ctx), err) // l may have been closed for another's loss
		case !errors.Is(err, cache.ErrExists):
			return nil, err
		}
		e, err = r.keys.Peek(key)
		switch {
		case errors.Is(err, cache.ErrNotFound): // its owner has just left
		case err != nil:
			return nil, err
		case !r.leftOver(e):
			return nil, ownedError(e)
		default:
			if err := r.delete(ctx, e); err != nil {
				return nil, err
			}
		}
	}
}

func (r *Registry[T]) addClaim(l *lease, e *entry) (*Claim[T], error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endIfOverLocked(l)
	if err := cmp.Or(context.Cause(r.life), context.Cause(l.ctx)); err != nil {
		return nil, err // the key goes with the session
	}
	key := e.Key()
	r.checkLocked(key) // an earlier claim may not have heard yet that its key is gone
	c := &Claim[T]{r: r, key: key, lease: l, token: e.Created(), guard: cache.IfHeld(e).WithCause(ErrLost)}
	c.ctx, c.end = untilLost(l.ctx)
	r.claims[key] = c // safeguard: claim-fences-its-owner
	return c, nil
}

func (r *Registry[T]) leftOver(e *entry) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leftOverLocked(e)
}

// leftOverLocked reports whether e is the registry's own, and no claim has it. Only
// the session tells: another process may write the same value.
func (r *Registry[T]) leftOverLocked(e *entry) bool {
	if c := r.claims[e.Key()]; c != nil {
		r.endIfOverLocked(c.lease)
		if c.ctx.Err() == nil && c.holds(e) {
			return false
		}
	}
	return slices.Contains(r.ours, e.Session())
}

// delete deletes exactly e. If it returns nil, the mirror no longer shows e.
func (r *Registry[T]) delete(ctx context.Context, e *entry) error {
	_, err := r.keys.Delete(ctx, e.Key(), cache.IfUnchanged(e))
	if errors.Is(err, cache.ErrConflict) || errors.Is(err, cache.ErrNotFound) {
		return nil
	}
	return err
}
