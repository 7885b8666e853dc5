package cache_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

func TestSessionKeysGoWithTheSessionOrTheCache(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		first, second := must(c.NewSession(ctx, time.Minute)), must(c.NewSession(ctx, time.Minute))
		require.Equal(t, first.ID(), must(m.Create(ctx, "a", "", cache.WithSession(first))).Session())
		must(c.Txn(ctx, func(tx *cache.Tx) error { return m.In(tx).Put("b", "") }, cache.WithSession(first)))
		require.Equal(t, first.ID(), must(m.Get(ctx, "b")).Session())
		must(m.Update(ctx, "b", func(v string) (string, error) { return v, nil }, cache.WithSession(second)))

		require.NoError(t, first.Close())
		require.NoError(t, first.Close())
		require.ErrorIs(t, errOf(m.Peek("a")), cache.ErrNotFound)
		require.ErrorIs(t, errOf(m.Put(ctx, "c", "", cache.WithSession(first))), cache.ErrClosed)
		require.Equal(t, second.ID(), must(m.Get(ctx, "b")).Session())

		require.ErrorContains(t, errOf(c.NewSession(ctx, 0)), "must be positive")
		require.ErrorContains(t, errOf(m.Put(ctx, "c", "", cache.WithSession(nil))), "session is nil")
		_, foreign := stringMap(t, b)
		require.ErrorContains(t, errOf(foreign.Put(ctx, "c", "", cache.WithSession(second))), "another cache")
		require.NoError(t, c.Close())
		require.Empty(t, b.Dump("/b/"))
		require.ErrorIs(t, context.Cause(second.Context()), cache.ErrClosed)
		require.NoError(t, second.Close())
		require.ErrorIs(t, errOf(c.NewSession(ctx, time.Minute)), cache.ErrClosed)
	})
}

func TestTheOwnerLearnsOfALostSessionFirst(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		s := must(c.NewSession(ctx, 2*time.Second))
		must(m.Create(ctx, "owner", "", cache.WithSession(s)))
		next := pull(t, newMirror(t, open(t, b.Link().Store), "").Watch(ctx))
		next(2)
		b.Cut()
		require.Equal(t, cache.Deleted, next(1)[0].Kind)
		require.ErrorIs(t, context.Cause(s.Context()), cache.ErrSessionLost)
	})
}

func TestASessionRidesOutFailuresAndCountsFromTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		c, m := stringMap(t, b)
		b.Store.Delay(storetest.BeforeLease, time.Second)
		s := must(c.NewSession(ctx, 30*time.Second))
		must(m.Create(ctx, "k", "", cache.WithSession(s)))
		time.Sleep(10 * time.Second) // the first renewal was sent at 10 s
		synctest.Wait()
		b.Cut()
		time.Sleep(26*time.Second - time.Nanosecond)
		require.NoError(t, s.Err())
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		require.Error(t, s.Context().Err())
		require.Len(t, b.Dump("/b/"), 1)
		b.Heal()

		s = must(c.NewSession(ctx, 30*time.Second))
		b.Store.Drop(storetest.BeforeLease, nil)
		b.Store.Hold(storetest.BeforeLease, nil)
		time.Sleep(time.Hour)
		require.NoError(t, s.Err())
	})
}

func TestASessionEndsWhenRevokedOrRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		c, m := stringMap(t, b)
		writing, idle, restored := must(c.NewSession(ctx, time.Minute)), must(c.NewSession(ctx, time.Minute)), must(c.NewSession(ctx, time.Minute))
		for _, s := range []*cache.Session{writing, idle} {
			must(b.Direct.Lease(ctx, store.LeaseRequest{Op: store.Revoke, ID: s.ID()}))
		}
		require.ErrorIs(t, errOf(m.Put(ctx, "k", "", cache.WithSession(writing))), cache.ErrSessionLost)
		require.ErrorIs(t, writing.Err(), cache.ErrSessionLost)
		time.Sleep(21 * time.Second)
		require.ErrorIs(t, idle.Err(), cache.ErrSessionLost)

		restore := b.Backup()
		must(m.Put(ctx, "k", "", cache.WithSession(restored)))
		restore()
		synctest.Wait()
		require.ErrorIs(t, restored.Err(), cache.ErrRestored)
	})
}

func TestClosingTheCacheEndsANewSessionThatWaitsForTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, b.Store)
		granting := b.Store.Hold(storetest.BeforeLease, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		session := testbed.Go(func() (*cache.Session, error) { return c.NewSession(ctx, time.Minute) })
		<-granting.Reached()
		require.NoError(t, c.Close())
		require.ErrorIs(t, errOf(session()), cache.ErrClosed)
		require.NoError(t, ctx.Err())
	})
}
