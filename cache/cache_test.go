package cache_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func TestBadInputIsNamedAndWritesNothing(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		before, huge := b.Revision(), strings.Repeat("x", 2<<20)
		for _, tc := range []struct {
			err  error
			want string
		}{
			{errOf(cache.Open(ctx, nil, "/b/")), "store is nil"},
			{errOf(cache.Open(ctx, (*memory.Store)(nil), "/b/")), "store is nil"},
			{errOf(cache.Open(ctx, b.Store, "/b")), `end in "/"`},
			{errOf(cache.Open(ctx, b.Store, "", cache.WithMaxBytes(-1))), "WithMaxBytes(-1)"},
			{errOf(cache.Open(ctx, b.Store, "", cache.WithMaxStaleness(-time.Second))), "WithMaxStaleness(-1s)"},
			{errOf(cache.NewMap(c, "t", cache.String())), `end in "/"`},
			{errOf(cache.NewMap[string](c, "t/", nil)), "codec is nil"},
			{errOf(cache.NewMap(nil, "t/", cache.String())), "cache is nil"},
			{errOf(cache.NewMap(c, "t/", cache.String(), cache.WithKeyFilter(nil))), "filter is nil"},
			{errOf(m.Get(ctx, "")), "key is empty"},
			{errOf(m.Peek("")), "key is empty"},
			{errOf(m.GetMany(ctx, "a", "")), "key is empty"},
			{errOf(m.Get(ctx, huge)), "too large"},
			{errOf(m.Put(ctx, "", "v")), "key is empty"},
			{errOf(m.Delete(ctx, "")), "key is empty"},
			{errOf(m.Put(ctx, "k", huge)), "too large"},
			{errOf(m.Update(ctx, "k", nil)), "function is nil"},
			{errOf(m.Upsert(ctx, "k", nil)), "function is nil"},
			{errOf(m.Put(ctx, "k", "v", nil)), "option is nil"},
			{errOf(m.Put(ctx, "k", "v", cache.Guard{})), "zero Guard"},
			{errOf(m.Put(ctx, "k", "v", cache.IfAlive[string](nil))), "nil or zero entry"},
			{errOf(m.Put(ctx, "k", "v", m.IfCreatedAt("k", 0))), "not positive"},
			{c.WaitFor(ctx, -1), "negative"},
		} {
			require.ErrorContains(t, tc.err, tc.want)
			require.NotErrorIs(t, tc.err, cache.ErrUnknownOutcome)
		}
		require.ErrorIs(t, errOf(m.Put(ctx, "k", huge)), cache.ErrTooLarge)
		require.Equal(t, before, b.Revision())
	})
}

func TestOpenContextBoundsOnlyTheOpening(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, cancel := context.WithCancel(t.Context())
		c := must(cache.Open(ctx, b.Store, ""))
		defer c.Close()
		cancel()
		require.NoError(t, c.WaitFor(t.Context(), b.Put("k", "v")))
		require.Equal(t, "v", must(newMap(t, c, "", cache.String()).Refresh(t.Context(), "k")).Value())
		require.ErrorIs(t, errOf(cache.Open(ctx, b.Store, "")), context.Canceled)
	})
}

func TestCallsAfterCloseFail(t *testing.T) {
	for _, what := range []string{"map", "cache"} {
		t.Run(what, func(t *testing.T) {
			b, ctx := testbed.Memory(t), t.Context()
			c, m := stringMap(t, b)
			rev := must(m.Put(ctx, "k", "v")).Modified()
			var errs []error
			if what == "cache" {
				require.NoError(t, errors.Join(c.Close(), c.Close()))
				errs = []error{c.Sync(ctx), c.WaitFor(ctx, rev), errOf(cache.NewMap(c, "", cache.String()))}
			} else {
				require.NoError(t, errors.Join(m.Close(), m.Close()))
			}
			m.Invalidate("k")
			for i, err := range append(errs,
				errOf(m.Get(ctx, "k")), errOf(m.Peek("k")), errOf(m.Refresh(ctx, "k")), errOf(m.GetMany(ctx, "k")),
				errOf(m.Put(ctx, "k", "w")), errOf(m.Create(ctx, "n", "w")), errOf(m.Delete(ctx, "k")),
				errOf(m.Update(ctx, "k", func(string) (string, error) { return "w", nil })),
			) {
				require.ErrorIs(t, err, cache.ErrClosed, "call %d", i)
			}
			require.Equal(t, rev, b.Revision())
			require.Zero(t, c.Stats().Bytes)
		})
	}
}

func TestCloseEndsCallsInFlight(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		load := b.Store.Hold(storetest.BeforeRead, testbed.IsLoad)
		reply := b.Store.Hold(storetest.AfterCommit, nil)
		get := testbed.Go(func() (*cache.Entry[string], error) { return m.Get(ctx, "a") })
		put := testbed.Go(func() (*cache.Entry[string], error) { return m.Put(ctx, "b", "v") })
		wait := testbed.Go(func() (bool, error) { return true, c.WaitFor(ctx, c.Revision()+1000) })
		<-load.Reached()
		<-reply.Reached()
		require.NoError(t, c.Close())
		require.ErrorIs(t, errOf(get()), cache.ErrClosed)
		require.ErrorIs(t, errOf(wait()), cache.ErrClosed)
		require.ErrorIs(t, errOf(put()), cache.ErrUnknownOutcome)
		require.NotErrorIs(t, errOf(put()), cache.ErrClosed)
	})
}

func TestP5_StaleExactlyAtTheBound(t *testing.T) {
	for name, fault := range map[string]func(*testbed.Bed) (heal func()){
		"link cut": func(b *testbed.Bed) func() { b.Cut(); return b.Heal },
		"watch stuck, reads work": func(b *testbed.Bed) func() {
			gate := b.Store.Hold(storetest.BeforeBatch, nil)
			return gate.Release
		},
		"reads fail, watch works": func(b *testbed.Bed) func() {
			return b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
				return map[storetest.Point]error{storetest.BeforeRead: store.ErrUnavailable}[call.Point]
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, ctx := testbed.Memory(t), t.Context()
				c, m := stringMap(t, b)
				must(m.Put(ctx, "k", "1"))
				heal := fault(b)
				b.Put("/b/other", "1")
				time.Sleep(10*time.Second - time.Nanosecond)
				require.NoError(t, errOf(m.Get(ctx, "k")))
				time.Sleep(time.Nanosecond)
				synctest.Wait()
				require.ErrorIs(t, errOf(m.Get(ctx, "k")), cache.ErrStale)
				require.ErrorIs(t, errOf(m.Get(ctx, "uncached")), cache.ErrStale)
				require.ErrorIs(t, errOf(m.GetMany(ctx, "k")), cache.ErrStale)
				require.True(t, c.Stats().Stale)
				require.Equal(t, "1", must(m.Peek("k")).Value())

				b.Put("/b/k", "2")
				heal()
				time.Sleep(3 * time.Second)
				require.Equal(t, "2", must(m.Get(ctx, "k")).Value(), "it recovers unaided")
			})
		})
	}
}

func TestP5_AConfirmationCountsFromWhenItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, b.Store)
		time.Sleep(time.Second)
		b.Store.Delay(storetest.AfterRead, time.Second)
		began := time.Now()
		require.NoError(t, c.Sync(t.Context()))
		require.Equal(t, began, c.Stats().Confirmed)
	})
}

func TestP4_SyncSharesReadsButNotOneAlreadyBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		c := open(t, b.Store)
		syncThenRevision := func() (store.Revision, error) {
			err := c.Sync(ctx)
			return c.Revision(), err
		}
		gate := b.Store.Hold(storetest.AfterRead, nil)
		early := testbed.Go(syncThenRevision)
		synctest.Wait()
		rev := b.Put("/elsewhere", "v")
		var late []func() (store.Revision, error)
		for range 100 {
			late = append(late, testbed.Go(syncThenRevision))
		}
		synctest.Wait()
		gate.Release()
		must(early())
		for _, got := range late {
			require.Equal(t, rev, must(got()))
		}
		require.Equal(t, 2, b.Store.Count(storetest.BeforeRead))
	})
}

func TestP4_WaitForARevisionInTheFutureAndElsewhere(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c := open(t, b.Store, cache.WithMaxStaleness(time.Hour))
		want := b.Revision() + 2
		got := testbed.Go(func() (store.Revision, error) {
			err := c.WaitFor(t.Context(), want)
			return c.Revision(), err
		})
		b.Put("/elsewhere", "1")
		b.Put("/elsewhere", "2")
		require.Equal(t, want, must(got()))
	})
}

func TestP5_NeitherASlowOpeningNorOneHungConfirmationMakesItStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Put("/b/k", "v")
		b.Store.Delay(storetest.BeforeWatch, 2*time.Second)
		_, m := stringMap(t, b, cache.WithMaxStaleness(time.Second))
		must(m.Get(t.Context(), "k"))
		hung := b.Store.Hold(storetest.BeforeRead, nil)
		for range 200 {
			time.Sleep(100 * time.Millisecond)
			require.NoError(t, errOf(m.Get(t.Context(), "k")))
		}
		<-hung.Reached()
	})
}

func TestP6_GetWaitsForTheReloadOnceARestoreIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		b.Put("/b/k", "kept")
		restore := b.Backup()
		c, m := stringMap(t, b)
		must(m.Put(ctx, "k", "lost"))
		reload := b.Store.Hold(storetest.BeforeWatch, nil)
		restore()
		<-reload.Reached()
		require.EqualValues(t, 1, c.Stats().Restores)
		got := testbed.Go(func() (*cache.Entry[string], error) { return m.Get(ctx, "k") })
		synctest.Wait()
		require.Equal(t, "lost", must(m.Peek("k")).Value())
		reload.Release()
		require.Equal(t, "kept", must(got()).Value())
	})
}
