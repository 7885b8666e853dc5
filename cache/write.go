package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

// Create writes v if key is absent, and otherwise fails with [ErrExists].
//
// Like every write, it is sent at most once and is readable when it returns.
// If it fails with [ErrUnknownOutcome] it may have been applied, or may be yet;
// after any other error, nothing was written.
func (col *collection[T]) Create(ctx context.Context, key string, v T, opts ...WriteOption) (*Entry[T], error) {
	return col.write(ctx, "create", key, opts, func(w *write[T]) (*core.Entry[T], error) {
		e, err := w.encode(v, nil)
		if err != nil {
			return nil, err
		}
		err = w.put(ctx, e, store.Guard{Key: w.storeKey, Condition: store.Absent})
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
// T does not know survive.
func (col *collection[T]) Put(ctx context.Context, key string, v T, opts ...WriteOption) (*Entry[T], error) {
	return col.write(ctx, "put", key, opts, func(w *write[T]) (*core.Entry[T], error) {
		var base *core.Entry[T]
		var own []store.Guard
		if slices.ContainsFunc(w.cfg.guards, w.pins) {
			var err error
			if base, err = col.editable(ctx, w.key); err != nil {
				return nil, err
			}
			own = append(own, unchanged(w.storeKey, base))
		}
		e, err := w.encode(v, base)
		if err != nil {
			return nil, err
		}
		return e, w.put(ctx, e, own...)
	})
}

// Delete removes key and returns the revision of its removal. It fails with
// [ErrNotFound] if the key is absent.
func (col *collection[T]) Delete(ctx context.Context, key string, opts ...WriteOption) (store.Revision, error) {
	var rev store.Revision
	_, err := col.write(ctx, "delete", key, opts, func(w *write[T]) (*core.Entry[T], error) {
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
		e, err = col.get(ctx, "get", key)
		if !errors.Is(err, ErrNotFound) {
			return e, false, err
		}
		e, err = col.Create(ctx, key, v, opts...)
		if !errors.Is(err, ErrExists) || errors.Is(err, ErrConflict) {
			return e, err == nil, err
		}
	}
}

// A write is one attempt to change one key.
type write[T any] struct {
	col           *collection[T]
	key, storeKey string
	cfg           writeConfig
	epoch         core.Epoch
}

// write runs attempt until nothing overtakes it.
func (col *collection[T]) write(ctx context.Context, op, key string, opts []WriteOption, attempt func(*write[T]) (*core.Entry[T], error)) (*Entry[T], error) {
	if err := col.check(key); err != nil {
		return nil, keyError(op, key, err)
	}
	cfg, err := newWriteConfig(opts)
	if err != nil {
		return nil, keyError(op, key, err)
	}
	key = strings.Clone(key)
	w := &write[T]{col: col, key: key, storeKey: col.decoder.Prefix() + key, cfg: cfg}
	defer col.source.expect(key)()
	var e *core.Entry[T]
	err = col.c.retry(ctx, func(epoch core.Epoch) (err error) {
		w.epoch = epoch
		e, err = attempt(w)
		return err
	})
	if own, ok := err.(callerError); ok { //nolint:errorlint // it is never wrapped
		return nil, own.error
	} else if err != nil {
		return nil, keyError(op, key, err)
	}
	return wrap(e), nil
}

// A callerError carries the error of the caller's own function back unchanged.
type callerError struct{ error }

// pins reports whether g holds the written key to a version or an incarnation.
func (w *write[T]) pins(g Guard) bool { return g.cond.Key == w.storeKey && g.cond.Revision != 0 }

// unchanged returns the guard that holds while e is its key's current entry.
func unchanged[T any](storeKey string, e *core.Entry[T]) store.Guard {
	if e.Absent() {
		return store.Guard{Key: storeKey, Condition: store.Absent}
	}
	return store.Guard{Key: storeKey, Condition: store.ModifiedAt, Revision: e.Modified}
}

// encode returns the entry that writing v would make, but for its revisions.
// base is the entry that v was derived from, or nil.
func (w *write[T]) encode(v T, base *core.Entry[T]) (*core.Entry[T], error) {
	e := &core.Entry[T]{Header: core.Header{Node: table.Node{Key: w.key}}}
	var prev []byte
	if base != nil {
		e.Created, e.Lease = base.Created, base.Lease
		if !base.Undecodable {
			prev = base.Raw()
		}
	}
	if w.cfg.session != nil {
		e.Lease = w.cfg.session.id
	}
	raw, err := w.col.decoder.Encode(w.key, v, prev)
	if err != nil {
		return nil, fmt.Errorf("encode: %w", err)
	}
	// Decoding now keeps out of the store a value that nobody could read, and
	// gives the entry a value that does not share memory with the caller's.
	e.Keep(slices.Clone(raw))
	if e.Value, err = w.col.decoder.Decode(w.key, e.Raw()); err != nil {
		return nil, fmt.Errorf("the encoded value does not decode: %w", err)
	}
	return e, nil
}

// put commits e and completes it. own, if given, pins the key to the entry that
// e was derived from, so the key's incarnation is known without asking.
func (w *write[T]) put(ctx context.Context, e *core.Entry[T], own ...store.Guard) error {
	txn := store.Txn{Guards: own, Puts: []store.Put{{Key: w.storeKey, Value: e.Raw(), Lease: e.Lease}}}
	if len(own) == 0 {
		txn.Describe = []string{w.storeKey}
	}
	res, epoch, err := w.col.c.commit(ctx, w.epoch, txn, w.cfg)
	if err != nil {
		return err
	}
	e.Origin, e.Modified = w.col.decoder.Origin(epoch), res.Revision
	if len(own) == 0 {
		e.Created = res.Described[0].Created
	} else if e.Created == 0 {
		e.Created = res.Revision
	}
	return nil
}
