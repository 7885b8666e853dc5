package storetest

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/metacache/metacache/store"
)

// A feed is a watcher whose every batch is checked for order.
type feed struct {
	store.Watcher
	s        *suite
	verifies bool // whether the request offered to
	last     store.Revision
	cluster  string // as the first batch named it
	merge    *merge // a batch that is not yet checked, on a store that merges commits
}

// watch opens a watcher on r's prefix and takes its first batch. The context
// that opened it has ended by the time watch returns.
func (s *suite) watch(r store.Range) *feed {
	s.Helper()
	return s.watchWith(store.WatchRequest{Prefix: r.Key})
}

// observer returns the store to watch on.
func (s *suite) observer() store.Store {
	if s.backend.Observer != nil {
		return s.backend.Observer
	}
	return s.st
}

func (s *suite) watchWith(req store.WatchRequest) *feed {
	s.Helper()
	before := s.revision()
	ctx, cancel := context.WithCancel(s.ctx)
	w, err := s.observer().Watch(ctx, req)
	cancel()
	s.ok("Watch", err)
	s.Cleanup(w.Close)
	context.AfterFunc(s.ctx, w.Close)

	f := &feed{Watcher: w, s: s, verifies: req.Verifies}
	s.feeds = append(s.feeds, f)
	first := f.next()
	f.cluster = first.Cluster
	equal(s, "events in the first batch", len(first.Events), 0)
	s.between("first batch", first.Revision, before, s.revision())
	return f
}

func (f *feed) tryNext() (store.Batch, error) {
	f.s.Helper()
	b, err := f.Next()
	if f.s.ctx.Err() != nil {
		f.s.Fatalf("no batch came after revision %d within %v", f.last, patience)
	}
	if err != nil {
		return b, err
	}
	switch {
	case b.Cluster != "" && f.last != 0:
		f.s.Fatalf("batch at revision %d names the cluster, and is not the first", b.Revision)
	case b.Unproven && (!f.verifies || f.last == 0):
		f.s.Fatalf("batch at revision %d is unproven, and is the first or the caller did not offer to verify", b.Revision)
	case b.Unproven:
		equal(f.s, "revision of an unproven batch", b.Revision, f.last)
		equal(f.s, "events in an unproven batch", len(b.Events), 0)
	case b.Revision <= f.last:
		f.s.Fatalf("batch at revision %d follows one at %d", b.Revision, f.last)
	}
	f.last = b.Revision
	return b, nil
}

func (f *feed) next() store.Batch {
	f.s.Helper()
	b, err := f.tryNext()
	f.s.ok("Next", err)
	return b
}

// reach skips progress marks before rev, and returns the batch that follows them.
func (f *feed) reach(rev store.Revision) (store.Batch, error) {
	f.s.Helper()
	for {
		if b, err := f.tryNext(); err != nil || len(b.Events) > 0 || b.Revision >= rev {
			return b, err
		}
	}
}

// expect checks that the next events are those of the commit at rev, and that
// no progress mark passed rev before them.
func (f *feed) expect(rev store.Revision, want ...store.KeyValue) store.Batch {
	f.s.Helper()
	if f.merge != nil && rev <= f.merge.batch.Revision {
		f.merge.add(rev, want)
		return f.merge.batch
	}
	f.settle()
	b, err := f.reach(rev)
	f.s.ok("Next", err)
	f.check(b, rev, want...)
	return b
}

// check takes the batch that reach returned for the commit at rev.
func (f *feed) check(b store.Batch, rev store.Revision, want ...store.KeyValue) {
	f.s.Helper()
	if !f.s.limits.MergesCommits {
		f.s.batchIs(b, rev, want...)
		return
	}
	f.s.between("batch", b.Revision, rev, math.MaxInt64)
	f.merge = newMerge(b)
	f.merge.add(rev, want)
}

// quietUntil checks that the watcher reaches rev with no event.
func (f *feed) quietUntil(rev store.Revision) {
	f.s.Helper()
	for f.last < rev {
		equal(f.s, "events on a quiet prefix", len(f.next().Events), 0)
	}
}

// gone is what expect and batchIs take for a deletion.
func (s *suite) gone(name string, rev store.Revision) store.KeyValue {
	return store.KeyValue{Key: s.root + name, Modified: rev}
}

// batchIs compares b's events, which may come in any order, with want, which is
// in key order.
func (s *suite) batchIs(b store.Batch, rev store.Revision, want ...store.KeyValue) {
	s.Helper()
	equal(s, "revision of the batch", b.Revision, rev)
	var got []store.KeyValue
	for _, ev := range b.Events {
		equal(s, "Deleted of "+describe(ev.KeyValue), ev.Deleted, ev.Created == 0)
		got = append(got, ev.KeyValue)
	}
	s.same("events", byKey(got), want...)
}

func byKey(kvs []store.KeyValue) []store.KeyValue {
	slices.SortFunc(kvs, func(a, b store.KeyValue) int { return strings.Compare(a.Key, b.Key) })
	return kvs
}
