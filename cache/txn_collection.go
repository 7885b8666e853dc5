package cache

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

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
	var found *Entry[T]
	err := t.do("get", key, nil, func(w *write[T]) error {
		e, err := t.read(w)
		if err == nil {
			found, err = answer(e)
		}
		return err
	})
	return found, err
}

// Create writes v if key is absent, and otherwise returns [ErrExists].
func (t TxCollection[T]) Create(key string, v T, opts ...WriteOption) error {
	return t.do("create", key, opts, func(w *write[T]) error {
		base, err := t.read(w)
		if err != nil {
			return err
		}
		if !base.Absent() {
			return keyError("create", key, ErrExists)
		}
		return t.encodeAndPut(w, v, nil)
	})
}

// Put writes v. If the transaction has read key, or guards its version or
// incarnation, Put edits it as Update does, and the key keeps the session that it
// had when it was last read. Otherwise Put replaces all that the key held, also
// from an earlier Put, and does not depend on it.
func (t TxCollection[T]) Put(key string, v T, opts ...WriteOption) error {
	return t.do("put", key, opts, func(w *write[T]) (err error) {
		var base *core.Entry[T]
		if k := t.tx.keys[w.storeKey]; k != nil && k.read {
			if base, err = t.lookUp(w); err == nil {
				base.Lease = k.readLease
			}
		} else if slices.ContainsFunc(t.tx.cfg.guards, w.pins) {
			base, err = t.read(w)
		}
		if err != nil {
			return err
		}
		return t.encodeAndPut(w, v, base)
	})
}

// Update replaces key's value by what fn makes of a private copy. It returns
// [ErrNotFound] if the key is absent, and fn's error as it is.
func (t TxCollection[T]) Update(key string, fn func(T) (T, error), opts ...WriteOption) error {
	if fn == nil {
		return t.modify("update", key, nil, opts)
	}
	return t.modify("update", key, mustExist(fn), opts)
}

// Upsert is Update for a key that may be absent.
func (t TxCollection[T]) Upsert(key string, fn func(v T, found bool) (T, error), opts ...WriteOption) error {
	if fn == nil {
		return t.modify("upsert", key, nil, opts)
	}
	return t.modify("upsert", key, mayBeAbsent(fn), opts)
}

func (t TxCollection[T]) modify(op, key string, fn edit[T], opts []WriteOption) error {
	return t.do(op, key, opts, func(w *write[T]) error {
		if fn == nil {
			return t.fail(op, key, errNilFunc)
		}
		base, err := t.read(w)
		if err != nil {
			return err
		}
		v, err := w.edit(base, fn)
		if own, ok := err.(callerError); ok { //nolint:errorlint // it is never wrapped
			return own.error
		} else if err != nil {
			return keyError(op, key, err)
		}
		if base.Absent() {
			t.useTxSession(w)
		}
		next, err := w.encode(v, base)
		if err != nil {
			return t.fail(op, key, err)
		}
		if sameContent(base, next) {
			return nil
		}
		return t.put(w, next)
	})
}

// Delete removes key. It returns [ErrNotFound] if the key is absent.
//
// A transaction cannot delete a key and then create it again, since one revision
// cannot hold two incarnations.
func (t TxCollection[T]) Delete(key string, opts ...WriteOption) error {
	return t.do("delete", key, opts, func(w *write[T]) error {
		base, err := t.read(w)
		if err != nil {
			return err
		}
		if base.Absent() {
			return keyError("delete", key, ErrNotFound)
		}
		k := t.touch(w)
		existed := k.guard.Condition != store.Absent
		*k = txKey{guard: k.guard, dirty: existed, dropped: existed}
		return nil
	})
}

// do checks a call's input, and runs it.
func (t TxCollection[T]) do(op, key string, opts []WriteOption, fn func(*write[T]) error) error {
	tx := t.tx
	switch {
	case tx == nil || t.col == nil:
		return keyError(op, key, errors.New("the transaction is nil"))
	case tx.err != nil:
		return tx.err
	case tx.c != t.col.c:
		return t.fail(op, key, errOtherCache)
	}
	if err := t.col.check(key); err != nil {
		return t.fail(op, key, err)
	}
	cfg, err := newWriteConfig(opts)
	if err != nil {
		return t.fail(op, key, err)
	}
	tx.cfg = tx.cfg.and(cfg)
	key = strings.Clone(key)
	return fn(&write[T]{col: t.col, key: key, storeKey: t.col.decoder.Prefix() + key, cfg: cfg, epoch: tx.epoch})
}

// useTxSession binds w's key to the transaction's session, unless w has its own.
func (t TxCollection[T]) useTxSession(w *write[T]) {
	w.cfg.session = cmp.Or(w.cfg.session, t.tx.cfg.session)
}

func (t TxCollection[T]) fail(op, key string, err error) error {
	return t.tx.fail(keyError(op, key, err))
}

// read is lookUp for a call that depends on the answer.
func (t TxCollection[T]) read(w *write[T]) (*core.Entry[T], error) {
	e, err := t.lookUp(w)
	if k := t.tx.keys[w.storeKey]; err == nil && k != nil {
		k.read, k.readLease = true, e.Lease
	}
	return e, err
}

// lookUp returns the key's entry as the transaction sees it. That is kept as
// bytes, since collections of different types may share a key. Once the
// transaction has the key, each call returns a new entry.
func (t TxCollection[T]) lookUp(w *write[T]) (*core.Entry[T], error) {
	tx, decoder := t.tx, t.col.decoder
	switch k := tx.keys[w.storeKey]; {
	case k != nil && k.present:
		e := decoder.Present(tx.epoch, k.kv)
		if !k.dirty && k.brokenIn == core.Source(t.col.feed) {
			e.Origin = k.broken
		}
		return e, nil
	case k != nil || tx.drops(w.storeKey):
		return decoder.Absence(tx.epoch, w.key), nil
	}
	e, err := t.col.editable(tx.ctx, w.key)
	if err != nil {
		return nil, t.fail("get", w.key, err)
	}
	k := &txKey{guard: unchanged(w.storeKey, e), present: !e.Absent(), kv: keyValue(w.storeKey, e)}
	if tx.keys[w.storeKey] = k; e.Err != nil {
		k.broken, k.brokenIn = e.Origin, t.col.feed
	}
	return e, nil
}

func keyValue[T any](storeKey string, e *core.Entry[T]) store.KeyValue {
	return store.KeyValue{Key: storeKey, Value: e.Raw(), Created: e.Created, Modified: e.Modified, Lease: e.Lease}
}

func (t TxCollection[T]) encodeAndPut(w *write[T], v T, base *core.Entry[T]) error {
	t.useTxSession(w)
	e, err := w.encode(v, base)
	if err != nil {
		return t.fail("put", w.key, err)
	}
	return t.put(w, e)
}

func (t TxCollection[T]) put(w *write[T], e *core.Entry[T]) error {
	k := t.touch(w)
	if k.dropped || t.tx.drops(w.storeKey) {
		return t.fail("put", w.key, errors.New("the transaction has deleted the key or a prefix of it, and cannot also create it: use two transactions"))
	}
	k.present, k.dirty, k.kv = true, true, keyValue(w.storeKey, e)
	return nil
}

// touch returns the record of a key that is about to be written.
func (t TxCollection[T]) touch(w *write[T]) *txKey {
	tx := t.tx
	if tx.keys[w.storeKey] == nil {
		tx.keys[w.storeKey] = &txKey{}
	}
	tx.releases = append(tx.releases, t.col.source.expect(w.key))
	return tx.keys[w.storeKey]
}
