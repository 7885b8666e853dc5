package storetest

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/metacache/metacache/store"
)

var watchChecks = []check{
	{"Watch/WholeRevisions", watchWholeRevisions},
	{"Watch/EmptyPrefix", watchEmptyPrefix},
	{"Watch/StartsAmidWrites", watchStartsAmidWrites},
	{"Watch/Unread", watchUnread},
	{"Watch/Want", watchWant},
	{"Watch/WantAhead", watchWantAhead},
	{"Watch/MarksFollowEvents", watchMarksFollowEvents},
	{"Watch/CompactionBehind", watchCompactionBehind},
	{"Watch/CompactionAhead", watchCompactionAhead},
	{"Watch/Close", watchClose},
	{"Watch/Verifies", watchVerifies},
	{"Watch/Cluster", watchCluster},
	{"Watch/BatchesCanBeRead", watchBatchesCanBeRead},
}

// Whether or not commits are merged, the batches add up to what a read at each one's
// revision gives, and a key that is created again has a new Created.
func watchBatchesCanBeRead(s *suite) {
	w := s.watch(s.prefix(""))
	var failure error
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for i := 0; i < 60 && failure == nil; i++ {
			txn := store.Txn{Puts: s.puts(strconv.Itoa(i), "a", "b")}
			if i%3 == 1 {
				txn = store.Txn{Deletes: []store.Range{s.key("a")}}
			}
			_, failure = s.st.Commit(s.ctx, txn)
		}
		if failure == nil {
			_, failure = s.st.Commit(s.ctx, store.Txn{Puts: s.puts("", "end")})
		}
	})
	held := map[string]store.KeyValue{}
	for before := w.last; held[s.root+"end"].Created == 0; before = w.last {
		b := w.next()
		for _, ev := range b.Events {
			earliest := b.Revision
			if s.limits.MergesCommits && !ev.Deleted {
				earliest = before + 1
			}
			s.between("event", ev.Modified, earliest, b.Revision)
			if ev.Deleted {
				delete(held, ev.Key)
				continue
			} else if ev.Created != held[ev.Key].Created {
				s.between("creation", ev.Created, earliest, ev.Modified)
			}
			held[ev.Key] = ev.KeyValue
		}
		var got []store.KeyValue
		for page, err := range s.observer().Read(s.ctx, store.ReadRequest{Ranges: []store.Range{s.prefix("")}, Revision: b.Revision}) {
			s.ok("Read at a batch's revision", err)
			got = append(got, page.KVs...)
		}
		s.same("read at a batch's revision", got, byKey(slices.Collect(maps.Values(held)))...)
	}
	wg.Wait()
	s.ok("Commit", failure)
}

// An offer to verify changes nothing about the events, whether or not it is taken up.
func watchVerifies(s *suite) {
	r0 := s.put("t1/a", "0")
	w := s.watchWith(store.WatchRequest{Prefix: s.prefix("t1/").Key, Verifies: true})
	r1 := s.put("t1/a", "1")
	r2 := s.delete(s.key("t1/a")).Revision
	r3 := s.put("t2/a", "")
	w.expect(r1, s.kv("t1/a", "1", r0, r1))
	w.expect(r2, s.gone("t1/a", r2))
	w.Want(r3)
	w.quietUntil(r3)
}

// A store names the same cluster to every watcher, or none to any.
func watchCluster(s *suite) {
	first := s.watch(s.prefix("t1/"))
	s.put("t1/a", "")
	second := s.watchWith(store.WatchRequest{Prefix: s.prefix("t2/").Key, Verifies: true})
	equal(s, "cluster of a second watch", second.cluster, first.cluster)
}

func watchWholeRevisions(s *suite) {
	s.put("t1", "0") // first, for a store whose keys are paths
	r0 := s.put("t1/old", "0")
	w := s.watch(s.prefix("t1/"))
	r1 := s.commit(store.Txn{Puts: s.puts("1", "t1/b", "t1/old", "t1", "t10", "t1/a")}).Revision
	w.expect(r1, s.kv("t1/a", "1", r1, r1), s.kv("t1/b", "1", r1, r1), s.kv("t1/old", "1", r0, r1))
	s.put("t10", "2")
	r2 := s.commit(store.Txn{
		Deletes: []store.Range{s.key("t1/a"), s.prefix("t1/a"), s.key("t1/none")},
		Puts:    s.puts("1", "t1/b"),
	}).Revision
	r3 := s.put("t1/a", "")
	r4 := s.delete(s.prefix("")).Revision
	w.expect(r2, s.gone("t1/a", r2), s.kv("t1/b", "1", r1, r2))
	w.expect(r3, s.kv("t1/a", "", r3, r3))
	w.expect(r4, s.gone("t1/a", r4), s.gone("t1/b", r4), s.gone("t1/old", r4))

	big := s.fill(manyKeys, 1)
	w = s.watch(s.prefix(""))
	rev := s.delete(s.prefix("")).Revision
	for i, kv := range big {
		big[i] = store.KeyValue{Key: kv.Key, Modified: rev}
	}
	w.expect(rev, big...)
}

func watchEmptyPrefix(s *suite) {
	w := s.watch(store.Range{})
	rev := s.put("a", "1")
	b := w.next()
	for b.Revision < rev {
		b = w.next()
	}
	if s.limits.MergesCommits {
		b.Revision = rev // it may be any later one
	}
	s.batchIs(b, rev, s.kv("a", "1", rev, rev))
}

// Whatever revision a watcher starts at, its events continue a read at it.
func watchStartsAmidWrites(s *suite) {
	const writes = 40
	created := s.put("a", "0")
	revs := []store.Revision{created}
	var failure error
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		for i := 1; i <= writes && failure == nil; i++ {
			var res store.Result
			res, failure = s.st.Commit(s.ctx, store.Txn{Puts: s.puts(strconv.Itoa(i), "a")})
			revs = append(revs, res.Revision)
		}
	})
	feeds := []*feed{s.watch(s.prefix("")), s.watch(s.prefix("")), s.watch(s.prefix(""))}
	wg.Wait()
	s.ok("Commit", failure)
	for _, w := range feeds {
		start := w.last
		for i, rev := range revs {
			if rev > start {
				w.expect(rev, s.kv("a", strconv.Itoa(i), created, rev))
			}
		}
	}
}

func watchUnread(s *suite) {
	unread, read := s.watch(s.prefix("")), s.watch(s.prefix(""))
	var revs []store.Revision
	for i := range 150 {
		revs = append(revs, s.put("a", strconv.Itoa(i)))
	}
	for _, w := range []*feed{read, unread} {
		for i, rev := range revs {
			w.expect(rev, s.kv("a", strconv.Itoa(i), revs[0], rev))
		}
	}
}

func watchWant(s *suite) {
	w := s.watch(s.prefix("quiet/"))
	for range 3 {
		rev := s.put("other", "v")
		w.Want(rev)
		w.quietUntil(rev)
	}
	// What has been reached already is not yielded again.
	w.Want(w.last)
	w.Want(0)
	marker := s.put("quiet/marker", "")
	w.expect(marker, s.kv("quiet/marker", "", marker, marker))
}

func watchWantAhead(s *suite) {
	w := s.watch(s.prefix("quiet/"))
	w.Want(math.MaxInt64)
	rev := s.put("other", "v")
	w.Want(rev)
	w.Want(math.MaxInt64 - 1)
	w.quietUntil(rev)

	// Both are asked for before the store has them, and neither is forgotten.
	low, high := rev+2, rev+5
	w.Want(low)
	w.Want(high)
	for _, want := range []store.Revision{low, high} {
		for rev < want {
			rev = s.put("other", "v")
		}
		w.quietUntil(want)
	}
	s.between("progress mark", w.last, high, s.revision())
}

func watchMarksFollowEvents(s *suite) {
	w := s.watch(s.prefix("in/"))
	for i := range 20 {
		name := "in/" + strconv.Itoa(i)
		rev, later := s.put(name, "v"), s.put("out", "v")
		w.Want(later)
		w.expect(rev, s.kv(name, "v", rev, rev))
		w.quietUntil(later)
	}
}

func watchCompactionBehind(s *suite) {
	w := s.watch(s.prefix("quiet/"))
	s.put("other", "1")
	rev := s.put("other", "2")
	w.Want(rev)
	w.quietUntil(rev)
	s.compact(rev)
	marker := s.put("quiet/marker", "")
	w.expect(marker, s.kv("quiet/marker", "", marker, marker))
}

// The watcher may have fetched the events before the compaction. Otherwise it
// must end: it may not skip one, not even a delete at the compaction's revision.
func watchCompactionAhead(s *suite) {
	w := s.watch(s.prefix(""))
	r1, r2, r3 := s.put("a", "1"), s.put("a", "2"), s.delete(s.key("a")).Revision
	s.compact(r3)
	r4 := s.put("b", "1")
	for _, want := range []store.KeyValue{s.kv("a", "1", r1, r1), s.kv("a", "2", r1, r2), s.gone("a", r3), s.kv("b", "1", r4, r4)} {
		if want.Modified <= w.last { // it is merged into the last batch
			w.expect(want.Modified, want)
			continue
		}
		w.settle()
		b, err := w.reach(want.Modified)
		if err != nil {
			s.fails("Next", err, store.ErrCompacted)
			_, err = w.tryNext()
			s.fails("Next after its error", err, store.ErrCompacted)
			return
		}
		w.check(b, want.Modified, want)
	}
}

func watchClose(s *suite) {
	blocked, backlog, other := s.watch(s.prefix("quiet/")), s.watch(s.prefix("")), s.watch(s.prefix(""))
	ended := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			_, err = blocked.Next()
		}
		ended <- err
	}()
	rev := s.put("a", "1")
	other.expect(rev, s.kv("a", "1", rev, rev))

	var wg sync.WaitGroup
	for _, w := range []*feed{blocked, blocked, backlog} {
		wg.Go(w.Close)
		wg.Go(func() { w.Want(math.MaxInt64) })
	}
	wg.Wait()
	select {
	case err := <-ended:
		s.fails("Next during Close", err, store.ErrClosed)
	case <-s.ctx.Done():
		s.Fatal("Close did not unblock Next")
	}
	for _, w := range []*feed{blocked, backlog, backlog} {
		w.Want(rev)
		_, err := w.tryNext()
		s.fails("Next after Close", err, store.ErrClosed)
	}
	rev = s.put("b", "1")
	other.expect(rev, s.kv("b", "1", rev, rev))
}
