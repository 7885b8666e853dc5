package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/state"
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
// Each key read is one guard, and each key written or prefix deleted is one
// operation. A transaction over [Cache.Limits] fails with [ErrTooLarge].
func (c *Cache) Txn(ctx context.Context, fn func(*Tx) error, opts ...WriteOption) (store.Revision, error) {
	var rev store.Revision
	cfg, err := newWriteConfig(opts)
	if fn == nil {
		err = errNilFunc
	}
	if err == nil {
		rev, err = c.transact(ctx, fn, cfg)
	}
	if own, ok := err.(callerError); ok { //nolint:errorlint // it is never wrapped
		return 0, own.error
	} else if err != nil {
		return 0, fmt.Errorf("cache: transaction: %w", err)
	}
	return rev, nil
}

// transact is Txn for checked input. It returns fn's error in a callerError.
func (c *Cache) transact(ctx context.Context, fn func(*Tx) error, cfg writeConfig) (rev store.Revision, err error) {
	ctx, call := c.recorder.Begin(ctx, observe.Write, "txn", "")
	defer func() { call.End(asReturned(err)) }()
	held := txTurns{c: c}
	defer func() { held.end(err == nil) }()
	err = c.retry(ctx, func(epoch state.Epoch) (err error) {
		for err = errWaited; errors.Is(err, errWaited); {
			rev, err = c.newTx(ctx, epoch, cfg).run(fn, &held)
		}
		return err
	})
	return rev, err
}

func (c *Cache) newTx(ctx context.Context, epoch state.Epoch, cfg writeConfig) *Tx {
	return &Tx{c: c, ctx: ctx, epoch: epoch, cfg: cfg, keys: map[string]*txKey{}}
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
	c     *Cache
	ctx   context.Context
	epoch state.Epoch
	cfg   writeConfig

	keys     map[string]*txKey // by their names in the store
	prefixes []string          // to delete
	releases []func()
	err      error

	// For an item of bulk work: the keys of the earlier items in its batch, if it is to
	// see them, and whether it has used any.
	inBulk    bool
	earlier   map[string]*txKey
	inherited bool
	meant     []string // the keys that the item has asked to write, whatever came of it
}

// A txKey is what a transaction has learned of a key, and done to it.
type txKey struct {
	guard   store.Guard // holds while the key is as it was read; zero if it was not
	present bool
	// If it is present, it is either a cachedEntry or written.
	cached interface {
		stored(context.Context) (store.KeyValue, error)
	}
	written store.KeyValue
	// read says that the transaction has seen the key, and readLease is the session
	// that it had then. A Put keeps that one, and not that of an earlier Put.
	read      bool
	readLease store.LeaseID
	dirty     bool
	dropped   bool // it may have existed, and is deleted
	preceded  bool // an earlier item of bulk work has left it present
}

// appendWrite adds to txn what has been done to key, if anything.
func (k *txKey) appendWrite(txn *store.Txn, key string) {
	switch {
	case k == nil || !k.dirty:
	case k.present:
		txn.Puts = append(txn.Puts, store.Put{Key: key, Value: k.written.Value, Lease: k.written.Lease})
	default:
		txn.Deletes = append(txn.Deletes, store.Range{Key: key})
	}
}

// find returns the record of a key that is about to be read, or nil if there is none.
// An earlier item's record is copied, so that this item can still be left out.
func (tx *Tx) find(key string) *txKey {
	if k := tx.keys[key]; k != nil || tx.earlier[key] == nil || tx.drops(key) {
		return k
	}
	k := *tx.earlier[key]
	if k.read, k.preceded = true, k.present; k.cached == nil {
		k.readLease = k.written.Lease
	}
	tx.keys[key], tx.inherited = &k, true
	return &k
}

var errTxOver = errors.New("cache: the transaction's function has returned")

// DeletePrefix deletes every key under prefix, however many and in whichever
// collection, as one operation. prefix is relative to the cache's, ends in a
// slash, and may not be empty. The transaction can write nothing under it afterwards.
func (tx *Tx) DeletePrefix(prefix string) error {
	if tx.err != nil {
		return tx.err
	}
	if prefix == "" {
		return tx.fail(errors.New("delete prefix: the prefix is empty"))
	}
	if err := checkPrefix(prefix); err != nil {
		return tx.fail(fmt.Errorf("delete prefix: %w", err))
	}
	prefix = tx.c.prefix + prefix
	if !tx.drops(prefix) {
		tx.prefixes = append(tx.prefixes, prefix)
	}
	for key, k := range tx.keys {
		if strings.HasPrefix(key, prefix) {
			*k = txKey{guard: k.guard, dropped: true}
		}
	}
	return nil
}

// drops reports whether a deleted prefix covers key.
func (tx *Tx) drops(key string) bool { return covers(tx.prefixes, key) }

func covers(prefixes []string, key string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

func appendPrefixes(deletes []store.Range, prefixes []string) []store.Range {
	for _, prefix := range prefixes {
		deletes = append(deletes, store.Range{Key: prefix, Prefix: true})
	}
	return deletes
}

func (tx *Tx) fail(err error) error {
	if tx.err == nil {
		tx.err = err
	}
	return err
}

func (tx *Tx) run(fn func(*Tx) error, held *txTurns) (store.Revision, error) {
	defer tx.end()
	verdict := fn(tx)
	if tx.err != nil {
		return 0, tx.err
	}
	var txn store.Txn
	var edited []string
	for _, key := range slices.Sorted(maps.Keys(tx.keys)) {
		k := tx.keys[key]
		if k.guard.Key != "" {
			txn.Guards = append(txn.Guards, k.guard)
			if k.dirty && verdict == nil {
				edited = append(edited, key)
			}
		}
		if verdict == nil {
			k.appendWrite(&txn, key)
		}
	}
	if verdict == nil {
		txn.Deletes = appendPrefixes(txn.Deletes, tx.prefixes)
	} else {
		verdict = callerError{verdict}
	}
	if len(txn.Guards)+len(txn.Puts)+len(txn.Deletes)+len(tx.cfg.guards) == 0 {
		return tx.c.Revision(), verdict
	}
	if err := held.beforeCommit(tx.ctx, edited); err != nil {
		return 0, err
	}
	res, _, err := tx.c.commit(tx.ctx, tx.epoch, txn, tx.cfg)
	if errors.Is(err, errOwnGuard) {
		err = cmp.Or(held.afterConflict(tx.ctx, txn.Guards), err)
	}
	if err != nil {
		return 0, err
	}
	return res.Revision, verdict
}

func (tx *Tx) end() {
	tx.err = errTxOver
	for _, release := range tx.releases {
		release()
	}
}
