package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/metacache/metacache/store"
)

var leaseChecks = []check{
	{"Lease/Revoke", leaseRevoke},
	{"Lease/Rebind", leaseRebind},
	{"Lease/HeldBy", leaseHeldBy},
	{"Lease/HeldByAtMaxOps", leaseHeldByAtMaxOps},
	{"Lease/NewIDs", leaseNewIDs},
	{"Lease/ExpiryAndRenewal", leaseExpiry},
}

func (s *suite) lease(req store.LeaseRequest) store.Lease {
	s.Helper()
	l, err := s.st.Lease(s.ctx, req)
	s.ok("Lease", err)
	return l
}

func (s *suite) grant(ttl time.Duration) store.Lease {
	s.Helper()
	l := s.lease(store.LeaseRequest{Op: store.Grant, TTL: ttl})
	if l.ID == 0 || l.TTL < ttl {
		s.Fatalf("grant for %v: got %+v", ttl, l)
	}
	_, twice := s.granted.LoadOrStore(l.ID, nil)
	if twice {
		s.Fatalf("the lease ID %x was granted before", l.ID)
	}
	s.Cleanup(func() {
		_, err := s.st.Lease(context.Background(), store.LeaseRequest{Op: store.Revoke, ID: l.ID})
		if err != nil && !errors.Is(err, store.ErrLeaseNotFound) {
			s.Errorf("revoking lease %d: %v", l.ID, err)
		}
	})
	return l
}

// bind creates a key on a lease.
func (s *suite) bind(name string, id store.LeaseID) store.KeyValue {
	s.Helper()
	rev := s.commit(store.Txn{Puts: []store.Put{{Key: s.root + name, Lease: id}}}).Revision
	return store.KeyValue{Key: s.root + name, Created: rev, Modified: rev, Lease: id}
}

// leaseIsGone checks that nothing can be done with a lease.
func (s *suite) leaseIsGone(id store.LeaseID) {
	s.Helper()
	for _, op := range []store.LeaseOp{store.Renew, store.Revoke} {
		_, err := s.st.Lease(s.ctx, store.LeaseRequest{Op: op, ID: id})
		s.fails("Lease", err, store.ErrLeaseNotFound)
	}
	_, err := s.st.Commit(s.ctx, store.Txn{Puts: append(s.puts("v", "free"), store.Put{Key: s.root + "bound", Lease: id})})
	s.refused("Commit", err)
	s.fails("Commit", err, store.ErrLeaseNotFound)
	s.same("keys of the failed commit", s.read(s.key("free"), s.key("bound")))
}

func leaseRevoke(s *suite) {
	w := s.watch(s.prefix(""))
	l, other := s.grant(s.longTTL()+time.Millisecond), s.grant(s.longTTL())
	a, b, c := s.bind("a", l.ID), s.bind("b", l.ID), s.bind("c", other.ID)
	s.holds(a, b, c)
	for _, kv := range []store.KeyValue{a, b, c} {
		w.expect(kv.Modified, kv)
	}
	equal(s, "revoked lease", s.lease(store.LeaseRequest{Op: store.Revoke, ID: l.ID}), store.Lease{ID: l.ID})
	s.holds(c)
	s.expectExpiry(w, "a", "b")
	s.leaseIsGone(l.ID)
}

// expectExpiry checks that w's next events delete the named keys in one revision.
func (s *suite) expectExpiry(w *feed, names ...string) {
	s.Helper()
	b := w.next()
	for len(b.Events) == 0 {
		b = w.next()
	}
	var want []store.KeyValue
	for _, name := range names {
		want = append(want, s.gone(name, b.Revision))
	}
	s.batchIs(b, b.Revision, want...)
}

func leaseRebind(s *suite) {
	l, other := s.grant(s.longTTL()), s.grant(s.longTTL())
	freed, moved := s.bind("freed", l.ID), s.bind("moved", l.ID)
	s.bind("recreated", l.ID)
	if s.limits.LocalLeases {
		durable := s.bind("durable", 0)
		for key, lease := range map[string]store.LeaseID{freed.Key: 0, moved.Key: other.ID, durable.Key: l.ID} {
			s.commitUnless(true, store.Txn{Puts: []store.Put{{Key: key, Lease: lease}}}, key)
		}
		s.delete(s.key("freed"), s.key("moved"), s.key("durable"))
		freed, moved = s.bind("freed", 0), s.bind("moved", other.ID)
	} else {
		freed.Modified, freed.Lease = s.put("freed", ""), 0
		moved.Modified, moved.Lease = s.bind("moved", other.ID).Modified, other.ID
	}
	s.delete(s.key("recreated"))
	recreated := s.bind("recreated", 0)

	s.lease(store.LeaseRequest{Op: store.Revoke, ID: l.ID})
	s.holds(freed, moved, recreated)
	s.lease(store.LeaseRequest{Op: store.Revoke, ID: other.ID})
	s.holds(freed, recreated)
}

func leaseNewIDs(s *suite) {
	for range 3 { // grant checks the ID
		s.lease(store.LeaseRequest{Op: store.Revoke, ID: s.grant(s.longTTL()).ID})
	}
}

// heldBy returns the guard that kv's key is still that incarnation, on that lease.
func heldBy(kv store.KeyValue) store.Guard {
	return store.Guard{Key: kv.Key, Condition: store.HeldBy, Revision: kv.Created, Lease: kv.Lease}
}

func leaseHeldBy(s *suite) {
	l, other, ended := s.grant(s.longTTL()).ID, s.grant(s.longTTL()).ID, s.grant(s.longTTL()).ID
	held := func(name string) store.Guard { return heldBy(s.bind(name, l)) }
	kept, rewritten, deleted, recreated := held("kept"), held("rewritten"), held("deleted"), held("recreated")
	s.bind("rewritten", l)
	s.delete(s.key("deleted"), s.key("recreated"))
	s.bind("recreated", l)
	revoked := heldBy(s.bind("revoked", ended))
	s.lease(store.LeaseRequest{Op: store.Revoke, ID: ended})
	durable, foreign := heldBy(s.bind("durable", 0)), heldBy(s.bind("foreign", other))
	durable.Lease, foreign.Lease = l, l
	failing := []store.Guard{deleted, recreated, revoked, durable, foreign}
	if !s.limits.LocalLeases { // or else a key cannot change its lease
		failing = append(failing, held("unbound"), held("rebound"))
		s.bind("unbound", 0)
		s.bind("rebound", other)
	}
	for _, puts := range [][]store.Put{nil, s.puts("v", "out"), {{Key: kept.Key, Lease: l}}} {
		s.commit(store.Txn{Guards: []store.Guard{kept, rewritten}, Puts: puts})
		for _, g := range failing {
			s.conflicts(store.Txn{Guards: []store.Guard{kept, g, rewritten}, Puts: puts}, 1)
		}
	}
}

func leaseHeldByAtMaxOps(s *suite) {
	txn := store.Txn{Puts: s.puts("v", "out")}
	kv := s.bind("a", s.grant(s.longTTL()).ID)
	txn.Guards = slices.Repeat([]store.Guard{heldBy(kv)}, s.limits.MaxOps/2+1)
	_, err := s.st.Commit(s.ctx, txn)
	s.fails(fmt.Sprintf("Commit with %d guards that count twice", len(txn.Guards)), err, store.ErrTooLarge)
	s.holds(kv)

	if txn.Guards = txn.Guards[1:]; txn.Size() > s.limits.MaxBytes {
		return // the limit on bytes comes first
	}
	s.commit(txn)
	last := len(txn.Guards) - 1
	txn.Guards[last].Revision++
	s.conflicts(txn, last)
}

func leaseExpiry(s *suite) {
	const ttl = 5 * time.Second // a busy machine must get as far as the renewal within it
	left, kept := s.watch(s.prefix("left/")), s.watch(s.prefix("kept/"))
	granted := time.Now()
	l, k := s.grant(ttl), s.grant(ttl)
	for _, kv := range []store.KeyValue{s.bind("left/a", l.ID), s.bind("left/b", l.ID)} {
		left.expect(kv.Modified, kv)
	}
	kv := s.bind("kept/a", k.ID)
	kept.expect(kv.Modified, kv)

	// Some of the lease must be used up for a renewal to show.
	time.Sleep(time.Until(granted.Add(ttl / 3)))
	renewed := time.Now()
	again := s.lease(store.LeaseRequest{Op: store.Renew, ID: k.ID})
	if again.ID != k.ID || again.TTL < ttl {
		s.Fatalf("renewal of %+v: got %+v", k, again)
	}

	s.expectExpiry(left, "left/a", "left/b")
	if lived := time.Since(granted); lived < l.TTL {
		s.Fatalf("a lease granted for %v expired after %v", l.TTL, lived)
	}
	s.expectExpiry(kept, "kept/a")
	if lived := time.Since(renewed); lived < again.TTL {
		s.Fatalf("a lease renewed for %v expired after %v", again.TTL, lived)
	}
	s.holds()
	s.leaseIsGone(l.ID)
}
