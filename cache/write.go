package cache

import (
	"cmp"
	"context"
	"errors"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/internal/write"
	"github.com/metacache/metacache/store"
)

// Create writes v if key is absent, and otherwise fails with [ErrExists].
//
// Like every write, it is sent at most once and is readable when it returns.
// If it fails with [ErrUnknownOutcome] it may have been applied, or may be yet;
// after any other error, nothing was written.
func (col *collection[T]) Create(ctx context.Context, key string, v T, opts ...WriteOption) (*Entry[T], error) {
	return col.write(ctx, "create", key, opts, func(ctx context.Context, k *write.Key[T]) (*state.Entry[T], error) {
		return k.Create(ctx, v)
	})
}

// Put writes v whether or not key exists, replacing all that it held.
//
// With a guard on key's own version or incarnation, such as [IfUnchanged], Put
// edits the key as Update does: the key keeps its session, and stored fields that
// T does not know survive, unless [Replace] is given.
func (col *collection[T]) Put(ctx context.Context, key string, v T, opts ...WriteOption) (*Entry[T], error) {
	return col.write(ctx, "put", key, opts, func(ctx context.Context, k *write.Key[T]) (*state.Entry[T], error) {
		return k.Put(ctx, v)
	})
}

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
	return col.edit(ctx, "update", key, mustExist(fn), opts)
}

// Upsert is Update for a key that may be absent: then fn gets the zero value
// and false, and what it returns is created.
func (col *collection[T]) Upsert(ctx context.Context, key string, fn func(v T, found bool) (T, error), opts ...WriteOption) (*Entry[T], error) {
	return col.edit(ctx, "upsert", key, write.Edit[T]{Func: fn}, opts)
}

var errNilFunc = errors.New("the function is nil")

// mustExist returns the edit that Update makes.
func mustExist[T any](fn func(T) (T, error)) write.Edit[T] {
	if fn == nil {
		return write.Edit[T]{}
	}
	return write.Edit[T]{Func: func(v T, _ bool) (T, error) { return fn(v) }, MustExist: true}
}

func (col *collection[T]) edit(ctx context.Context, op, key string, edit write.Edit[T], opts []WriteOption) (*Entry[T], error) {
	if edit.Func == nil {
		return nil, keyError(op, key, errNilFunc)
	}
	return col.write(ctx, op, key, opts, func(ctx context.Context, k *write.Key[T]) (*state.Entry[T], error) {
		return k.Edit(ctx, edit)
	})
}

// Delete removes key and returns the revision of its removal. It fails with
// [ErrNotFound] if the key is absent.
func (col *collection[T]) Delete(ctx context.Context, key string, opts ...WriteOption) (store.Revision, error) {
	var rev store.Revision
	_, err := col.write(ctx, "delete", key, opts, func(ctx context.Context, k *write.Key[T]) (_ *state.Entry[T], err error) {
		rev, err = k.Delete(ctx)
		return nil, err
	})
	return rev, err
}

// GetOrCreate returns key's entry, first creating it with v if it is absent.
// created says whether this call did. The options apply only to the creation.
func (col *collection[T]) GetOrCreate(ctx context.Context, key string, v T, opts ...WriteOption) (e *Entry[T], created bool, err error) {
	pause := backoff.Conflict()
	for first := true; ; first = false {
		e, err = col.getToWrite(ctx, key)
		if !errors.Is(err, ErrNotFound) {
			return e, false, err
		}
		e, err = col.Create(ctx, key, v, opts...)
		if !errors.Is(err, ErrExists) || errors.Is(err, ErrConflict) {
			return e, err == nil, err
		}
		if first { // which may mean only that the cache was behind
			continue
		}
		if err := pause.Wait(ctx); err != nil {
			return nil, false, keyError("create", key, err)
		}
	}
}

// getToWrite is Get that also works on a mirror that has outgrown its limit.
func (col *collection[T]) getToWrite(ctx context.Context, key string) (*Entry[T], error) {
	if err := cmp.Or(col.check(key), col.c.follower.AwaitServing(ctx)); err != nil {
		return nil, keyError("get", key, err)
	}
	e, err := col.writes.Key(key, write.Options{}).Get(ctx)
	if err != nil {
		return nil, keyError("get", key, err)
	}
	return answer(e)
}

// write checks a call's input, and runs it.
func (col *collection[T]) write(ctx context.Context, op, key string, opts []WriteOption, do func(context.Context, *write.Key[T]) (*state.Entry[T], error)) (*Entry[T], error) {
	k, err := col.keyToWrite(key, opts)
	if err != nil {
		return nil, keyError(op, key, err)
	}
	ctx, call := col.c.recorder.Begin(ctx, observe.Write, op, k.StoreName)
	defer func() { call.End(exported(err)) }()
	e, err := do(ctx, k)
	if err != nil {
		return nil, writeError(op, key, err)
	}
	return wrap(e), nil
}

func (col *collection[T]) keyToWrite(key string, opts []WriteOption) (*write.Key[T], error) {
	if err := col.check(key); err != nil {
		return nil, err
	}
	options, err := newWriteOptions(opts)
	return col.writes.Key(key, options), err
}

// enableWrites completes a new collection.
func (col *collection[T]) enableWrites(schema state.Schema[T], cfg collectionConfig) {
	col.writes = &write.Collection[T]{
		Writer: col.c.writer, Decoder: col.decoder, Grouped: cfg.groupCommit, Broken: schema.Broken,
		Source: writeSource[T]{col},
	}
}

// A writeSource is a collection as package write reads it.
type writeSource[T any] struct{ col *collection[T] }

func (s writeSource[T]) Get(ctx context.Context, key string) (*state.Entry[T], error) {
	return s.col.source.current(ctx, key)
}

func (s writeSource[T]) GetMany(ctx context.Context, keys []string) ([]*state.Entry[T], error) {
	return s.col.source.currentMany(ctx, keys)
}

func (s writeSource[T]) Peek(key string) *state.Entry[T] { return s.col.source.newest(key) }

func (s writeSource[T]) Expect(key string) func() { return s.col.source.expect(key) }
