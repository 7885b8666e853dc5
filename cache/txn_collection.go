package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/internal/state"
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
		e, err := t.read(w, false)
		if err == nil {
			found, err = answer(e)
		}
		return err
	})
	return found, err
}

// GetMany is Get for several keys, and loads those that are not in memory together.
// It returns their entries in order, with nil for an absent key. A key whose value is
// broken gets nil too, and the error then joins a [*DecodeError] for each such key.
func (t TxCollection[T]) GetMany(keys ...string) ([]*Entry[T], error) {
	var unread []string
	for _, key := range keys {
		err := t.do("get", key, nil, func(w *write[T]) error {
			if t.tx.find(w.storeKey) == nil && !t.tx.drops(w.storeKey) {
				unread = append(unread, key)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if len(unread) > 0 {
		for _, key := range unread {
			t.aboutToRead(key)
		}
		found, err := t.col.source.currentMany(t.tx.ctx, unread)
		if err != nil && !errors.Is(err, ErrTooLarge) { // in which case Get asks the store
			return nil, t.tx.fail(fmt.Errorf("get %d keys: %w", len(keys), err))
		}
		for i, e := range found {
			t.record(t.col.decoder.Prefix()+unread[i], e)
		}
	}
	entries := make([]*Entry[T], len(keys))
	var broken []error
	for i, key := range keys {
		var err error
		switch entries[i], err = t.Get(key); {
		case t.tx.err != nil:
			return nil, t.tx.err
		case err != nil && !errors.Is(err, ErrNotFound):
			broken = append(broken, err)
		}
	}
	return entries, errors.Join(broken...)
}

// Create writes v if key is absent, and otherwise returns [ErrExists].
func (t TxCollection[T]) Create(key string, v T, opts ...WriteOption) error {
	return t.do("create", key, opts, func(w *write[T]) error {
		base, err := t.lookUp(w, false)
		if err != nil {
			return err
		}
		if !base.Absent() {
			return keyError("create", key, ErrExists)
		}
		return t.encodeAndPut(w, v, basis{})
	})
}

// Put writes v. If the transaction has read key, or guards its version or
// incarnation, Put edits it as Update does, and the key keeps the session that it
// had when it was last read. Otherwise Put replaces all that the key held, also
// from an earlier Put, and does not depend on it.
func (t TxCollection[T]) Put(key string, v T, opts ...WriteOption) error {
	return t.do("put", key, opts, func(w *write[T]) error {
		if k := t.tx.keys[w.storeKey]; k == nil || !k.read {
			if !slices.ContainsFunc(t.tx.cfg.guards, w.pins) {
				return t.encodeAndPut(w, v, basis{})
			}
			if k != nil { // an earlier Put has replaced the guarded version unread
				guarded, err := t.col.latest(t.tx.ctx, w.key)
				if err != nil {
					return t.fail("put", w.key, err)
				}
				k.read, k.readLease = true, guarded.Lease
			}
		}
		base, err := t.lookUp(w, true)
		if err != nil {
			return err
		}
		from := basisOf(base)
		if k := t.tx.keys[w.storeKey]; k != nil {
			from.session = k.readLease
		}
		return t.encodeAndPut(w, v, from)
	})
}

// Update replaces key's value by what fn makes of a private copy. It returns
// [ErrNotFound] if the key is absent, and fn's error as it is.
func (t TxCollection[T]) Update(key string, fn func(T) (T, error), opts ...WriteOption) error {
	return t.modify("update", key, mustExist(fn), opts)
}

// Upsert is Update for a key that may be absent.
func (t TxCollection[T]) Upsert(key string, fn func(v T, found bool) (T, error), opts ...WriteOption) error {
	return t.modify("upsert", key, mayBeAbsent(fn), opts)
}

func (t TxCollection[T]) modify(op, key string, fn editFunc[T], opts []WriteOption) error {
	return t.do(op, key, opts, func(w *write[T]) error {
		if fn == nil {
			return t.fail(op, key, errNilFunc)
		}
		base, err := t.read(w, true)
		if err != nil {
			return err
		}
		if base.Absent() {
			t.useTxSession(w)
		}
		next, err := w.edit(base, fn)
		switch err := err.(type) { //nolint:errorlint // these are never wrapped
		case nil:
		case callerError:
			return err.error
		case encodeError:
			return t.fail(op, key, err)
		default:
			return keyError(op, key, err)
		}
		if next == nil {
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
		base, err := t.lookUp(w, false)
		if err != nil {
			return err
		}
		if base.Absent() {
			return keyError("delete", key, ErrNotFound)
		}
		k := t.touch(w)
		existed := k.guard.Condition != store.Absent
		*k = txKey{guard: k.guard, dirty: existed, dropped: existed || k.preceded}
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
	cfg.replace = cfg.replace || tx.cfg.replace
	w := t.col.newWrite(key, cfg)
	if w.epoch = tx.epoch; tx.inBulk && op != "get" {
		tx.meant = append(tx.meant, w.storeKey)
	}
	return fn(w)
}

// useTxSession binds w's key to the transaction's session, unless w has its own.
func (t TxCollection[T]) useTxSession(w *write[T]) {
	w.cfg.session = cmp.Or(w.cfg.session, t.tx.cfg.session)
}

func (t TxCollection[T]) fail(op, key string, err error) error {
	return t.tx.fail(keyError(op, key, err))
}

// read is lookUp for a call that shows the value to the caller.
func (t TxCollection[T]) read(w *write[T], needBytes bool) (*state.Entry[T], error) {
	e, err := t.lookUp(w, needBytes)
	if k := t.tx.keys[w.storeKey]; err == nil && k != nil {
		k.read, k.readLease = true, e.Lease
	}
	return e, err
}

// lookUp returns the key's entry as the transaction sees it, with its bytes if they
// are needed.
func (t TxCollection[T]) lookUp(w *write[T], needBytes bool) (*state.Entry[T], error) {
	tx, decoder := t.tx, t.col.decoder
	k := tx.find(w.storeKey)
	if k == nil && !tx.drops(w.storeKey) {
		t.aboutToRead(w.key)
		e, err := t.col.latest(tx.ctx, w.key)
		if err != nil {
			return nil, t.fail("get", w.key, err)
		}
		k = t.record(w.storeKey, e)
	}
	if k == nil || !k.present {
		return decoder.Absence(tx.epoch, w.key), nil
	}
	if k.cached == nil {
		return decoder.Present(tx.epoch, k.written), nil
	}
	own, _ := k.cached.(*cachedEntry[T])
	if own == nil || own.col != t.col { // collections of different types may share a key
		kv, err := k.cached.stored(tx.ctx)
		if err != nil {
			return nil, t.fail("get", w.key, err)
		}
		return decoder.Present(tx.epoch, kv), nil
	}
	if needBytes {
		if _, err := own.stored(tx.ctx); err != nil {
			return nil, t.fail("get", w.key, err)
		}
	}
	return own.entry, nil
}

// aboutToRead keeps key in memory while an item of bulk work may have to run again.
func (t TxCollection[T]) aboutToRead(key string) {
	if t.tx.inBulk {
		t.tx.releases = append(t.tx.releases, t.col.source.expect(key))
	}
}

// record makes the transaction depend on an entry that it has read from the collection.
func (t TxCollection[T]) record(storeKey string, e *state.Entry[T]) *txKey {
	k := &txKey{guard: unchanged(storeKey, e), present: !e.Absent(), read: true, readLease: e.Lease, cached: &cachedEntry[T]{t.col, e}}
	t.tx.keys[storeKey] = k
	return k
}

// A cachedEntry is the entry that a transaction has read from a collection.
type cachedEntry[T any] struct {
	col   *collection[T]
	entry *state.Entry[T]
}

// stored returns the entry as the store has it. Getting the bytes may cost an
// encoding, which a plain Get is spared.
func (c *cachedEntry[T]) stored(ctx context.Context) (store.KeyValue, error) {
	e, err := c.col.withBytes(ctx, c.entry)
	if err != nil {
		return store.KeyValue{}, err
	}
	if e.Modified != c.entry.Modified {
		return store.KeyValue{}, errOwnGuard
	}
	c.entry = e
	return store.KeyValue{Key: e.Prefix + e.Key, Value: e.Raw(), Created: e.Created, Modified: e.Modified, Lease: e.Lease}, nil
}

func (t TxCollection[T]) encodeAndPut(w *write[T], v T, from basis) error {
	t.useTxSession(w)
	next, err := w.encode(v, from)
	if err != nil {
		return t.fail("put", w.key, err)
	}
	return t.put(w, next)
}

func (t TxCollection[T]) put(w *write[T], next *version[T]) error {
	k := t.touch(w)
	if k.dropped || t.tx.drops(w.storeKey) {
		return t.fail("put", w.key, errors.New("the transaction has deleted the key or a prefix of it, and cannot also create it: use two transactions"))
	}
	k.present, k.dirty, k.cached = true, true, nil
	k.written = store.KeyValue{Key: w.storeKey, Value: next.Bytes, Created: next.created, Lease: next.session}
	return nil
}

// touch returns the record of a key that is about to be written.
func (t TxCollection[T]) touch(w *write[T]) *txKey {
	tx := t.tx
	k := tx.keys[w.storeKey]
	if k == nil {
		if k = tx.find(w.storeKey); k == nil {
			k = &txKey{}
			tx.keys[w.storeKey] = k
		}
		k.read = false
	}
	if !tx.inBulk { // whose writes would push the keys in use out of a map
		tx.releases = append(tx.releases, t.col.source.expect(w.key))
	}
	return k
}
