package race_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

func TestW1_AnIdleStoreIsNeverStale(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, b *testbed.Bed, restart bool) {
		const bound = 5 * time.Second
		ctx := deadline(t)
		c, m := openMap(t, b.Store, cache.String(), cache.WithMaxStaleness(bound))
		must(m.Put(ctx, "k", "v"))
		if restart {
			require.NoError(t, c.Sync(ctx))
			b.Restart()
		}
		tick := time.NewTicker(bound / 100)
		defer tick.Stop()
		for end := time.Now().Add(3 * bound); time.Now().Before(end); <-tick.C {
			require.NoError(t, errOf(m.Get(ctx, "k")))
		}
		require.NoError(t, c.Sync(ctx))
		require.Zero(t, c.Stats().Reloads)
	}
	for name, restart := range map[string]bool{"from the start": false, "after a restart": true} {
		t.Run("memory/"+name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { run(t, testbed.Memory(t), restart) })
		})
		t.Run("etcd/"+name, func(t *testing.T) {
			t.Parallel()
			run(t, testbed.Etcd(t), restart)
		})
	}
}

func TestW2_DeleteAtCompaction(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := deadline(t)
		c, m := openMap(t, b.Store, cache.String())
		must(m.Put(ctx, "k", "v"))
		b.Cut()
		rev := b.Delete("/b/k")
		b.Compact(rev)
		b.Heal()
		require.NoError(t, c.WaitFor(ctx, rev))
		require.ErrorIs(t, errOf(m.Get(ctx, "k")), cache.ErrNotFound)
	})
}

func TestW5_ARestoreThatPassesTheOldRevision(t *testing.T) {
	t.Parallel()
	for name, backupFirst := range map[string]bool{"backup before the last event": true, "backup after it": false} {
		t.Run(name, func(t *testing.T) {
			testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
				ctx := deadline(t)
				c, m := openMap(t, b.Store, cache.String())
				must(m.Put(ctx, "kept", "v"))
				require.ErrorIs(t, errOf(m.Get(ctx, "new")), cache.ErrNotFound)
				var restore func()
				if backupFirst {
					restore = b.Backup()
				}
				last := must(m.Put(ctx, "last", "v"))
				if !backupFirst {
					restore = b.Backup()
				}
				for range 3 {
					b.Put("/elsewhere", "old history")
				}
				require.NoError(t, c.WaitFor(ctx, b.Revision()))
				old := c.Revision()

				b.Cut()
				restore()
				b.Put("/b/new", "v") // at a revision that the cache has passed
				for b.Revision() <= old {
					b.Put("/elsewhere", "new history")
				}
				b.Heal()
				require.NoError(t, c.Sync(ctx))

				require.Equal(t, "v", must(m.Get(ctx, "new")).Value())
				require.Equal(t, "v", must(m.Get(ctx, "kept")).Value())
				if backupFirst {
					require.ErrorIs(t, errOf(m.Get(ctx, "last")), cache.ErrNotFound)
				}
				require.EqualValues(t, 1, c.Stats().Restores)
				err := errOf(m.Put(ctx, "kept", "w", cache.IfAlive(last)))
				require.ErrorIs(t, err, cache.ErrConflict)
				require.ErrorIs(t, err, cache.ErrRestored)
			})
		})
	}
}

// The watch is held, so only the answer itself can give the restore away.
func TestW5_AnAnswerFromThePastProvesARestore(t *testing.T) {
	t.Parallel()
	calls := map[string]func(context.Context, *cache.Cache, *cache.Map[string]) error{
		"sync": func(ctx context.Context, c *cache.Cache, _ *cache.Map[string]) error { return c.Sync(ctx) },
		"load": func(ctx context.Context, _ *cache.Cache, m *cache.Map[string]) error {
			return errOf(m.Get(ctx, "kept"))
		},
		"put": func(ctx context.Context, _ *cache.Cache, m *cache.Map[string]) error {
			return errOf(m.Put(ctx, "k", "v"))
		},
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
				ctx := deadline(t)
				b.Put("/b/kept", "v")
				restore := b.Backup()
				c, m := openMap(t, b.Store, cache.String(), cache.WithMaxStaleness(time.Hour))
				must(m.Put(ctx, "lost", "v"))
				stuck := b.Store.Hold(storetest.BeforeBatch, nil)
				b.Put("/b/unseen", "v")
				<-stuck.Reached()
				restore()
				require.NoError(t, call(ctx, c, m))
				require.EqualValues(t, 1, c.Stats().Restores)
				require.ErrorIs(t, errOf(m.Get(ctx, "lost")), cache.ErrNotFound)
			})
		})
	}
}

func TestW8_AQuietPrefixSurvivesCompactionAndACut(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := deadline(t)
		c, m := openMap(t, b.Store, cache.String(), cache.WithMaxStaleness(4*time.Second))
		must(m.Put(ctx, "k", "1"))
		for range 20 {
			b.Put("/elsewhere", "churn")
		}
		// Nobody calls the cache: its own confirmations keep its place current.
		rev := b.Revision()
		require.Eventually(t, func() bool { return c.Revision() == rev }, time.Minute, time.Millisecond)
		b.Compact(rev)
		b.Cut()
		rev = b.Put("/b/k", "2")
		b.Heal()
		require.NoError(t, c.WaitFor(ctx, rev))
		require.Equal(t, "2", must(m.Peek("k")).Value())
		require.Zero(t, c.Stats().Reloads)
	})
}
