package storetest

import (
	"context"
	"errors"
	"time"

	"github.com/metacache/metacache/store"
)

var callChecks = []check{
	{"Call/InvalidRequests", callInvalidRequests},
	{"Call/UnknownCondition", callUnknownCondition},
	{"Call/EndedContext", callEndedContext},
	{"Call/SlicesBelongToReceiver", callSlices},
}

// refused checks that err is a definite failure, not worth trying again.
func (s *suite) refused(what string, err error) {
	s.Helper()
	if err == nil || errors.Is(err, store.ErrUnknownOutcome) || errors.Is(err, store.ErrUnavailable) {
		s.Fatalf("%s: got error %v, want a refusal", what, err)
	}
}

func callInvalidRequests(s *suite) {
	for what, req := range map[string]store.ReadRequest{
		"no ranges":         {},
		"empty key":         {Ranges: []store.Range{s.key("a"), {}}},
		"negative revision": {Ranges: []store.Range{s.key("a")}, Revision: -1},
	} {
		_, err := s.tryRead(s.ctx, req, nil)
		s.refused("Read with "+what, err)
	}
	put := s.puts("v", "a")
	for what, txn := range map[string]store.Txn{
		"nothing":                       {},
		"a put of an empty key":         {Puts: []store.Put{put[0], {}}},
		"a delete of an empty key":      {Puts: put, Deletes: []store.Range{{}}},
		"a description of an empty key": {Puts: put, Describe: []string{""}},
		"a guard on an empty key":       {Puts: put, Guards: []store.Guard{{Condition: store.Absent}}},
		"no condition":                  {Puts: put, Guards: []store.Guard{s.guard("a", 0, 0)}},
		"no revision":                   {Puts: put, Guards: []store.Guard{s.guard("a", store.ModifiedAt, 0)}},
		"no lease to be held by":        {Puts: put, Guards: []store.Guard{s.guard("a", store.HeldBy, 1)}},
		"a key put twice":               {Puts: s.puts("v", "a", "a")},
		"a put in a deleted range":      {Puts: put, Deletes: []store.Range{s.prefix("")}},
	} {
		_, err := s.st.Commit(s.ctx, txn)
		s.refused("Commit with "+what, err)
	}
	for what, req := range map[string]store.LeaseRequest{
		"no operation":    {ID: 1, TTL: time.Minute},
		"no TTL":          {Op: store.Grant},
		"no ID to renew":  {Op: store.Renew},
		"no ID to revoke": {Op: store.Revoke},
	} {
		_, err := s.st.Lease(s.ctx, req)
		s.refused("Lease with "+what, err)
	}
	s.holds()
}

// A later release may add conditions. To report one as a conflict is wrong too, since
// the caller would try again for ever.
func callUnknownCondition(s *suite) {
	kv := s.bind("a", s.grant(s.longTTL()).ID)
	for _, name := range []string{"a", "absent"} {
		for _, puts := range [][]store.Put{nil, s.puts("v", "out")} {
			g := store.Guard{Key: s.root + name, Condition: 1000, Revision: kv.Created, Lease: kv.Lease}
			_, err := s.st.Commit(s.ctx, store.Txn{Guards: []store.Guard{g}, Puts: puts})
			s.refused("Commit with an unknown condition", err)
			equal(s, "whether an unknown condition is a conflict", errors.Is(err, store.ErrConflict), false)
		}
	}
	s.holds(kv)
}

func callEndedContext(s *suite) {
	canceled, cancel := context.WithCancel(s.ctx)
	cancel()
	expired, cancel := context.WithTimeout(s.ctx, -1)
	defer cancel()
	for name, ctx := range map[string]context.Context{"canceled": canceled, "expired": expired} {
		_, err := s.tryRead(ctx, store.ReadRequest{Ranges: []store.Range{s.key("a")}}, nil)
		s.fails("Read", err, ctx.Err())
		_, err = s.st.Watch(ctx, store.WatchRequest{Prefix: s.root})
		s.fails("Watch", err, ctx.Err())
		_, err = s.st.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
		s.fails("Lease", err, ctx.Err())

		_, err = s.st.Commit(ctx, store.Txn{Puts: s.puts("v", name)})
		s.fails("Commit", err, ctx.Err())
		if !errors.Is(err, store.ErrUnknownOutcome) {
			s.same("key of a commit that failed for certain", s.read(s.key(name)))
		} else if errors.Is(err, store.ErrUnavailable) {
			s.Fatalf("Commit: error %q matches both ErrUnknownOutcome and ErrUnavailable", err)
		}
	}
}

func callSlices(s *suite) {
	w1, w2 := s.watch(s.prefix("")), s.watch(s.prefix(""))
	txn := store.Txn{Puts: s.puts("value", "b", "a"), Deletes: []store.Range{s.key("d"), s.key("c")}}
	rev := s.commit(txn).Revision
	equal(s, "first put after Commit", txn.Puts[0].Key+string(txn.Puts[0].Value), s.root+"bvalue")
	equal(s, "first delete after Commit", txn.Deletes[0], s.key("d"))
	a, b := s.kv("a", "value", rev, rev), s.kv("b", "value", rev, rev)

	clear(txn.Puts[0].Value)
	s.holds(a, b)
	ranges := []store.Range{s.prefix("b"), s.key("a"), s.key("a")}
	got := s.read(ranges...)
	equal(s, "first range after Read", ranges[0], s.prefix("b"))
	clear(got[1].Value)
	s.same("a key read twice", got[2:], a)
	clear(w1.expect(rev, a, b).Events[0].Value)
	s.holds(a, b)

	batch, kvs := w2.expect(rev, a, b), s.read(s.prefix(""))
	next := s.put("a", "other")
	w2.expect(next, s.kv("a", "other", rev, next))
	s.holds(s.kv("a", "other", rev, next), b)
	s.batchIs(batch, batch.Revision, a, b)
	s.same("an earlier read", kvs, a, b)
}
