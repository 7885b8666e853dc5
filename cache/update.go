package cache

import (
	"context"
	"errors"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

var errNilFunc = errors.New("the function is nil")

// Update replaces key's value by what fn makes of it, atomically. It fails with
// [ErrNotFound] if the key is absent.
//
// fn gets a private copy, and may call the cache. If another write gets in
// first, fn runs again, until ctx ends. If fn returns an
// error, Update returns that error as it is; if fn changes nothing, nothing is
// written. Either verdict is checked against the store first.
//
// A cache's updates and transactions on one key take turns, so they seldom collide.
// Each holds up the next for at most 50 ms. A cache that rewrites a key back to back
// pauses twice a second, for 50 ms or three round trips, to let other caches in,
// but never for more than a quarter of the time that ctx has left.
//
// The key keeps its session, and stored fields that T does not know survive, unless
// [Replace] is given.
func (col *collection[T]) Update(ctx context.Context, key string, fn func(T) (T, error), opts ...WriteOption) (*Entry[T], error) {
	return col.modify(ctx, "update", key, mustExist(fn), opts)
}

// Upsert is Update for a key that may be absent: then fn gets the zero value
// and false, and what it returns is created.
func (col *collection[T]) Upsert(ctx context.Context, key string, fn func(v T, found bool) (T, error), opts ...WriteOption) (*Entry[T], error) {
	return col.modify(ctx, "upsert", key, mayBeAbsent(fn), opts)
}

func (col *collection[T]) modify(ctx context.Context, op, key string, fn editFunc[T], opts []WriteOption) (*Entry[T], error) {
	if fn == nil {
		return nil, keyError(op, key, errNilFunc)
	}
	var turn *turn
	var wrote bool
	defer func() {
		if turn != nil {
			turn.end(wrote)
		}
	}()
	return col.write(ctx, op, key, opts, func(ctx context.Context, w *write[T]) (e *state.Entry[T], err error) {
		if turn == nil {
			if turn, err = col.c.turns.take(ctx, col.c.life, w.storeKey); err != nil {
				return nil, err
			}
		}
		e, wrote, err = w.modify(ctx, fn)
		return e, err
	})
}

// modify is one attempt at an Update or an Upsert.
func (w *write[T]) modify(ctx context.Context, fn editFunc[T]) (e *state.Entry[T], wrote bool, err error) {
	base, err := w.col.editable(ctx, w.key)
	if err != nil {
		return nil, false, err
	}
	guard := unchanged(w.storeKey, base)
	next, verdict := w.edit(base, fn)
	if next != nil {
		e, err = w.put(ctx, next, guard) // safeguard: update-is-guarded
		return e, err == nil, err
	}
	// There is nothing to write, if the cached entry is still the truth.
	if _, _, err := w.col.c.commit(ctx, w.epoch, store.Txn{Guards: []store.Guard{guard}}, w.cfg); err != nil {
		return nil, false, err
	}
	return base, false, verdict
}
