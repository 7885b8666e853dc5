package cache

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A batch is the plans of bulk work that are committed as one transaction.
type batch struct {
	plans []*plan
	share int // the most plans that it may have
	epoch state.Epoch
	cfg   writeConfig // the call's, with the guards and sessions of the items too
	size  txnSize

	keys     map[string]*txKey // as the items leave them
	prefixes []string          // to delete
	// reads has the guard of each key that was read, also by items that write nothing.
	// A key that is only named by an item's own Guard has the zero value.
	reads map[string]store.Guard
	// These are what its items asked to write or delete, but do not, as when a Create
	// finds its key present. If the batch fails, their next runs may.
	meantKeys     map[string]bool
	meantPrefixes []string

	ended int // zero, or its place in the order in which batches ended
	err   error
}

func newBatch(cfg writeConfig) *batch {
	t := &batch{share: math.MaxInt, cfg: cfg, keys: map[string]*txKey{}, reads: map[string]store.Guard{}, meantKeys: map[string]bool{}}
	for _, g := range cfg.guards {
		t.size.add(1, store.Txn{Guards: []store.Guard{g.cond}})
	}
	return t
}

// A txnSize is how much of a store's limits a transaction takes.
type txnSize struct{ ops, guards, bytes int }

// add counts part, or with a sign of -1 takes it back.
func (s *txnSize) add(sign int, part store.Txn) {
	s.ops += sign * (len(part.Puts) + len(part.Deletes))
	s.guards += sign * part.GuardCount()
	s.bytes += sign * part.Size()
}

// add adds p, unless that would exceed the limits, or the share of any of the plans.
// p must have seen the batch's keys if it overlaps them.
func (t *batch) add(p *plan, limits store.Limits, share int) bool {
	size := t.sizeWith(p)
	if share = min(share, t.share); len(t.plans) >= share || max(size.ops, size.guards) > limits.MaxOps || size.bytes > limits.MaxBytes {
		return false
	}
	t.plans, t.share, t.size, t.epoch = append(t.plans, p), share, size, p.tx.epoch
	t.cfg = t.cfg.and(writeConfig{guards: p.guards})
	for _, s := range p.tx.cfg.sessions {
		if !slices.Contains(t.cfg.sessions, s) {
			t.cfg.sessions = append(slices.Clip(t.cfg.sessions), s)
		}
	}
	for _, g := range p.guards {
		if _, ok := t.reads[g.Key()]; !ok {
			t.reads[g.Key()] = store.Guard{}
		}
	}
	for key, k := range p.tx.keys {
		if k.guard.Key != "" {
			t.reads[key] = k.guard
		}
	}
	if p.verdict == nil {
		maps.Copy(t.keys, p.tx.keys)
		t.prefixes = append(t.prefixes, p.tx.prefixes...)
	} else {
		t.meantPrefixes = append(t.meantPrefixes, p.tx.prefixes...)
	}
	for _, key := range p.tx.meant {
		if !t.writes(key) {
			t.meantKeys[key] = true
		}
	}
	return true
}

func (t *batch) sizeWith(p *plan) txnSize {
	var added, replaced store.Txn
	for key, k := range p.tx.keys {
		if k.guard.Key != "" && t.reads[key].Key == "" {
			added.Guards = append(added.Guards, k.guard)
		}
		if p.verdict == nil {
			k.appendWrite(&added, key)
			t.keys[key].appendWrite(&replaced, key)
		}
	}
	for _, g := range p.guards {
		if !slices.Contains(t.cfg.guards, g) {
			added.Guards = append(added.Guards, g.cond)
		}
	}
	if p.verdict == nil {
		added.Deletes = appendPrefixes(added.Deletes, p.tx.prefixes)
	}
	size := t.size
	size.add(1, added)
	size.add(-1, replaced)
	return size
}

// overlaps reports whether it matters which of the batch and p comes first.
func (t *batch) overlaps(p *plan) bool {
	for key, k := range p.tx.keys {
		_, read := t.reads[key]
		if t.writes(key) || read && k.dirty {
			return true
		}
	}
	return t.excludes(p)
}

// mayOverlap reports whether the batch's items, if they run again, may write a key of p's.
func (t *batch) mayOverlap(p *plan) bool {
	for key := range p.tx.keys {
		if t.means(key) {
			return true
		}
	}
	if len(p.tx.prefixes) > 0 {
		for key := range t.meantKeys {
			if p.tx.drops(key) {
				return true
			}
		}
	}
	return false // excludes has seen to p's guards
}

// excludes reports whether p cannot be in the batch even if it has seen the batch's keys.
func (t *batch) excludes(p *plan) bool {
	if len(t.plans) > 0 && t.epoch != p.tx.epoch {
		return true
	}
	for key, k := range p.tx.keys {
		if read := t.reads[key]; covers(t.prefixes, key) || read.Key != "" && k.guard.Key != "" && read != k.guard {
			return true
		}
	}
	if len(p.tx.prefixes) > 0 {
		for key := range t.keys {
			if p.tx.drops(key) {
				return true
			}
		}
		for key := range t.reads {
			if p.tx.drops(key) {
				return true
			}
		}
	}
	// The store checks all guards before any write, and these are meant for afterwards.
	return slices.ContainsFunc(p.guards, func(g Guard) bool { return t.writes(g.Key()) || t.means(g.Key()) })
}

func (t *batch) writes(key string) bool {
	k := t.keys[key]
	return k != nil && k.dirty || covers(t.prefixes, key)
}

func (t *batch) means(key string) bool { return t.meantKeys[key] || covers(t.meantPrefixes, key) }

// txn returns the transaction, without the guards in cfg.
func (t *batch) txn() store.Txn {
	txn := store.Txn{Puts: make([]store.Put, 0, t.size.ops)}
	for _, key := range slices.Sorted(maps.Keys(t.reads)) {
		if g := t.reads[key]; g.Key != "" {
			txn.Guards = append(txn.Guards, g)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(t.keys)) {
		t.keys[key].appendWrite(&txn, key)
	}
	txn.Deletes = appendPrefixes(txn.Deletes, t.prefixes)
	return txn
}

func (t *batch) commit(ctx context.Context, c *Cache) error {
	if t.size == (txnSize{}) {
		return nil
	}
	_, _, err := c.commit(ctx, t.epoch, t.txn(), t.cfg) // safeguard: bulk-guards-every-transaction
	return err
}

// lostItemSession reports whether the commit failed for a session that an item named.
func (t *batch) lostItemSession(c *Cache) bool {
	_, unusable := c.addGuards(store.Txn{}, writeConfig{sessions: t.cfg.sessions})
	return unusable != nil || errors.Is(t.err, ErrSessionLost)
}
