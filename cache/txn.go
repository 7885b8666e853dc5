package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/internal/write"
	"github.com/metacache/metacache/store"
)

// Txn runs fn, commits all that it wrote in one step, and returns the revision.
// fn reads and writes through each collection's In method.
//
// Reads come from the cache and become guards. If one fails, fn runs again, until
// ctx ends. Transactions and updates of one cache that edit the same key take turns,
// and fn also runs again after waiting for its turn. So fn must have no other effect,
// and a run that is going to be repeated may see keys from different revisions. If fn
// returns an error, nothing is written and Txn returns that error as it is, once the
// store has confirmed the reads that led to it. A guard among opts is never retried.
//
// Each key read is one guard, as is each range, and each key written or prefix deleted is one
// operation. A transaction over [Cache.Limits] fails with [ErrTooLarge].
func (c *Cache) Txn(ctx context.Context, fn func(*Tx) error, opts ...WriteOption) (store.Revision, error) {
	options, err := newWriteOptions(opts)
	if fn == nil {
		err = errNilFunc
	}
	if err != nil {
		return 0, fmt.Errorf("cache: transaction: %w", err)
	}
	ctx, call := c.recorder.Begin(ctx, observe.Write, "txn", "")
	defer func() { call.End(exported(err)) }()
	rev, err := c.writer.Transact(ctx, options, func(tx *write.Tx) error { return fn(&Tx{c, tx}) })
	switch own, isOwn := err.(write.FuncError); { //nolint:errorlint // it is never wrapped
	case isOwn:
		return 0, own.Err
	case err != nil:
		return 0, fmt.Errorf("cache: transaction: %w", exported(err))
	case rev == 0: // it has neither read nor written
		return c.Revision(), nil
	}
	return rev, nil
}

// Limits returns how much one transaction may hold. [Bulk] cuts work to that size.
func (c *Cache) Limits() store.Limits { return c.st.Limits() }

// A Tx is one run of a transaction's function, and is valid only within it. It is
// not safe for concurrent use.
//
// A call that fails through bad input or the store fails the whole transaction,
// even if the function ignores its error. An answer about a key, such as
// [ErrNotFound], [ErrExists] or a [*DecodeError], does not.
type Tx struct {
	c    *Cache
	core *write.Tx
}

// DeletePrefix deletes every key under prefix, however many and in whichever
// collection, as one operation. prefix is relative to the cache's, ends in a
// slash, and may not be empty. The transaction can write nothing under it afterwards.
func (tx *Tx) DeletePrefix(prefix string) error {
	if err := tx.core.Err(); err != nil {
		return err
	}
	if prefix == "" {
		return tx.core.Fail(errors.New("delete prefix: the prefix is empty"))
	}
	if err := checkPrefix(prefix); err != nil {
		return tx.core.Fail(fmt.Errorf("delete prefix: %w", err))
	}
	tx.core.DeletePrefix(tx.c.prefix + prefix)
	return nil
}

// A TxCollection is a collection within a transaction. Its methods are those of
// the collection, but see the transaction's own writes and commit nothing. A
// guard given to one of them guards the whole transaction.
type TxCollection[T any] struct {
	col *collection[T]
	tx  *Tx
}

// In returns the collection as tx sees it.
func (col *collection[T]) In(tx *Tx) TxCollection[T] { return TxCollection[T]{col, tx} }

// Get returns key's entry, and makes the transaction depend on it. Reading a key
// again gives the same answer. If the transaction has written the key, the entry
// has no version yet: Modified is zero, and so is Created unless it was edited.
func (t TxCollection[T]) Get(key string) (*Entry[T], error) {
	var e *state.Entry[T]
	err := t.do("get", key, nil, func(k write.TxKey[T]) (err error) {
		e, err = k.Get()
		return err
	})
	if err != nil {
		return nil, err
	}
	return answer(e)
}

// GetMany is Get for several keys, and loads those that are not in memory together.
// It returns their entries in order, with nil for an absent key. A key whose value is
// broken gets nil too, and the error then joins a [*DecodeError] for each such key.
func (t TxCollection[T]) GetMany(keys ...string) ([]*Entry[T], error) {
	for _, key := range keys {
		if err := t.do("get", key, nil, func(write.TxKey[T]) error { return nil }); err != nil {
			return nil, err
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	if err := t.col.writes.Load(t.tx.core, keys); err != nil {
		return nil, t.tx.core.Fail(fmt.Errorf("get %d keys: %w", len(keys), err))
	}
	return t.getEach(keys)
}

// Prefix returns the entries under prefix, which is empty or ends in a slash, in key order
// and with the transaction's own writes. It makes the transaction depend on the whole range:
// the function runs again if a key there is created, changed or deleted before the commit.
// A mirror answers from memory, and a map reads the range from the store.
//
// The range is one guard, and each key in it is another, so it fails with [ErrTooLarge] if
// there are more than [Cache.Limits] allow. On a store that cannot guard a range, such as
// ZooKeeper, it fails with [errors.ErrUnsupported]. A key whose value is broken is left out,
// and the error then joins a [*DecodeError] for each such key.
func (t TxCollection[T]) Prefix(prefix string) ([]*Entry[T], error) {
	if err := t.usable("prefix", prefix); err != nil {
		return nil, err
	}
	var keys []string
	err := cmp.Or(t.col.source.usable(), t.col.checkScan(prefix))
	if err == nil {
		keys, err = t.col.writes.Keys(t.tx.core, prefix)
	}
	if err != nil {
		return nil, t.tx.core.Fail(keyError("prefix", prefix, err))
	}
	entries, err := t.getEach(keys)
	return slices.DeleteFunc(entries, func(e *Entry[T]) bool { return e == nil }), err
}

// getEach is GetMany for keys that have been loaded.
func (t TxCollection[T]) getEach(keys []string) ([]*Entry[T], error) {
	entries := make([]*Entry[T], len(keys))
	var broken []error
	for i, key := range keys {
		e, err := t.col.writes.Key(key, write.Options{}).In(t.tx.core, false).Get()
		if err != nil {
			return nil, t.tx.core.Fail(keyError("get", key, err))
		}
		entries[i], err = answer(e)
		if err != nil && !e.Absent() {
			broken = append(broken, err)
		}
	}
	return entries, errors.Join(broken...)
}

// Create writes v if key is absent, and otherwise returns [ErrExists].
func (t TxCollection[T]) Create(key string, v T, opts ...WriteOption) error {
	return t.do("create", key, opts, func(k write.TxKey[T]) error { return k.Create(v) })
}

// Put writes v. If the transaction has read key, or guards its version or
// incarnation, Put edits it as Update does, and the key keeps the session that it
// had when it was last read. Otherwise Put replaces all that the key held, also
// from an earlier Put, and does not depend on it.
func (t TxCollection[T]) Put(key string, v T, opts ...WriteOption) error {
	return t.do("put", key, opts, func(k write.TxKey[T]) error { return k.Put(v) })
}

// Update replaces key's value by what fn makes of a private copy. It returns
// [ErrNotFound] if the key is absent, and fn's error as it is.
func (t TxCollection[T]) Update(key string, fn func(T) (T, error), opts ...WriteOption) error {
	return t.edit("update", key, mustExist(fn), opts)
}

// Upsert is Update for a key that may be absent.
func (t TxCollection[T]) Upsert(key string, fn func(v T, found bool) (T, error), opts ...WriteOption) error {
	return t.edit("upsert", key, write.Edit[T]{Func: fn}, opts)
}

func (t TxCollection[T]) edit(op, key string, edit write.Edit[T], opts []WriteOption) error {
	return t.do(op, key, opts, func(k write.TxKey[T]) error {
		if edit.Func == nil {
			return errNilFunc
		}
		return k.Edit(edit)
	})
}

// Delete removes key. It returns [ErrNotFound] if the key is absent.
//
// A transaction cannot delete a key and then create it again, since one revision
// cannot hold two incarnations.
func (t TxCollection[T]) Delete(key string, opts ...WriteOption) error {
	return t.do("delete", key, opts, func(k write.TxKey[T]) error { return k.Delete() })
}

// usable returns the error, if any, that fails every call.
func (t TxCollection[T]) usable(op, key string) error {
	switch {
	case t.tx == nil || t.tx.core == nil || t.col == nil:
		return keyError(op, key, errors.New("the transaction is nil"))
	case t.tx.core.Err() == nil && t.tx.c != t.col.c:
		return t.tx.core.Fail(keyError(op, key, errOtherCache))
	}
	return t.tx.core.Err()
}

// do checks a call's input, and runs it. Any error but an answer about the key, or that of
// the caller's function, fails the transaction.
func (t TxCollection[T]) do(op, key string, opts []WriteOption, call func(write.TxKey[T]) error) error {
	if err := t.usable(op, key); err != nil {
		return err
	}
	k, err := t.col.keyToWrite(key, opts)
	if err == nil {
		err = call(k.In(t.tx.core, op != "get"))
	}
	switch err.(type) { //nolint:errorlint // a wrapped answer is the cause of a failure
	case nil:
		return nil
	case write.FuncError, *DecodeError:
		return writeError(op, key, err)
	}
	if err == ErrNotFound || err == ErrExists { //nolint:errorlint // likewise
		return keyError(op, key, err)
	}
	return t.tx.core.Fail(keyError(op, key, err))
}

func (s writeSource[T]) Scan(ctx context.Context, prefix string, yield func(*state.Entry[T]) bool) (store.Revision, error) {
	col := s.col
	if m, ok := col.source.(*Mirror[T]); ok {
		snap := col.c.Snapshot()
		if view := m.At(snap); view.err == nil { // or else it has outgrown its limit
			for e := range view.core.From(prefix) {
				if !strings.HasPrefix(e.Key, prefix) || !yield(e) {
					break
				}
			}
			return snap.Revision(), nil
		}
	}
	return col.scanStore(ctx, prefix, yield)
}
