package memory

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/metacache/metacache/store"
)

// Commit implements [store.Store]. It never fails with [store.ErrUnknownOutcome].
func (s *Store) Commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	if err := s.admit(ctx, txn.Validate(s.limits)); err != nil {
		return store.Result{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkLocked(txn); err != nil {
		return store.Result{}, err
	}
	deleted := s.writeLocked(txn.Deletes, txn.Puts)
	res := store.Result{Revision: s.history.revision(), Deleted: deleted}
	for _, key := range txn.Describe {
		kv := s.history.current(key)
		res.Described = append(res.Described, store.KeyValue{Key: kv.Key, Created: kv.Created, Modified: kv.Modified})
	}
	return res, nil
}

// checkLocked returns the reason why txn cannot be applied now, or nil.
func (s *Store) checkLocked(txn store.Txn) error {
	var failed []int
	for i, g := range txn.Guards {
		if !s.history.meets(g) { // safeguard: commit-checks-guards
			failed = append(failed, i)
		}
	}
	if failed != nil {
		return &store.ConflictError{Failed: failed, Revision: s.history.revision()}
	}
	for _, p := range txn.Puts {
		if p.Lease != 0 && s.leases[p.Lease] == nil {
			return leaseNotFound(p.Lease)
		}
	}
	return nil
}

// writeLocked applies the writes as one revision, if they change anything, and
// returns the number of keys deleted.
func (s *Store) writeLocked(deletes []store.Range, puts []store.Put) int64 {
	h := s.history
	rev := h.revision() + 1
	c := make(commit, 0, len(puts))
	for _, r := range deletes {
		h.scan(r, "", rev, func(v *version) bool {
			gone := store.KeyValue{Key: v.Key, Modified: rev}
			c = append(c, &version{Event: store.Event{KeyValue: gone, Deleted: true}})
			return true
		})
	}
	for _, p := range puts {
		kv := h.current(p.Key)
		if kv.Modified == 0 {
			kv.Key, kv.Created = strings.Clone(p.Key), rev
		}
		kv.Value, kv.Modified, kv.Lease = bytes.Clone(p.Value), rev, p.Lease
		c = append(c, &version{Event: store.Event{KeyValue: kv}})
	}
	if len(c) == 0 {
		return 0
	}
	slices.SortFunc(c, func(a, b *version) int { return strings.Compare(a.Key, b.Key) })
	// Deleted ranges may overlap.
	c = slices.CompactFunc(c, func(a, b *version) bool { return a.Key == b.Key })

	h.append(c)
	for _, v := range c {
		s.rebindLocked(v)
	}
	for w := range s.watchers {
		w.advanceLocked()
	}
	h.compact(rev - store.Revision(s.keep))
	return int64(len(c) - len(puts))
}
