package cache_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/contract"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func TestX6_AWriteUnderAHeldKeyCostsOneCommitAndNoRead(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		s := must(c.NewSession(ctx, time.Minute))
		held := cache.IfHeld(must(m.Create(ctx, "claim", "", cache.WithSession(s))))
		loads, before := testbed.CountLoads(b.Store), b.Store.Count(storetest.BeforeCommit)
		for range 100 {
			require.Equal(t, s.ID(), must(m.Put(ctx, "claim", "beat", held)).Session())
		}
		require.Equal(t, 100, b.Store.Count(storetest.BeforeCommit)-before)
		require.Zero(t, loads())
	})
}

func TestX6_AHeartbeatDoesNotStarveAWriteUnderItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c, m := stringMap(t, b)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		s := must(c.NewSession(ctx, time.Minute))
		held := cache.IfHeld(must(m.Create(ctx, "claim", "", cache.WithSession(s))))
		b.Store.Delay(storetest.BeforeCommit, time.Millisecond)
		b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
			if call.Point == storetest.BeforeCommit { // a heartbeat overtakes every commit
				b.Commit(store.Txn{Puts: []store.Put{{Key: "/b/claim", Lease: s.ID()}}})
			}
			return nil
		})
		require.NoError(t, errOf(m.Put(ctx, "data", "v", held)))
		require.Zero(t, c.Stats().Conflicts)
	})
}

// A movedStore passes each call to whichever store it has at the time.
type movedStore struct{ atomic.Pointer[memory.Store] }

func (s *movedStore) Limits() store.Limits { return s.Load().Limits() }

func (s *movedStore) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return s.Load().Read(ctx, req)
}

func (s *movedStore) Commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	return s.Load().Commit(ctx, txn)
}

func (s *movedStore) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	return s.Load().Watch(ctx, req)
}

func (s *movedStore) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	return s.Load().Lease(ctx, req)
}

func TestX7_ASessionThatARestoreLostEndsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, first, second := t.Context(), memory.New(), memory.New()
		var st movedStore
		st.Store(first)
		c, backup := open(t, &st), first.Backup()
		must(newMap(t, c, "", cache.String()).Create(ctx, "lost", "", cache.WithSession(must(c.NewSession(ctx, time.Minute)))))

		second.Restore(backup)
		other := open(t, second)
		s := must(other.NewSession(ctx, time.Minute))
		st.Store(second)
		first.Restore(backup) // which ends the watch
		time.Sleep(time.Hour)
		require.EqualValues(t, 1, c.Stats().SessionsLost)
		require.NoError(t, s.Err())
	})
}

// A stuckStore gives every lease the ID of its first.
type stuckStore struct {
	store.Store
	first atomic.Int64
}

func (s *stuckStore) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	lease, err := s.Store.Lease(ctx, req)
	s.first.CompareAndSwap(0, int64(lease.ID))
	lease.ID = store.LeaseID(s.first.Load())
	return lease, err
}

func TestX7_AStoreThatGrantsAnIDTwiceIsNamed(t *testing.T) {
	c := open(t, &stuckStore{Store: memory.New()})
	s := must(c.NewSession(t.Context(), time.Minute))
	require.ErrorIs(t, errOf(c.NewSession(t.Context(), time.Minute)), contract.ErrBreach)
	require.NoError(t, s.Err())
}

func TestG10_EveryWriteWorksOnAMirrorOverItsLimit(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, c := t.Context(), open(t, b.Store)
		m := newMirror(t, c, "", cache.WithMirrorLimit(10))
		must(m.Put(ctx, "big", strings.Repeat("x", 10)))
		require.ErrorIs(t, errOf(m.Get(ctx, "big")), cache.ErrTooLarge)

		e := must(m.Create(ctx, "k", "a"))
		require.NoError(t, errOf(m.Update(ctx, "k", exclaim)))
		require.ErrorIs(t, errOf(m.Update(ctx, "none", exclaim)), cache.ErrNotFound)
		require.Equal(t, "1", must(m.Upsert(ctx, "n", addOne)).Value())
		require.Equal(t, e.Created(), must(m.Put(ctx, "k", "b", cache.IfAlive(e))).Created())
		for _, want := range []bool{true, false} {
			e, created, err := m.GetOrCreate(ctx, "once", "v")
			require.Equal(t, "v", must(e, err).Value())
			require.Equal(t, want, created)
		}
		edit := func(tx *cache.Tx, key string) error {
			in := m.In(tx)
			found, err := in.GetMany("k", "none")
			if err != nil {
				return err
			}
			return errors.Join(in.Create(key, found[0].Value()), in.Put("k", "c"), in.Upsert("n", addOne), in.Update("once", exclaim))
		}
		must(c.Txn(ctx, func(tx *cache.Tx) error { return errors.Join(edit(tx, "x"), m.In(tx).Delete("big")) }))
		require.NoError(t, cache.Bulk(ctx, c, []string{"y", "z"}, edit))
		must(m.Delete(ctx, "z"))

		var got []string
		for e, err := range m.Scan(ctx, "") {
			got = append(got, must(e, err).Key()+"="+e.Value())
		}
		require.Equal(t, []string{"k=c", "n=4", "once=v!!!", "x=b", "y=c"}, got)
		require.ErrorIs(t, errOf(m.Refresh(ctx, "k")), cache.ErrTooLarge)
	})
}

func TestG10_NoWriteRunsItsFunctionOnceItsContextHasEnded(t *testing.T) {
	b := testbed.Memory(t)
	c, m := stringMap(t, b)
	rev := must(m.Put(t.Context(), "k", "")).Modified()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	runs := 0
	for i, err := range []error{
		errOf(m.Create(ctx, "new", "")), errOf(m.Put(ctx, "k", "")), errOf(m.Delete(ctx, "k")),
		errOf(m.Update(ctx, "k", func(v string) (string, error) { runs++; return v, nil })),
		errOf(c.Txn(ctx, func(*cache.Tx) error { runs++; return nil })),
		cache.Bulk(ctx, c, []int{1}, func(*cache.Tx, int) error { runs++; return nil }),
		errOf(c.NewSession(ctx, time.Minute)),
	} {
		require.ErrorIs(t, err, context.Canceled, "call %d", i)
		require.NotErrorIs(t, err, cache.ErrUnknownOutcome, "call %d", i)
	}
	require.Zero(t, runs)
	require.Equal(t, rev, b.Revision())
}

func TestASessionOutlivesAKeyThatTheStoreHasNoRoomFor(t *testing.T) {
	b, ctx := testbed.Memory(t), t.Context()
	c, m := stringMap(t, b)
	s := must(c.NewSession(ctx, time.Hour))
	b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
		if call.Point == storetest.BeforeCommit && slices.ContainsFunc(call.Txn.Puts, func(p store.Put) bool { return p.Key == "/b/k0002" }) {
			return store.ErrTooLarge
		}
		return nil
	})
	require.ErrorIs(t, errOf(m.Create(ctx, "k0002", "", cache.WithSession(s))), cache.ErrTooLarge)
	keys := numberedKeys(4)
	items, committed := itemOutcomes(t, b, keys, cache.Bulk(ctx, c, keys, putEach(m), cache.WithSession(s)))
	require.Equal(t, 3, committed)
	require.ErrorIs(t, items[2], cache.ErrTooLarge)
	missChanges(t, b, c, func() { b.Put("/b/other", "") })
	require.NoError(t, s.Err(), "the refused key is not one that it has lost")
}

func TestPutReturnsItsOwnIncarnationWhateverFollowsIt(t *testing.T) {
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c := open(t, b.Store, cache.WithMaxBytes(1)) // which keeps nothing
		m := newMap(t, c, "", cache.String(), cache.WithGroupCommit())
		var follow func()
		var reads atomic.Int64 // of the key, since the commit returned
		b.Store.Intercept(func(ctx context.Context, call storetest.Call) error {
			if call.Point == storetest.BeforeRead && call.Read.Ranges[0].Key == "/b/k" {
				reads.Add(1)
			}
			if call.Point != storetest.AfterCommit {
				return nil
			}
			defer reads.Store(0)
			follow()
			return c.Sync(ctx)
		})
		rewrite := func() { b.Put("/b/k", "later") }
		recreate := func() { b.Delete("/b/k"); rewrite() }
		compacted := func(change func()) { missChanges(t, b, c, func() { change(); b.Compact(b.Revision()) }) }
		for i, tc := range []struct {
			follow func()
			reads  int
		}{
			{func() {}, 0},
			{rewrite, 0},
			{func() { b.Delete("/b/k") }, 1},
			{recreate, 1},
			{func() { compacted(rewrite) }, 2},
		} {
			b.Delete("/b/k")
			created := b.Put("/b/k", "")
			follow = tc.follow
			require.Equal(t, created, must(m.Put(t.Context(), "k", "")).Created(), i)
			require.EqualValues(t, tc.reads, reads.Load(), i)
		}

		follow = func() { compacted(recreate) }
		var committed *cache.CommittedError
		require.ErrorAs(t, errOf(m.Put(t.Context(), "k", "")), &committed, "nothing is left to tell it, so it does not guess")

		alone := newMap(t, c, "", cache.String())
		created := b.Dump("/b/")["/b/k"].Created
		require.Equal(t, created, must(alone.Put(t.Context(), "k", "")).Created(), "the commit itself has told it")
	})
}
