package cache

import (
	"bytes"
	"context"
	"errors"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/store"
)

var errNilFunc = errors.New("the function is nil")

// Update replaces key's value by what fn makes of it, atomically. It fails with
// [ErrNotFound] if the key is absent.
//
// fn gets a private copy, and may call the cache. If another write gets in
// first, fn runs again, after a jittered pause, until ctx ends. If fn returns an
// error, Update returns that error as it is; if fn changes nothing, nothing is
// written. Either verdict is checked against the store first.
//
// A cache's updates of one key take turns, so they seldom collide. Each holds up
// the next for at most 50 ms.
//
// The key keeps its session, and stored fields that T does not know survive.
func (col *collection[T]) Update(ctx context.Context, key string, fn func(T) (T, error), opts ...WriteOption) (*Entry[T], error) {
	if fn == nil {
		return nil, keyError("update", key, errNilFunc)
	}
	return col.modify(ctx, "update", key, mustExist(fn), opts)
}

// Upsert is Update for a key that may be absent: then fn gets the zero value
// and false, and what it returns is created.
func (col *collection[T]) Upsert(ctx context.Context, key string, fn func(v T, found bool) (T, error), opts ...WriteOption) (*Entry[T], error) {
	if fn == nil {
		return nil, keyError("upsert", key, errNilFunc)
	}
	return col.modify(ctx, "upsert", key, mayBeAbsent(fn), opts)
}

func (col *collection[T]) modify(ctx context.Context, op, key string, fn edit[T], opts []WriteOption) (*Entry[T], error) {
	if err := col.check(key); err != nil {
		return nil, keyError(op, key, err)
	}
	done, err := col.c.updates.take(ctx, col.c.life, col.decoder.Prefix()+key)
	if err != nil {
		return nil, keyError(op, key, err)
	}
	defer done()
	return col.write(ctx, op, key, opts, func(w *write[T]) (*core.Entry[T], error) { return w.modify(ctx, fn) })
}

// editable returns key's published entry, with the bytes that it came from.
func (col *collection[T]) editable(ctx context.Context, key string) (*core.Entry[T], error) {
	e, err := col.source.current(ctx, key)
	if err != nil {
		return nil, err
	}
	if whole := col.decoder.Whole(e); whole != nil {
		return whole, nil
	}
	// The mirror did not keep them, and the value no longer gives them.
	c, storeKey := col.c, col.decoder.Prefix()+key
	b, err := c.loads.Read(ctx, store.Range{Key: storeKey})
	if err != nil {
		return nil, err
	}
	if err := c.follower.Wait(ctx, b.At, follow.WaitProgress); follow.Restored(err) {
		return nil, errNewEpoch
	} else if err != nil {
		return nil, err
	}
	if kv, found := b.Found[storeKey]; found {
		return col.decoder.Present(b.At.Epoch, kv), nil
	}
	return col.decoder.Absence(b.At.Epoch, key), nil
}

// An edit makes a key's next value from a private copy of its current one.
type edit[T any] func(v T, found bool) (T, error)

func mayBeAbsent[T any](fn func(T, bool) (T, error)) edit[T] {
	return func(v T, found bool) (T, error) {
		v, err := fn(v, found)
		if err != nil {
			return v, callerError{err}
		}
		return v, nil
	}
}

func mustExist[T any](fn func(T) (T, error)) edit[T] {
	return func(v T, found bool) (T, error) {
		if !found {
			return v, ErrNotFound
		}
		return mayBeAbsent(func(v T, _ bool) (T, error) { return fn(v) })(v, found)
	}
}

// modify is one attempt at an Update or an Upsert.
func (w *write[T]) modify(ctx context.Context, fn edit[T]) (*core.Entry[T], error) {
	base, err := w.col.editable(ctx, w.key)
	if err != nil {
		return nil, err
	}
	guard := unchanged(w.storeKey, base)
	next, verdict := w.derive(base, fn)
	if verdict == nil && next != base {
		return next, w.put(ctx, next, guard)
	}
	// There is nothing to write, if the cached entry is still the truth.
	if _, _, err := w.col.c.commit(ctx, w.epoch, store.Txn{Guards: []store.Guard{guard}}, w.cfg); err != nil {
		return nil, err
	}
	return base, verdict
}

// derive returns the entry that fn makes of base: base itself if it is the same.
func (w *write[T]) derive(base *core.Entry[T], fn edit[T]) (*core.Entry[T], error) {
	v, err := w.edit(base, fn)
	if err != nil {
		return nil, err
	}
	next, err := w.encode(v, base)
	if err == nil && sameContent(base, next) {
		return base, nil
	}
	return next, err
}

// edit runs fn on a private copy of base's value.
func (w *write[T]) edit(base *core.Entry[T], fn edit[T]) (v T, err error) {
	if !base.Absent() {
		if base.Err != nil {
			return v, base.Err
		}
		if v, err = w.col.decoder.Decode(w.key, bytes.Clone(base.Raw())); err != nil {
			return v, &DecodeError{Key: w.key, Modified: base.Modified, Err: err}
		}
	}
	return fn(v, !base.Absent())
}

func sameContent[T any](base, next *core.Entry[T]) bool {
	return !base.Absent() && next.Lease == base.Lease && bytes.Equal(next.Raw(), base.Raw())
}
