package recipes_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/cmdlog"
	"github.com/metacache/metacache/recipes/election"
	"github.com/metacache/metacache/recipes/ownership"
	"github.com/metacache/metacache/recipes/reconcile"
	"github.com/metacache/metacache/recipes/writer"
)

// In each of these tests a process stops, the store moves on, and the process starts
// again offline, from a checkpoint that would have it do the wrong thing.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

// A process has a checkpoint directory, and reaches the store through b.Store.
type process struct {
	t   *testing.T
	b   *testbed.Bed
	dir string
}

// each runs fn on servers, where an outage lasts a moment, and on the memory store, where
// it lasts longer than any timeout or back-off.
func each(t *testing.T, fn func(t *testing.T, p process, outage time.Duration)) {
	t.Run("memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { fn(t, process{t, testbed.Memory(t), t.TempDir()}, time.Minute) })
	})
	t.Run("etcd", func(t *testing.T) { fn(t, process{t, testbed.Etcd(t), t.TempDir()}, 100*time.Millisecond) })
	t.Run("postgres", func(t *testing.T) { fn(t, process{t, testbed.Postgres(t), t.TempDir()}, 100*time.Millisecond) })
}

func (p process) start(opts ...cache.Option) *cache.Cache {
	c := must(cache.Open(p.t.Context(), p.b.Store, "/b/", append(opts, cache.WithCheckpoint(p.dir))...))
	p.t.Cleanup(func() { c.Close() })
	return c
}

func (p process) startOffline() *cache.Cache {
	p.b.Store.Cut()
	c := p.start(cache.WithOfflineStart(0))
	require.True(p.t, c.Stats().Offline)
	return c
}

func (p process) reconnect(c *cache.Cache) {
	p.b.Store.Heal()
	require.NoError(p.t, c.Sync(p.t.Context()))
}

// other returns another process's cache.
func (p process) other() *cache.Cache {
	c := must(cache.Open(p.t.Context(), p.b.Direct, "/b/"))
	p.t.Cleanup(func() { c.Close() })
	return c
}

func during(t *testing.T, outage time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), outage)
	t.Cleanup(cancel)
	return ctx
}

func TestOfflineNobodyIsElected(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, p process, outage time.Duration) {
		ctx, c, hour := t.Context(), p.start(), election.WithTTL(time.Hour)
		rivals := must(election.Open(ctx, p.other(), "leader/", hour))
		first := must(rivals.Campaign(ctx, "first"))
		require.NoError(t, must(election.Open(ctx, c, "leader/")).Close())
		require.NoError(t, must(election.Open(ctx, c, "lock/")).Close())
		require.NoError(t, c.Close())
		require.NoError(t, first.Resign())
		must(rivals.Campaign(ctx, "second"))
		holder := must(election.Lock(ctx, p.other(), "lock/", hour))

		c = p.startOffline()
		e, lock := must(election.Open(ctx, c, "leader/")), must(election.Open(ctx, c, "lock/"))
		require.Equal(t, "first", must(e.PeekLeader()).Name)
		require.ErrorIs(t, errOf(e.Leader()), cache.ErrStale)
		require.ErrorIs(t, errOf(lock.PeekLeader()), election.ErrNoLeader)
		require.Error(t, errOf(lock.Campaign(during(t, outage), "me")))

		p.reconnect(c)
		require.Equal(t, "second", must(e.Leader()).Name)
		require.ErrorIs(t, errOf(lock.Campaign(during(t, outage), "me")), context.DeadlineExceeded)
		require.NoError(t, holder.Resign())
		require.NoError(t, must(lock.Campaign(ctx, "me")).Resign())
	})
}

func TestOfflineNothingIsClaimed(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, p process, outage time.Duration) {
		ctx, c := t.Context(), p.start()
		open := func(c *cache.Cache) *ownership.Registry[string] {
			return must(ownership.Open(ctx, c, "owners/", cache.String(), ownership.WithTTL(time.Hour)))
		}
		r, rival := open(c), open(p.other())
		freed := must(rival.TryAcquire(ctx, "freed", "rival"))
		must(r.TryAcquire(ctx, "taken", "me"))
		require.NoError(t, r.Close())
		require.NoError(t, c.Close())
		require.NoError(t, freed.Release(ctx))
		taken := must(rival.TryAcquire(ctx, "taken", "rival"))

		c = p.startOffline()
		r = open(c)
		require.Equal(t, "rival", must(r.Owners().Peek("freed")).Value())
		waiting := testbed.Go(func() (*ownership.Claim[string], error) { return r.Acquire(ctx, "freed", "me") })
		for _, key := range []string{"freed", "taken"} {
			err := errOf(r.TryAcquire(during(t, outage), key, "me"))
			require.Error(t, err)
			require.NotErrorIs(t, err, ownership.ErrOwned)
		}

		p.reconnect(c)
		require.Greater(t, must(waiting()).Token(), taken.Token())
		require.ErrorIs(t, errOf(r.TryAcquire(ctx, "taken", "me")), ownership.ErrOwned)
	})
}

func TestOfflineNoEffectIsExecuted(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, p process, outage time.Duration) {
		ctx, c := t.Context(), p.start()
		open := func(c *cache.Cache) (*cmdlog.Log[string, string, string], cache.Guard) {
			l := must(cmdlog.Open(ctx, c, "commands/", cmdlog.Machine[string, string, string]{
				Apply: func(s string, _ cmdlog.ID, cmd string) (string, []string, error) {
					return s + cmd, []string{"t/" + cmd}, nil
				},
				State: cache.String(), Command: cache.String(), Effect: cache.String(),
				Namespace: "t/", Resource: func(effect string) string { return effect },
			}))
			t.Cleanup(func() { l.Close() })
			return l, must(cache.NewMap(c, "", cache.String())).IfAbsent("deposed")
		}
		// execute performs effects until it comes to "t/b", which it leaves pending.
		execute := func(l *cmdlog.Log[string, string, string], guard cache.Guard) (performed []string, _ error) {
			ctx, stop := context.WithCancel(ctx)
			defer stop()
			err := l.Execute(ctx, guard, func(ctx context.Context, _, effect string) error {
				if performed = append(performed, effect); effect == "t/b" {
					stop()
				}
				return ctx.Err()
			})
			return performed, err
		}
		l, _ := open(c)
		must(l.Append(ctx, "a"))
		require.NoError(t, l.Close())
		require.NoError(t, c.Close())
		l, guard := open(p.other())
		must(l.Append(ctx, "b"))
		performed, _ := execute(l, guard)
		require.Equal(t, []string{"t/a", "t/b"}, performed)

		c = p.startOffline()
		l, guard = open(c)
		state, err := l.State()
		require.ErrorIs(t, err, cache.ErrStale)
		require.Equal(t, "a", state)
		executing := testbed.Go(func() ([]string, error) { return execute(l, guard) })
		require.Error(t, errOf(l.Append(during(t, outage), "c")))

		p.reconnect(c)
		performed, err = executing()
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, []string{"t/b"}, performed)
		require.Equal(t, "ab", must(l.State()))
	})
}

func TestOfflineNoResourceIsRemoved(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, p process, outage time.Duration) {
		ctx, c, dirs := t.Context(), p.start(), must(reconcile.OpenDirs(t.TempDir()))
		passed := make(chan struct{}, 1)
		open := func(c *cache.Cache) *reconcile.Reconciler {
			return must(reconcile.New(c, must(cache.NewMirror(ctx, c, "parts/", cache.String())), dirs, reconcile.Config{
				Prefix: "reconcile/", Server: "s1", OnPass: func(_ reconcile.Report, err error) {
					if err == nil && len(passed) == 0 {
						passed <- struct{}{}
					}
				},
			}))
		}
		dropped := dirs.Path("dropped", p.b.Put("/b/parts/dropped", ""))
		must(open(c).Reconcile(ctx))
		require.NoError(t, c.Close())
		// The disk gets ahead of the checkpoint, as it may before a crash.
		newer := dirs.Path("newer", p.b.Put("/b/parts/newer", ""))
		must(open(p.other()).Reconcile(ctx))
		p.b.Delete("/b/parts/dropped")

		c = p.startOffline()
		r := open(c)
		report, err := r.Reconcile(during(t, outage))
		require.Error(t, err)
		require.Zero(t, report)
		require.Error(t, r.Accept(during(t, outage)))
		running := testbed.Go(func() (struct{}, error) { return struct{}{}, r.Run(ctx) })
		<-during(t, outage).Done()
		require.DirExists(t, newer)
		require.DirExists(t, dropped)

		p.reconnect(c)
		<-passed
		require.DirExists(t, newer)
		require.NoDirExists(t, dropped)
		require.NoError(t, c.Close())
		require.ErrorIs(t, errOf(running()), cache.ErrClosed)
	})
}

func TestOfflineNoBatchIsJudgedAndNoWriterExpires(t *testing.T) {
	t.Parallel()
	each(t, func(t *testing.T, p process, outage time.Duration) {
		ctx, c := t.Context(), p.start()
		batch := must(must(writer.New(c, "writers/")).Register(ctx, "w"))
		require.NoError(t, c.Close())
		must(must(writer.New(p.other(), "writers/")).Apply(ctx, batch, nil))

		c = p.startOffline()
		writers := must(writer.New(c, "writers/"))
		err := errOf(writers.Apply(during(t, outage), batch, nil))
		require.Error(t, err)
		require.NotErrorIs(t, err, writer.ErrExpired)
		expired, err := writers.Expire(during(t, outage), time.Nanosecond)
		require.Error(t, err)
		require.Zero(t, expired)

		p.reconnect(c)
		require.ErrorIs(t, errOf(writers.Apply(ctx, batch, nil)), writer.ErrDuplicate)
		batch.Sequence++
		must(writers.Apply(ctx, batch, nil))
	})
}
