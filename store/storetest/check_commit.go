package storetest

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/metacache/metacache/store"
)

var commitChecks = []check{
	{"Commit/Guards", commitGuards},
	{"Commit/ConflictNamesEveryGuard", commitConflict},
	{"Commit/RangeGuards", commitRangeGuards},
	{"Commit/Deletes", commitDeletes},
	{"Commit/Describe", commitDescribe},
	{"Commit/NoChange", commitNoChange},
	{"Commit/MaxOps", commitMaxOps},
	{"Commit/MaxBytes", commitMaxBytes},
	{"Commit/Concurrent", commitConcurrent},
}

// conflicts checks that txn fails on exactly the given guards.
func (s *suite) conflicts(txn store.Txn, failed ...int) {
	s.Helper()
	before := s.revision()
	_, err := s.st.Commit(s.ctx, txn)
	s.refused("Commit", err)
	conflict, ok := errors.AsType[*store.ConflictError](err)
	if !ok || !slices.Equal(conflict.Failed, failed) {
		s.Fatalf("commit guarded by %v: got error %v, want a *ConflictError for guards %v", txn.Guards, err, failed)
	}
	s.between("conflict", conflict.Revision, before, s.revision())
}

func commitGuards(s *suite) {
	dropped := s.put("gone", "1")
	s.delete(s.key("gone"))
	created, modified := s.put("a", "1"), s.put("a", "")
	parent := "" // the prefix of keys that exist
	if s.paths() {
		parent = "dir"
		s.put("dir/key", "")
	}
	for g, holds := range map[store.Guard]bool{
		s.guard("a", store.Absent, 0):              false,
		s.guard("a", store.Present, 0):             true,
		s.guard("a", store.CreatedAt, created):     true,
		s.guard("a", store.CreatedAt, modified):    false,
		s.guard("a", store.ModifiedAt, modified):   true,
		s.guard("a", store.ModifiedAt, created):    false,
		s.guard("a", store.ModifiedAt, modified+1): false,
		s.guard(parent, store.Absent, 0):           true,
		s.guard("gone", store.Absent, 0):           true,
		s.guard("gone", store.Present, 0):          false,
		s.guard("gone", store.CreatedAt, dropped):  false,
		s.guard("gone", store.ModifiedAt, dropped): false,
	} {
		for _, puts := range [][]store.Put{nil, s.puts("v", "out")} {
			if txn := (store.Txn{Guards: []store.Guard{g}, Puts: puts}); holds {
				s.commit(txn)
			} else {
				s.conflicts(txn, 0)
			}
		}
	}
}

func commitRangeGuards(s *suite) {
	read := s.commit(store.Txn{Puts: s.puts("1", "same/a", "same/b", "changed/a", "changed/b/c", "shrunk/a", "shrunk/b")}).Revision
	if s.limits.NoRangeGuards {
		txn := store.Txn{Guards: []store.Guard{s.guard("same/", store.NoneNewer, read)}}
		s.fails("Commit with a range guard", s.refuses(txn, s.root+"same/"), errors.ErrUnsupported)
		return
	}
	changed := s.commit(store.Txn{Puts: s.puts("2", "changed/b/c", "grown/a", "brief/a", "same.", "same0")}).Revision
	s.delete(s.key("shrunk/a"), s.key("brief/a"))
	for g, holds := range map[store.Guard]bool{
		s.guard("same/", store.NoneNewer, read):         true,
		s.guard("same/", store.NoneNewer, read-1):       false,
		s.guard("same", store.NoneNewer, read):          false,
		s.guard("empty/", store.NoneNewer, read):        true,
		s.guard("shrunk/", store.NoneNewer, read):       true,
		s.guard("brief/", store.NoneNewer, read):        true,
		s.guard("grown/", store.NoneNewer, read):        false,
		s.guard("grown/a", store.NoneNewer, read):       false,
		s.guard("changed/", store.NoneNewer, changed-1): false,
		s.guard("changed/", store.NoneNewer, changed):   true,
		s.guard("", store.NoneNewer, math.MaxInt64):     true,
		{Condition: store.NoneNewer, Revision: read}:    false,
	} {
		for _, puts := range [][]store.Put{nil, s.puts("v", "out")} {
			if txn := (store.Txn{Guards: []store.Guard{s.guard("none", store.Absent, 0), g}, Puts: puts}); holds {
				s.commit(txn)
				txn.Guards[0].Condition = store.Present
				s.conflicts(txn, 0)
			} else {
				s.conflicts(txn, 1)
			}
		}
	}
	// The guard does not see the commit's own writes.
	s.commit(store.Txn{Guards: []store.Guard{s.guard("same/", store.NoneNewer, read)}, Puts: s.puts("2", "same/c")})
}

func commitConflict(s *suite) {
	rev := s.put("a", "1")
	s.conflicts(store.Txn{
		Guards: []store.Guard{
			s.guard("a", store.Present, 0),
			s.guard("a", store.Absent, 0),
			s.guard("b", store.Absent, 0),
			s.guard("b", store.Present, 0), // guards do not see the commit's own writes
			s.guard("a", store.ModifiedAt, rev+1),
		},
		Deletes: []store.Range{s.key("a")},
		Puts:    s.puts("v", "b"),
	}, 1, 3, 4)
	s.holds(s.kv("a", "1", rev, rev))
}

func commitDeletes(s *suite) {
	last := "t1/\xff"
	if s.paths() {
		last = "t1/\uffef"
	}
	r1 := s.commit(store.Txn{Puts: s.puts("v", "t1", "t1/a", "t1/b/c", last, "t10", "u", "uu")}).Revision
	res := s.commit(store.Txn{
		Deletes: []store.Range{s.key("t1/a"), s.prefix("t1/"), s.prefix("t1/b/"), s.key("u"), s.key("u"), s.key("none")},
		Puts:    s.puts("w", "v"),
	})
	equal(s, "keys deleted by overlapping ranges", res.Deleted, 4)
	s.holds(s.kv("t1", "v", r1, r1), s.kv("t10", "v", r1, r1), s.kv("uu", "v", r1, r1), s.kv("v", "w", res.Revision, res.Revision))
}

func commitDescribe(s *suite) {
	r1 := s.commit(store.Txn{Puts: s.puts("1", "kept", "changed", "dropped")}).Revision
	txn := store.Txn{Deletes: []store.Range{s.key("dropped")}, Puts: s.puts("2", "changed", "new")}
	for _, name := range []string{"new", "dropped", "changed", "none", "kept", "new"} {
		txn.Describe = append(txn.Describe, s.root+name)
	}
	res := s.commit(txn)
	r2, absent := res.Revision, store.KeyValue{}
	s.sameDescriptions(res.Described, s.kv("new", "", r2, r2), absent, s.kv("changed", "", r1, r2), absent, s.kv("kept", "", r1, r1), s.kv("new", "", r2, r2))
	s.sameDescriptions(s.commit(store.Txn{Describe: []string{s.root + "kept"}}).Described, s.kv("kept", "", r1, r1))
}

// sameDescriptions compares the fields that the contract sets in [store.Result.Described].
func (s *suite) sameDescriptions(got []store.KeyValue, want ...store.KeyValue) {
	s.Helper()
	for i := range min(len(got), len(want)) {
		if want[i].Modified != 0 {
			got[i].Value, got[i].Lease = want[i].Value, want[i].Lease
		}
	}
	s.same("stats", got, want...)
}

func commitNoChange(s *suite) {
	w := s.watch(s.prefix(""))
	r1 := s.put("a", "1")
	for _, txn := range []store.Txn{
		{Guards: []store.Guard{s.guard("a", store.Present, 0)}},
		{Deletes: []store.Range{s.key("b"), s.prefix("a/")}},
	} {
		res := s.commit(txn)
		s.between("commit that changes nothing", res.Revision, r1, s.revision())
		equal(s, "keys deleted", res.Deleted, 0)
	}
	marker := s.put("marker", "")
	w.expect(r1, s.kv("a", "1", r1, r1))
	w.expect(marker, s.kv("marker", "", marker, marker))
}

func commitMaxOps(s *suite) {
	var full store.Txn
	var all []int
	limits := s.st.Limits()
	for i := range limits.MaxOps {
		name := fmt.Sprint(i)
		full.Guards = append(full.Guards, s.guard(name, store.Absent, 0))
		full.Puts = append(full.Puts, s.puts("", name)...)
		all = append(all, i)
	}
	for what, txn := range map[string]store.Txn{
		"one guard too many":       {Guards: append(slices.Clone(full.Guards), s.guard("x", store.Absent, 0)), Puts: full.Puts},
		"one delete too many":      {Puts: full.Puts, Deletes: []store.Range{s.key("x")}},
		"one description too many": {Puts: full.Puts, Describe: []string{s.root + "x"}},
	} {
		_, err := s.st.Commit(s.ctx, txn)
		s.refused(what, err)
		s.fails(what, err, store.ErrTooLarge)
	}
	s.holds()
	if full.Size() > limits.MaxBytes {
		return // the limit on bytes comes first
	}
	s.commit(store.Txn{Guards: full.Guards})
	s.commit(full)
	equal(s, "keys written", len(s.read(s.prefix(""))), limits.MaxOps)
	s.conflicts(full, all...)
}

func commitMaxBytes(s *suite) {
	txn := store.Txn{Guards: []store.Guard{s.guard("a", store.Absent, 0)}, Puts: s.puts("", "a")}
	room := s.st.Limits().MaxBytes - txn.Size()
	txn.Puts[0].Value = make([]byte, room+1)
	_, err := s.st.Commit(s.ctx, txn)
	s.refused("one byte too many", err)
	s.fails("one byte too many", err, store.ErrTooLarge)
	s.holds()

	txn.Puts[0].Value = make([]byte, room)
	rev := s.commit(txn).Revision
	s.holds(s.kv("a", string(txn.Puts[0].Value), rev, rev))
	s.delete(s.key("a"))
}

// Writers race to increment two keys together. A lost update shows in the
// total, a torn read in the pair, and a stale read in a writer's own revision.
func commitConcurrent(s *suite) {
	const writers, each = 4, 15
	s.commit(store.Txn{Puts: s.puts("0", "a", "b")})
	errs := make([]error, writers)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = s.increment(each) })
	}
	wg.Wait()
	s.ok("increment", errors.Join(errs...))
	equal(s, "total", string(s.read(s.key("a"))[0].Value), strconv.Itoa(writers*each))
}

func (s *suite) increment(times int) error {
	for seen := store.Revision(0); times > 0; {
		var kvs []store.KeyValue
		for page, err := range s.st.Read(s.ctx, store.ReadRequest{Ranges: []store.Range{s.key("a"), s.key("b")}}) {
			if err != nil {
				return err
			}
			kvs = append(kvs, page.KVs...)
		}
		if len(kvs) != 2 || kvs[0].Modified != kvs[1].Modified || kvs[0].Modified < seen {
			return fmt.Errorf("torn or stale read after revision %d: %v", seen, kvs)
		}
		n, err := strconv.Atoi(string(kvs[0].Value))
		if err != nil {
			return err
		}
		res, err := s.st.Commit(s.ctx, store.Txn{
			Guards: []store.Guard{s.guard("a", store.ModifiedAt, kvs[0].Modified)},
			Puts:   s.puts(strconv.Itoa(n+1), "a", "b"),
		})
		if err == nil {
			seen, times = res.Revision, times-1
		} else if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	return nil
}
