package session

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/metacache/metacache/store"
)

// A doubt is the writes to a key whose outcome is unknown. It lasts until the cache has every
// commit from before they returned, or until a write that was sent after them has succeeded.
// It is replaced and never changed.
type doubt struct {
	leases []store.LeaseID // that they would leave the key with
	since  time.Time       // when the last returned
}

// A change is one write to a tracked key.
type change struct {
	key   *boundKey
	lease store.LeaseID
	after *doubt // the key's, when the write was sent
}

// A flight is a transaction that has been sent, and its changes to tracked keys.
type flight struct {
	txn     store.Txn
	changes []change
}

func (f *flight) add(k *boundKey, lease store.LeaseID) {
	k.sent = append(k.sent, lease)
	f.changes = append(f.changes, change{k, lease, k.doubt})
}

// frees reports whether f deletes a key, or puts it with no lease.
func (f *flight) frees(key string) bool {
	return slices.ContainsFunc(f.txn.Deletes, func(r store.Range) bool { return r.Contains(key) }) ||
		slices.ContainsFunc(f.txn.Puts, func(p store.Put) bool { return p.Lease == 0 && p.Key == key })
}

// Writing takes a transaction that is about to be sent, and done takes its outcome.
func (ss *Set) Writing(txn store.Txn) (done func(store.Result, error)) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	f, frees := &flight{txn: txn}, len(txn.Deletes) > 0
	note := func(key string, lease store.LeaseID) {
		if s := ss.byID[lease]; s != nil {
			s.used.Store(true)
		}
		if k := ss.trackLocked(key, lease); k != nil {
			f.add(k, lease)
		}
	}
	for _, p := range txn.Puts {
		note(p.Key, p.Lease)
		frees = frees || p.Lease == 0
	}
	for _, r := range txn.Deletes {
		if !r.Prefix {
			note(r.Key, 0)
			continue
		}
		for key := range ss.keys {
			if r.Contains(key) {
				note(key, 0)
			}
		}
	}
	if frees { // safeguard: overtaken-write-is-remembered
		ss.freeing = append(ss.freeing, f)
	}
	return func(res store.Result, err error) { ss.land(f, res, err) }
}

// land takes the outcome of a flight.
func (ss *Set) land(f *flight, res store.Result, err error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if i := slices.Index(ss.freeing, f); i >= 0 {
		ss.freeing = slices.Delete(ss.freeing, i, i+1)
	}
	if errors.Is(err, store.ErrLeaseNotFound) {
		if s := ss.byID[onlyLease(f.txn)]; s != nil {
			s.lose(store.ErrLeaseNotFound)
		}
	}
	for _, ch := range f.changes {
		if ss.keys[ch.key.name] == ch.key { // or else a restore came between
			ss.finishLocked(ch, res, err)
		}
	}
	ss.settleLocked()
}

// finishLocked takes the outcome of a change.
func (ss *Set) finishLocked(ch change, res store.Result, err error) {
	k := ch.key
	i := slices.Index(k.sent, ch.lease)
	k.sent = slices.Delete(k.sent, i, i+1)
	switch {
	case errors.Is(err, store.ErrUnknownOutcome):
		leases := []store.LeaseID{ch.lease}
		if k.doubt != nil {
			leases = append(leases, k.doubt.leases...)
			slices.Sort(leases)
		}
		k.doubt = &doubt{slices.Compact(leases), time.Now()}
		ss.doubted[k] = struct{}{}
	case err == nil:
		if k.doubt == ch.after { // safeguard: later-write-ends-a-doubt
			k.doubt = nil
			delete(ss.doubted, k)
		}
		ss.expectLocked(k, ch.lease, res.Revision)
	}
	ss.unsettled.Set(k)
}

// Confirm says that the cache has every commit from before a time.
func (ss *Set) Confirm(asOf time.Time) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for k := range ss.doubted {
		if asOf.After(k.doubt.since) { // safeguard: confirmation-ends-a-doubt
			k.doubt = nil
			delete(ss.doubted, k)
			ss.unsettled.Set(k)
		}
	}
	ss.settleLocked()
}

// onlyLease returns the one lease that txn binds keys to, or zero if there are several.
func onlyLease(txn store.Txn) (only store.LeaseID) {
	for _, p := range txn.Puts {
		only = cmp.Or(only, p.Lease)
		if p.Lease != 0 && p.Lease != only {
			return 0
		}
	}
	return only
}
