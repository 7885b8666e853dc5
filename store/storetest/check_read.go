package storetest

import (
	"fmt"
	"math"
	"slices"

	"github.com/metacache/metacache/store"
)

var readChecks = []check{
	{"Read/Nothing", readNothing},
	{"Read/Versions", readVersions},
	{"Read/OpaqueKeys", readOpaqueKeys},
	{"Read/RangeByRange", readRangeByRange},
	{"Read/ManyRanges", readManyRanges},
	{"Read/KeysOnly", readKeysOnly},
	{"Read/FromAndTo", readFromAndTo},
	{"Read/BeginsWithIteration", readBeginsWithIteration},
	{"Read/PastAndFuture", readPastAndFuture},
	{"Read/WriteBetweenPages", readWriteBetweenPages},
	{"Read/CompactionBetweenPages", readCompactionBetweenPages},
	{"Read/LargeValues", readLargeValues},
}

// manyKeys is enough to make most stores answer in several pages.
const manyKeys = 2500

func readNothing(s *suite) {
	s.same("absent key and empty prefix", s.read(s.key("a"), s.prefix("")))
}

func readVersions(s *suite) {
	r1 := s.put("a", "1")
	s.holds(s.kv("a", "1", r1, r1))
	r2 := s.put("a", "1") // the same bytes are a change
	s.holds(s.kv("a", "1", r1, r2))
	r3 := s.commit(store.Txn{Puts: []store.Put{{Key: s.root + "a"}}}).Revision // no bytes are a value
	s.holds(s.kv("a", "", r1, r3))
	r4 := s.delete(s.key("a")).Revision
	s.holds()
	r5 := s.put("a", "2")
	s.holds(s.kv("a", "2", r5, r5))
	if revs := []store.Revision{r1, r2, r3, r4, r5}; !slices.IsSorted(revs) || len(slices.Compact(revs)) != 5 {
		s.Fatalf("revisions %v do not rise", []store.Revision{r1, r2, r3, r4, r5})
	}
}

func readOpaqueKeys(s *suite) {
	names := []string{"", "\x00", "../a", "A", "a", "a\x00", "a/", "a//b", "a0", "a\xff", "a\xff\xff", "b", "é", "\xff"}
	if s.paths() { // Limits/Keys checks that the others are refused
		names = []string{" ", "%2F", "...", ".a", "A", "a", "a b", "a.", "a/b", "a/b/c", "a0", "a\uffef", "b", "é"}
	}
	rev := s.commit(store.Txn{Puts: s.puts("\x00\xff", names...)}).Revision
	var all []store.KeyValue
	for _, name := range names {
		all = append(all, s.kv(name, "\x00\xff", rev, rev))
	}
	for _, name := range names {
		for _, r := range []store.Range{s.key(name), s.prefix(name)} {
			s.same("read of "+r.Key, s.read(r), within(all, r)...)
		}
	}
	s.same("the empty prefix", within(s.read(store.Range{Prefix: true}), s.prefix("")), all...)
}

// within returns those of kvs that are in r.
func within(kvs []store.KeyValue, r store.Range) []store.KeyValue {
	return slices.DeleteFunc(slices.Clone(kvs), func(kv store.KeyValue) bool { return !r.Contains(kv.Key) })
}

func readRangeByRange(s *suite) {
	rev := s.commit(store.Txn{Puts: s.puts("v", "b", "a/2", "a/1")}).Revision
	a1, a2, b := s.kv("a/1", "v", rev, rev), s.kv("a/2", "v", rev, rev), s.kv("b", "v", rev, rev)
	s.same("ranges", s.read(s.key("b"), s.key("c"), s.prefix("a/"), s.key("a/1"), s.key("b")), b, a1, a2, a1, b)
}

func readManyRanges(s *suite) {
	want := s.fill(2*min(s.st.Limits().MaxOps, 1000)+1, 1)
	slices.Reverse(want)
	var req store.ReadRequest
	for _, kv := range want {
		req.Ranges = append(req.Ranges, store.Range{Key: kv.Key})
	}
	got, err := s.tryRead(s.ctx, req, func() { s.delete(s.prefix("")) })
	s.ok("Read", err)
	s.same("more ranges than a commit may hold", got.KVs, want...)
}

func readKeysOnly(s *suite) {
	r1, r2 := s.put("a", "1"), s.put("a", "2")
	got, err := s.tryRead(s.ctx, store.ReadRequest{Ranges: []store.Range{s.key("a"), s.prefix("")}, KeysOnly: true}, nil)
	s.ok("Read", err)
	s.same("keys", got.KVs, s.kv("a", "", r1, r2), s.kv("a", "", r1, r2))
}

func readFromAndTo(s *suite) {
	s.commit(store.Txn{Puts: s.puts("v", "a", "z")})
	all := s.fill(manyKeys, 1)
	single := s.read(s.key("a"))
	for _, tc := range []struct {
		from, to string
		want     []store.KeyValue
	}{
		{all[1].Key, all[3].Key, all[1:3]},
		{all[1].Key + "\x00", all[3].Key + "\x00", all[2:4]},
		{all[7].Key, "", all[7:]},
		{"", all[manyKeys-1].Key, all[:manyKeys-1]},
		{s.root, s.root + "zz", all},
		{all[3].Key, all[3].Key, nil},
		{all[3].Key, all[1].Key, nil},
		{s.root + "y", "", nil},
		{"", "\x00", nil},
	} {
		req := store.ReadRequest{Ranges: []store.Range{s.prefix("fill/"), s.key("a")}, From: tc.from, To: tc.to, FirstPage: 1}
		got, err := s.tryRead(s.ctx, req, nil)
		s.ok("Read", err)
		s.same(fmt.Sprintf("a prefix from %q to %q, and a single key", tc.from, tc.to), got.KVs, slices.Concat(tc.want, single)...)
	}
}

func readBeginsWithIteration(s *suite) {
	pages := s.st.Read(s.ctx, store.ReadRequest{Ranges: []store.Range{s.key("a")}})
	rev := s.put("a", "1")
	var got []store.KeyValue
	for page, err := range pages {
		s.ok("Read", err)
		got = append(got, page.KVs...)
	}
	s.same("read made before the write and begun after it", got, s.kv("a", "1", rev, rev))
}

func readPastAndFuture(s *suite) {
	r1, r2, r3, r4 := s.put("a", "1"), s.put("a", "2"), s.put("b", "1"), s.delete(s.key("a")).Revision
	s.same("first revision", s.readAt(r1, s.prefix("")).KVs, s.kv("a", "1", r1, r1))
	s.compact(r3)
	s.same("revision of the compaction", s.readAt(r3, s.prefix("")).KVs, s.kv("a", "2", r1, r2), s.kv("b", "1", r3, r3))
	s.same("newest revision", s.readAt(r4, s.prefix("")).KVs, s.kv("b", "1", r3, r3))
	for _, r := range []store.Range{s.key("a"), s.prefix("")} {
		for rev, want := range map[store.Revision]error{r2: store.ErrCompacted, math.MaxInt64: store.ErrFutureRevision} {
			_, err := s.tryRead(s.ctx, store.ReadRequest{Ranges: []store.Range{r}, Revision: rev}, nil)
			s.fails("Read", err, want)
		}
	}
}

func readWriteBetweenPages(s *suite) {
	want := s.fill(manyKeys, 1)
	// A store that yields after the loop has ended makes the runtime panic.
	for _, err := range s.st.Read(s.ctx, store.ReadRequest{Ranges: []store.Range{s.prefix("")}}) {
		s.ok("Read", err)
		break
	}
	got, err := s.tryRead(s.ctx, store.ReadRequest{Ranges: []store.Range{s.prefix("fill/"), s.prefix("")}}, func() {
		s.commit(store.Txn{Deletes: []store.Range{s.prefix("fill/")}, Puts: s.puts("v", "late")})
	})
	s.ok("Read", err)
	s.same("pages", got.KVs, slices.Concat(want, want)...)
}

// A store may have read every page before it yields the first, so the read may
// succeed. It may not end early or move to another revision.
func readCompactionBetweenPages(s *suite) {
	want := s.fill(manyKeys, 1)
	got, err := s.tryRead(s.ctx, store.ReadRequest{Ranges: []store.Range{s.prefix("fill/"), s.prefix("")}}, func() {
		s.compact(s.delete(s.prefix("")).Revision)
	})
	want = slices.Concat(want, want)
	if err != nil {
		s.fails("Read", err, store.ErrCompacted)
		want = want[:min(len(want), len(got.KVs))]
	}
	s.same("pages", got.KVs, want...)
}

func readLargeValues(s *suite) {
	w := s.watch(s.prefix(""))
	want := s.fill(6, min(s.st.Limits().MaxBytes*2/3, 1<<20))
	s.holds(want...)
	for len(want) > 0 {
		rev, n := want[0].Modified, 1
		for n < len(want) && want[n].Modified == rev {
			n++
		}
		w.expect(rev, want[:n]...)
		want = want[n:]
	}
	s.delete(s.prefix(""))
}
