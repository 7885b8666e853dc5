package cache

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// Create writes v if key is absent, and otherwise fails with [ErrExists].
//
// Like every write, it is sent at most once and is readable when it returns.
// If it fails with [ErrUnknownOutcome] it may have been applied, or may be yet;
// after any other error, nothing was written.
func (col *collection[T]) Create(ctx context.Context, key string, v T, opts ...WriteOption) (*Entry[T], error) {
	return col.write(ctx, "create", key, opts, func(ctx context.Context, w *write[T]) (*state.Entry[T], error) {
		next, err := w.encode(v, basis{})
		if err != nil {
			return nil, err
		}
		e, err := w.put(ctx, next, store.Guard{Key: w.storeKey, Condition: store.Absent})
		if errors.Is(err, errOwnGuard) {
			err = ErrExists
		}
		return e, err
	})
}

// Put writes v whether or not key exists, replacing all that it held.
//
// With a guard on key's own version or incarnation, such as [IfUnchanged], Put
// edits the key as Update does: the key keeps its session, and stored fields that
// T does not know survive, unless [Replace] is given.
func (col *collection[T]) Put(ctx context.Context, key string, v T, opts ...WriteOption) (*Entry[T], error) {
	return col.write(ctx, "put", key, opts, func(ctx context.Context, w *write[T]) (*state.Entry[T], error) {
		var from basis
		var own []store.Guard
		if slices.ContainsFunc(w.cfg.guards, w.pins) {
			base, err := col.editable(ctx, w.key)
			if err != nil {
				return nil, err
			}
			from, own = basisOf(base), append(own, unchanged(w.storeKey, base))
		}
		next, err := w.encode(v, from)
		if err != nil {
			return nil, err
		}
		return w.put(ctx, next, own...)
	})
}

// Delete removes key and returns the revision of its removal. It fails with
// [ErrNotFound] if the key is absent.
func (col *collection[T]) Delete(ctx context.Context, key string, opts ...WriteOption) (store.Revision, error) {
	var rev store.Revision
	_, err := col.write(ctx, "delete", key, opts, func(ctx context.Context, w *write[T]) (*state.Entry[T], error) {
		res, _, err := col.c.commit(ctx, w.epoch, store.Txn{
			Guards:  []store.Guard{{Key: w.storeKey, Condition: store.Present}},
			Deletes: []store.Range{{Key: w.storeKey}},
		}, w.cfg)
		if errors.Is(err, errOwnGuard) {
			err = ErrNotFound
		}
		rev = res.Revision
		return nil, err
	})
	return rev, err
}

// GetOrCreate returns key's entry, first creating it with v if it is absent.
// created says whether this call did. The options apply only to the creation.
func (col *collection[T]) GetOrCreate(ctx context.Context, key string, v T, opts ...WriteOption) (e *Entry[T], created bool, err error) {
	for {
		e, err = col.getToWrite(ctx, key)
		if !errors.Is(err, ErrNotFound) {
			return e, false, err
		}
		e, err = col.Create(ctx, key, v, opts...)
		if !errors.Is(err, ErrExists) || errors.Is(err, ErrConflict) {
			return e, err == nil, err
		}
	}
}

// getToWrite is Get that also works on a mirror that has outgrown its limit.
func (col *collection[T]) getToWrite(ctx context.Context, key string) (*Entry[T], error) {
	if err := cmp.Or(col.check(key), col.c.follower.AwaitServing(ctx)); err != nil {
		return nil, keyError("get", key, err)
	}
	var e *state.Entry[T]
	err := col.c.retry(ctx, func(state.Epoch) (err error) {
		e, err = col.latest(ctx, key)
		return err
	})
	if err != nil {
		return nil, keyError("get", key, err)
	}
	return answer(e)
}

// A write is one attempt to change one key.
type write[T any] struct {
	col           *collection[T]
	key, storeKey string
	cfg           writeConfig
	epoch         state.Epoch
}

// newWrite copies key, since the caller's string may be part of a large buffer.
func (col *collection[T]) newWrite(key string, cfg writeConfig) *write[T] {
	prefix := col.decoder.Prefix()
	storeKey := prefix + key
	if prefix == "" {
		storeKey = strings.Clone(key)
	}
	return &write[T]{col: col, key: storeKey[len(prefix):], storeKey: storeKey, cfg: cfg}
}

// write runs attempt until nothing overtakes it.
func (col *collection[T]) write(ctx context.Context, op, key string, opts []WriteOption, attempt func(context.Context, *write[T]) (*state.Entry[T], error)) (*Entry[T], error) {
	if err := col.check(key); err != nil {
		return nil, keyError(op, key, err)
	}
	cfg, err := newWriteConfig(opts)
	if err != nil {
		return nil, keyError(op, key, err)
	}
	w := col.newWrite(key, cfg)
	defer col.source.expect(w.key)() // safeguard: write-holds-its-key
	var e *state.Entry[T]
	ctx, call := col.c.recorder.Begin(ctx, observe.Write, op, w.storeKey)
	defer func() { call.End(asReturned(err)) }()
	err = col.c.retry(ctx, func(epoch state.Epoch) (err error) {
		w.epoch = epoch
		e, err = attempt(ctx, w)
		return err
	})
	if own, ok := err.(callerError); ok { //nolint:errorlint // it is never wrapped
		return nil, own.error
	} else if err != nil {
		return nil, keyError(op, key, err)
	}
	return wrap(e), nil
}

// pins reports whether g holds the written key to a version or an incarnation.
func (w *write[T]) pins(g Guard) bool { return g.cond.Key == w.storeKey && g.cond.Revision != 0 }

// unchanged returns the guard that holds while e is its key's current entry.
func unchanged[T any](storeKey string, e *state.Entry[T]) store.Guard {
	if e.Absent() {
		return store.Guard{Key: storeKey, Condition: store.Absent}
	}
	return store.Guard{Key: storeKey, Condition: store.ModifiedAt, Revision: e.Modified}
}

// put commits next and returns its entry. own, if given, pins the key to the entry
// that next was derived from, so the key's incarnation is known without asking.
func (w *write[T]) put(ctx context.Context, next *version[T], own ...store.Guard) (*state.Entry[T], error) {
	txn := store.Txn{Guards: own, Puts: []store.Put{{Key: w.storeKey, Value: next.Bytes, Lease: next.session}}}
	if len(own) == 0 {
		txn.Describe = []string{w.storeKey}
	}
	res, epoch, err := w.col.c.commit(ctx, w.epoch, txn, w.cfg)
	if err != nil {
		return nil, err
	}
	created := cmp.Or(next.created, res.Revision)
	if len(own) == 0 {
		created = res.Described[0].Created
	}
	return next.Committed(state.Point{Epoch: epoch, Revision: res.Revision}, created, next.session), nil
}
