package storetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/metacache/metacache/store"
)

// patience bounds one check, so that a store that hangs fails instead.
const patience = time.Minute

// A suite is what one check works with. Its methods take names relative to
// root, and end the test if the store fails.
type suite struct {
	*testing.T
	ctx     context.Context
	st      store.Store
	limits  store.Limits
	backend Backend
	granted *sync.Map // has the ID of every lease of the run
	feeds   []*feed
	root    string
}

func (s *suite) key(name string) store.Range { return store.Range{Key: s.root + name} }

func (s *suite) prefix(name string) store.Range {
	return store.Range{Key: s.root + name, Prefix: true}
}

func (s *suite) guard(name string, c store.Condition, rev store.Revision) store.Guard {
	return store.Guard{Key: s.root + name, Condition: c, Revision: rev}
}

// puts sets each of names to value.
func (s *suite) puts(value string, names ...string) []store.Put {
	var puts []store.Put
	for _, name := range names {
		puts = append(puts, store.Put{Key: s.root + name, Value: []byte(value)})
	}
	return puts
}

func (s *suite) kv(name, value string, created, modified store.Revision) store.KeyValue {
	return store.KeyValue{Key: s.root + name, Value: []byte(value), Created: created, Modified: modified}
}

func (s *suite) commit(txn store.Txn) store.Result {
	s.Helper()
	res, err := s.st.Commit(s.ctx, txn)
	s.ok("Commit", err)
	return res
}

func (s *suite) put(name, value string) store.Revision {
	s.Helper()
	return s.commit(store.Txn{Puts: s.puts(value, name)}).Revision
}

func (s *suite) delete(ranges ...store.Range) store.Result {
	s.Helper()
	return s.commit(store.Txn{Deletes: ranges})
}

// fill writes n keys with values of the given size under "fill/", and returns
// them in order.
func (s *suite) fill(n, size int) []store.KeyValue {
	s.Helper()
	limits, value := s.st.Limits(), strings.Repeat("v", size)
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("fill/%06d", i)
	}
	each := store.Txn{Puts: s.puts(value, names[0])}.Size()
	var kvs []store.KeyValue
	for chunk := range slices.Chunk(names, min(limits.MaxOps, limits.MaxBytes/each)) {
		rev := s.commit(store.Txn{Puts: s.puts(value, chunk...)}).Revision
		for _, name := range chunk {
			kvs = append(kvs, s.kv(name, value, rev, rev))
		}
	}
	return kvs
}

func (s *suite) compact(rev store.Revision) {
	s.Helper()
	s.ok("Compact", s.backend.Compact(s.ctx, rev))
}

// tryRead joins the pages of a read, calling between, if not nil, after the
// first. It checks what the contract says of every sequence of pages.
func (s *suite) tryRead(ctx context.Context, req store.ReadRequest, between func()) (all store.Page, failure error) {
	s.Helper()
	for page, err := range s.st.Read(ctx, req) {
		switch {
		case failure != nil:
			s.Fatalf("Read went on after the error %q", failure)
		case err != nil:
			failure = err
			continue
		case page.Revision <= 0:
			s.Fatalf("page has revision %d, which is not positive", page.Revision)
		case all.Revision != 0:
			equal(s, "revision of a later page", page.Revision, all.Revision)
		case between != nil:
			between()
		}
		all = store.Page{Revision: page.Revision, KVs: append(all.KVs, page.KVs...)}
	}
	if failure == nil && all.Revision == 0 {
		s.Fatal("Read yielded neither a page nor an error")
	}
	return all, failure
}

func (s *suite) readAt(rev store.Revision, ranges ...store.Range) store.Page {
	s.Helper()
	page, err := s.tryRead(s.ctx, store.ReadRequest{Ranges: ranges, Revision: rev}, nil)
	s.ok("Read", err)
	if rev != 0 {
		equal(s, "revision read", page.Revision, rev)
	}
	return page
}

func (s *suite) read(ranges ...store.Range) []store.KeyValue {
	s.Helper()
	return s.readAt(0, ranges...).KVs
}

func (s *suite) revision() store.Revision {
	s.Helper()
	return s.readAt(0, s.key("absent")).Revision
}

// holds checks that the keys under root are exactly want.
func (s *suite) holds(want ...store.KeyValue) {
	s.Helper()
	s.same("contents", s.read(s.prefix("")), want...)
}

func (s *suite) ok(what string, err error) {
	s.Helper()
	if err != nil {
		s.Fatalf("%s: %v", what, err)
	}
}

func (s *suite) fails(what string, err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("%s: got error %v, want one that matches %q", what, err, want)
	}
}

func (s *suite) between(what string, got, low, high store.Revision) {
	s.Helper()
	if got < low || got > high {
		s.Fatalf("%s: got revision %d, want %d to %d", what, got, low, high)
	}
}

// same compares versions in order. A nil value equals an empty one.
func (s *suite) same(what string, got []store.KeyValue, want ...store.KeyValue) {
	s.Helper()
	for i := range min(len(got), len(want)) {
		g, w := got[i], want[i]
		if g.Key != w.Key || string(g.Value) != string(w.Value) || g.Created != w.Created || g.Modified != w.Modified || g.Lease != w.Lease {
			s.Fatalf("%s, element %d:\n got %s\nwant %s", what, i, describe(g), describe(w))
		}
	}
	equal(s, what+", number of keys", len(got), len(want))
}

func describe(kv store.KeyValue) string {
	return fmt.Sprintf("%q = %.40q (%d bytes), created %d, modified %d, lease %d",
		kv.Key, kv.Value, len(kv.Value), kv.Created, kv.Modified, kv.Lease)
}

func equal[T comparable](s *suite, what string, got, want T) {
	s.Helper()
	if got != want {
		s.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
