package storetest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/metacache/metacache/store"
)

// Each of these does what some limit concerns. It must work on a store that does not
// declare the limit, and be refused, with nothing written, on one that does.
var limitChecks = []check{
	{"Limits/Keys", limitKeys},
	{"Limits/LongKey", limitLongKey},
	{"Limits/Children", limitChildren},
	{"Limits/LeasedParent", limitLeasedParent},
	{"Limits/TwoLeases", limitTwoLeases},
	{"Limits/LongLease", limitLongLease},
	{"Limits/LargeDelete", limitLargeDelete},
	{"Limits/FullLease", limitFullLease},
}

func (s *suite) paths() bool { return s.limits.PathsUnder != "" }

// refuses checks that txn is refused for the sake of a key, and changes nothing.
func (s *suite) refuses(txn store.Txn, key string) error {
	s.Helper()
	before := s.read(s.prefix(""))
	txn.Puts = append(slices.Clone(txn.Puts), s.puts("v", "bystander")...)
	_, err := s.st.Commit(s.ctx, txn)
	s.refused(fmt.Sprintf("Commit that concerns %q", key), err)
	if key != "" && !strings.Contains(err.Error(), fmt.Sprintf("%q", key)) {
		s.Fatalf("the refusal %q does not name %q", err, key)
	}
	s.holds(before...)
	return err
}

// commitUnless checks that txn is refused if limited, and otherwise commits it.
func (s *suite) commitUnless(limited bool, txn store.Txn, key string) {
	s.Helper()
	if limited {
		_ = s.refuses(txn, key) // it has checked the error
	} else {
		s.commit(txn)
	}
}

func limitKeys(s *suite) {
	keys := []string{s.root, s.root + "a/", s.root + "a//b", s.root + "../a", s.root + "a/.", s.root + "a\x00", s.root + "\xff"}
	for _, key := range keys {
		s.same("a key that was never written", s.read(store.Range{Key: key}))
	}
	if s.paths() {
		outside := strings.TrimSuffix(s.limits.PathsUnder, "/")
		if outside == "" {
			outside = "relative"
		}
		keys = append(keys, outside+"2/a")
		_, err := s.tryRead(s.ctx, store.ReadRequest{Ranges: []store.Range{{Key: outside + "2/a"}}}, nil)
		s.refused("Read outside PathsUnder", err)
		_, err = s.st.Watch(s.ctx, store.WatchRequest{Prefix: outside})
		s.refused("Watch outside PathsUnder", err)
	}
	for _, key := range keys {
		s.commitUnless(s.paths(), store.Txn{Guards: []store.Guard{{Key: key, Condition: store.Absent}}}, key)
		s.commitUnless(s.paths(), store.Txn{Puts: []store.Put{{Key: key}}}, key)
		s.commitUnless(s.paths(), store.Txn{Describe: []string{key}}, key)
		s.commitUnless(s.paths(), store.Txn{Deletes: []store.Range{{Key: key}}}, key)
	}
}

func limitLongKey(s *suite) {
	length := cmp.Or(s.limits.MaxKeyBytes, 8<<10)
	var name string
	for len(name) < length {
		name += rand.Text() // which a store cannot compress
	}
	name = name[:length-len(s.root)]
	created, modified := s.put(name, "1"), s.put(name, "2")
	s.holds(s.kv(name, "2", created, modified))
	if s.limits.MaxKeyBytes > 0 {
		name += "x"
		s.fails("Commit", s.refuses(store.Txn{Puts: s.puts("v", name)}, ""), store.ErrTooLarge)
		s.same("a key that is too long", s.read(s.key(name), s.prefix(name)))
		s.commit(store.Txn{Guards: []store.Guard{s.guard(name, store.Absent, 0)}, Deletes: []store.Range{s.key(name)}})
	}
}

func limitChildren(s *suite) {
	s.commit(store.Txn{Puts: s.puts("v", "key/child", "key", "dir/deep/child")})
	s.put("key", "a key with children can be written")
	s.commitUnless(s.paths(), store.Txn{Deletes: []store.Range{s.key("key")}}, s.root+"key")
	s.commitUnless(s.paths(), store.Txn{Puts: s.puts("v", "dir")}, s.root+"dir")

	// Both work on any store once the children go, even in the same commit.
	rev := s.commit(store.Txn{Deletes: []store.Range{s.key("key"), s.prefix("key/"), s.key("dir/deep/child")}, Puts: s.puts("w", "dir")}).Revision
	got := s.read(s.prefix(""))
	equal(s, "keys left", len(got), 1)
	equal(s, "version of the former directory", got[0].Modified, rev)
}

func limitLeasedParent(s *suite) {
	s.bind("parent", s.grant(s.longTTL()).ID)
	s.commitUnless(s.paths() && s.limits.LocalLeases, store.Txn{Puts: s.puts("v", "parent/child")}, s.root+"parent/child")
}

func limitTwoLeases(s *suite) {
	puts := s.puts("v", "a", "b")
	puts[0].Lease, puts[1].Lease = s.grant(s.longTTL()).ID, s.grant(s.longTTL()).ID
	s.commitUnless(s.limits.LocalLeases, store.Txn{Puts: puts}, s.root+"b")

	// Keys that have their leases already can be written together on any store.
	a, b := s.bind("a", puts[0].Lease), s.bind("b", puts[1].Lease)
	for _, kv := range s.read(s.key("a"), s.key("b")) {
		equal(s, "lease of "+kv.Key, kv.Lease, map[string]store.LeaseID{a.Key: a.Lease, b.Key: b.Lease}[kv.Key])
	}
	s.commit(store.Txn{Puts: puts})
}

// longTTL outlasts any check that does not wait for an expiry.
func (s *suite) longTTL() time.Duration {
	if s.limits.LocalLeases {
		return 30 * time.Second
	}
	return time.Hour
}

func limitLongLease(s *suite) {
	const ttl = 24 * time.Hour
	l, err := s.st.Lease(s.ctx, store.LeaseRequest{Op: store.Grant, TTL: ttl})
	if err != nil && s.limits.LocalLeases {
		s.refused("Lease", err)
		return
	}
	s.ok("Lease", err)
	s.lease(store.LeaseRequest{Op: store.Revoke, ID: l.ID})
	if l.TTL < ttl {
		s.Fatalf("grant for %v: got %+v", ttl, l)
	}
}

func limitLargeDelete(s *suite) {
	const keyBytes = 2000
	total := s.limits.MaxDeleteBytes
	if total == 0 {
		total = min(s.limits.MaxBytes, 2<<20) // more than a commit could name, for most stores
	}
	var names []string
	for i := range total/keyBytes + 2 {
		names = append(names, fmt.Sprintf("%d/%0*d", i%2, keyBytes, i))
	}
	for chunk := range slices.Chunk(names, min(s.limits.MaxOps, s.limits.MaxBytes/(2*keyBytes))) {
		s.commit(store.Txn{Puts: s.puts("", chunk...)})
	}
	if s.limits.MaxDeleteBytes > 0 {
		s.fails("Commit", s.refuses(store.Txn{Deletes: []store.Range{s.prefix("0"), s.prefix("1")}}, ""), store.ErrTooLarge)
		equal(s, "keys deleted in halves", s.delete(s.prefix("0/")).Deleted+s.delete(s.prefix("1/")).Deleted, int64(len(names)))
	} else {
		equal(s, "keys deleted", s.delete(s.prefix("")).Deleted, int64(len(names)))
	}
	s.holds()
}
