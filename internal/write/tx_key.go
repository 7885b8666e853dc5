package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A TxKey is a key within a transaction. Its methods see the transaction's own writes, and
// commit nothing. They leave it to the caller to fail the transaction.
type TxKey[T any] struct {
	key *Key[T]
	tx  *Tx
}

// In returns the key as tx sees it, and makes all of tx depend on the key's options.
// writes says whether the call is meant to write the key.
func (k *Key[T]) In(tx *Tx, writes bool) TxKey[T] {
	tx.opts.require(k.opts)
	k.opts.Replace = k.opts.Replace || tx.opts.Replace
	tx.item.note(access{Range: store.Range{Key: k.StoreName}, writes: writes})
	for _, g := range k.opts.Guards {
		tx.item.note(access{Range: g.Range(), guard: true})
	}
	return TxKey[T]{k, tx}
}

// Get returns the key's entry, which may be an absence.
func (t TxKey[T]) Get() (*state.Entry[T], error) { return t.see(false) }

// Create writes v if the key is absent.
func (t TxKey[T]) Create(v T) error {
	k, err := t.read()
	switch {
	case err != nil:
		return err
	case !k.absent:
		return store.ErrExists
	}
	return t.encodeAndPut(v, basis{})
}

// Put writes v. That is an edit if the function has seen the key, or a guard pins it.
func (t TxKey[T]) Put(v T) error {
	if k := t.tx.keys[t.key.StoreName]; k == nil || !k.seen {
		if !t.key.pinnedBy(t.tx.opts.Guards) {
			return t.encodeAndPut(v, basis{})
		}
		if k != nil { // an earlier Put has replaced the guarded version unseen
			guarded, err := t.key.latest(t.tx.ctx)
			if err != nil {
				return err
			}
			k.seen, k.seenLease = true, guarded.Lease
		}
	}
	base, k, err := t.entry(true)
	if err != nil {
		return err
	}
	from := basisOf(base)
	from.lease = k.seenLease
	return t.encodeAndPut(v, from)
}

// Edit writes what edit makes of the key.
func (t TxKey[T]) Edit(edit Edit[T]) error {
	base, err := t.see(true)
	if err != nil {
		return err
	}
	if base.Absent() {
		t.useTxSession()
	}
	next, err := t.key.apply(edit, base)
	if next == nil {
		return err
	}
	return t.put(next)
}

// Delete removes the key if it is present.
func (t TxKey[T]) Delete() error {
	k, err := t.read()
	switch {
	case err != nil:
		return err
	case k.absent:
		return store.ErrNotFound
	}
	t.expectWrite()
	*k = record{
		change:    change{KeyValue: store.KeyValue{Key: t.key.StoreName}, absent: true},
		wasAbsent: k.wasAbsent,
		guard:     k.guard,
		dirty:     k.guard.Condition != store.Absent, // or else it only takes back its own creation
	}
	return nil
}

// useTxSession binds the key to the transaction's session, unless the call has its own.
func (t TxKey[T]) useTxSession() {
	t.key.opts.Session = cmp.Or(t.key.opts.Session, t.tx.opts.Session)
}

func (t TxKey[T]) encodeAndPut(v T, from basis) error {
	t.useTxSession()
	next, err := t.key.encode(v, from)
	if err != nil {
		return err
	}
	return t.put(next)
}

func (t TxKey[T]) put(next *version[T]) error {
	k := t.tx.keys[t.key.StoreName]
	if k == nil {
		k = t.tx.find(t.key.StoreName)
		if k == nil {
			k = new(record)
			t.tx.keys[t.key.StoreName] = k
		}
		k.seen = false
	}
	if k.absent && !k.wasAbsent {
		return errors.New("the transaction has deleted the key or a prefix of it, and cannot also create it: use two transactions")
	}
	t.expectWrite()
	k.KeyValue, k.absent, k.dirty, k.cached = next.kv, false, true, nil
	return nil
}

// expectWrite has a map keep what is written, except by a Bulk, whose writes would push
// out the keys in use.
func (t TxKey[T]) expectWrite() {
	if t.tx.item == nil {
		t.tx.releases = append(t.tx.releases, t.key.col.Expect(t.key.Name))
	}
}

// expectRead has a map keep what a Bulk reads, for as long as the item may run again.
func (t TxKey[T]) expectRead() {
	if t.tx.item != nil {
		t.tx.releases = append(t.tx.releases, t.key.col.Expect(t.key.Name))
	}
}

// read returns the key's record, and asks the collection if there is none yet.
func (t TxKey[T]) read() (*record, error) {
	if k := t.tx.find(t.key.StoreName); k != nil {
		return k, nil
	}
	t.expectRead()
	e, err := t.key.latest(t.tx.ctx)
	if err != nil {
		return nil, err
	}
	return t.record(e), nil
}

// record makes the transaction depend on e, which the collection has for the key.
func (t TxKey[T]) record(e *state.Entry[T]) *record {
	k := &record{guard: unchanged(t.key.StoreName, e), cached: &cachedEntry[T]{t.key, e}, seen: true, seenLease: e.Lease}
	k.absent, k.wasAbsent = e.Absent(), e.Absent()
	t.tx.keys[t.key.StoreName] = k
	return k
}

// see is entry for a call that shows the value to the function.
func (t TxKey[T]) see(needBytes bool) (*state.Entry[T], error) {
	e, k, err := t.entry(needBytes)
	if err == nil {
		k.seen, k.seenLease = true, e.Lease
	}
	return e, err
}

// entry returns the key's record, and its entry as the transaction sees it.
func (t TxKey[T]) entry(needBytes bool) (*state.Entry[T], *record, error) {
	k, err := t.read()
	if err != nil {
		return nil, nil, err
	}
	decoder, kv := t.key.col.Decoder, k.KeyValue
	if k.absent {
		return decoder.Absence(t.tx.epoch, t.key.Name), k, nil
	}
	own, _ := k.cached.(*cachedEntry[T])
	isOwn := own != nil && own.key.col == t.key.col // collections of different types may share a key
	if k.cached != nil && (needBytes || !isOwn) {
		if kv, err = k.cached.stored(t.tx.ctx); err != nil {
			return nil, nil, err
		}
	}
	if isOwn {
		return own.entry, k, nil
	}
	return decoder.Present(t.tx.epoch, kv), k, nil
}

// A cachedEntry is the entry that a transaction has read from a collection.
type cachedEntry[T any] struct {
	key   *Key[T]
	entry *state.Entry[T]
}

// stored returns the entry as the store has it. Getting the bytes may cost an
// encoding, which a plain Get is spared.
func (c *cachedEntry[T]) stored(ctx context.Context) (store.KeyValue, error) {
	e, err := c.key.withBytes(ctx, c.entry)
	if err != nil {
		return store.KeyValue{}, err
	}
	if e.Modified != c.entry.Modified {
		return store.KeyValue{}, errChanged
	}
	c.entry = e
	return store.KeyValue{Key: c.key.StoreName, Value: e.Raw(), Created: e.Created, Modified: e.Modified, Lease: e.Lease}, nil
}

// Load reads together those of the keys that tx has not read yet.
func (col *Collection[T]) Load(tx *Tx, names []string) error {
	var unread []string
	for _, name := range names {
		t := col.Key(name, Options{}).In(tx, false)
		known := tx.find(t.key.StoreName)
		if known == nil {
			t.expectRead()
			unread = append(unread, name)
		}
	}
	if len(unread) == 0 {
		return nil
	}
	found, err := col.GetMany(tx.ctx, unread)
	if errors.Is(err, store.ErrTooLarge) { // they are read from the store, one by one
		return nil
	}
	for i, e := range found {
		TxKey[T]{col.Key(unread[i], Options{}), tx}.record(e)
	}
	return err
}

// Keys makes tx depend on all that the collection has under prefix. It returns, in order,
// the names under prefix that tx then knows of. Some of those may be absent.
//
// One guard on the range notices keys that are created or changed. It cannot see a
// deletion, so each key that is found gets a guard too, as if it had been read by name.
func (col *Collection[T]) Keys(tx *Tx, prefix string) ([]string, error) {
	whole, limits := col.Decoder.Prefix()+prefix, col.Writer.config.Store.Limits()
	if limits.NoRangeGuards {
		return nil, fmt.Errorf("this store cannot guard a range of keys: %w", errors.ErrUnsupported)
	}
	if only := col.Decoder.Range(); !only.Prefix { // a guard on the range would take in the keys beside it
		if !strings.HasPrefix(only.Key, whole) {
			return nil, nil
		}
		return []string{strings.TrimPrefix(only.Key, col.Decoder.Prefix())}, nil
	}
	tx.item.note(access{Range: store.Range{Key: whole, Prefix: true}})
	scanned := slices.ContainsFunc(tx.scans, func(s scan) bool { return s.by == col && strings.HasPrefix(whole, s.guard.Key) })
	if !scanned && !covers(tx.prefixes, whole) {
		found := 0
		rev, err := col.Scan(tx.ctx, prefix, func(e *state.Entry[T]) bool {
			t := TxKey[T]{col.Key(e.Key, Options{}), tx}
			known := tx.find(t.key.StoreName)
			if known == nil {
				t.record(e) // safeguard: scan-guards-each-key
				found++
			}
			return found < limits.MaxOps
		})
		switch {
		case driver.EpochEnded(err):
			return nil, errNewEpoch
		case err != nil:
			return nil, err
		case found >= limits.MaxOps:
			return nil, col.confirmTooMany(tx.ctx, prefix, limits.MaxOps)
		}
		tx.scans = append(tx.scans, scan{col, store.Guard{Key: whole, Condition: store.NoneNewer, Revision: rev}})
	}
	var names []string
	for _, key := range slices.Sorted(maps.Keys(tx.keys)) {
		if strings.HasPrefix(key, whole) {
			if name, belongs := col.Decoder.Relative(key); belongs {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// confirmTooMany returns the error of a range that had too many keys to guard. A mirror may
// have shown keys that the store has deleted, and then the transaction is to run again.
func (col *Collection[T]) confirmTooMany(ctx context.Context, prefix string, limit int) error {
	if err := col.Writer.config.Follower.Sync(ctx); err != nil {
		return err
	}
	found := 0
	_, err := col.Scan(ctx, prefix, func(*state.Entry[T]) bool { found++; return found < limit })
	if err == nil && found < limit {
		return errChanged
	}
	return fmt.Errorf("%w: the range and each key in it take a guard, and the store's limit is %d", store.ErrTooLarge, limit)
}
