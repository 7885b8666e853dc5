package ownership_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/recipes/ownership"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

func TestMain(m *testing.M) { testmain.Run(m) }

type (
	registry = ownership.Registry[string]
	claim    = ownership.Claim[string]
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

func join(t *testing.T, st store.Store, opts ...ownership.Option) (*cache.Cache, *registry) {
	c := must(cache.Open(t.Context(), st, ""))
	t.Cleanup(func() { c.Close() })
	return c, must(ownership.Open(t.Context(), c, "o/", cache.String(), opts...))
}

// joinLogged is join with a log, which may be read once the cache is closed.
func joinLogged(t *testing.T, st store.Store) (*cache.Cache, *registry, *bytes.Buffer) {
	var log bytes.Buffer
	c := must(cache.Open(t.Context(), st, "", cache.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
	t.Cleanup(func() { c.Close() })
	return c, must(ownership.Open(t.Context(), c, "o/", cache.String())), &log
}

func inBubble(t *testing.T, fn func(t *testing.T, b *testbed.Bed)) {
	synctest.Test(t, func(t *testing.T) { fn(t, testbed.Memory(t)) })
}

// write makes a write under a claim's guard.
func write(t *testing.T, c *cache.Cache, cl *claim) error {
	data := must(cache.NewMap(c, "data/", cache.String()))
	defer data.Close()
	return errOf(data.Put(t.Context(), "k", "", cl.Guard()))
}

func TestAKeyHasOneOwnerAtATime(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, r := join(t, b.Store)
		_, rival := join(t, b.Direct)
		first := must(r.TryAcquire(ctx, "t/0", "broker-1"))
		require.Equal(t, "broker-1", string(b.Dump("o/")["o/t/0"].Value))
		for _, other := range []*registry{r, rival} {
			err := errOf(other.TryAcquire(ctx, "t/0", "broker-1"))
			require.ErrorIs(t, err, ownership.ErrOwned)
			require.Regexp(t, `"t/0".*"broker-1"`, err.Error())
		}
		require.NoError(t, first.Put(ctx, "draining"))
		require.NoError(t, write(t, c, first))
		owner := must(rival.Owners().Refresh(ctx, "t/0"))
		require.Equal(t, "draining", owner.Value())
		require.Equal(t, first.Token(), owner.Created())
		require.NotZero(t, owner.Session())
		require.NoError(t, first.Err())

		waiting := testbed.Go(func() (*claim, error) { return rival.Acquire(ctx, "t/0", "broker-2") })
		require.NoError(t, first.Release(ctx))
		second := must(waiting())
		require.Greater(t, second.Token(), first.Token())
		require.ErrorIs(t, write(t, c, first), ownership.ErrLost)
		require.ErrorIs(t, first.Put(ctx, "late"), ownership.ErrLost)
		require.NoError(t, first.Release(ctx))
		require.Equal(t, "broker-2", string(b.Dump("o/")["o/t/0"].Value))

		require.NoError(t, rival.Close())
		require.Empty(t, b.Dump("o/"))
		require.ErrorIs(t, second.Err(), cache.ErrClosed)
		require.NoError(t, second.Release(ctx))
		require.NoError(t, rival.Close())
		require.ErrorIs(t, errOf(rival.Acquire(ctx, "t/0", "")), cache.ErrClosed)
		must(r.TryAcquire(ctx, "t/0", "broker-1"))
	})
}

func TestBadInputIsRefusedByName(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, _ := join(t, b.Store)
		for cause, opt := range map[string]ownership.Option{
			"WithTTL": ownership.WithTTL(0), "path is empty": ownership.WithSessionFile(""),
			"nowhere": ownership.WithSessionFile(filepath.Join(t.TempDir(), "nowhere", "sessions")),
		} {
			require.ErrorContains(t, errOf(ownership.Open(ctx, c, "o/", cache.String(), opt)), cause)
		}
		require.ErrorContains(t, errOf(ownership.Open(ctx, c, "o", cache.String())), `end in "/"`)
		require.ErrorContains(t, errOf(ownership.Open[string](ctx, c, "o/", nil)), "codec")
		require.ErrorContains(t, errOf(ownership.Open(ctx, nil, "o/", cache.String())), "cache is nil")

		r := must(ownership.Open(ctx, c, "n/", cache.JSON[float64]()))
		require.ErrorContains(t, errOf(r.Acquire(ctx, "", 1)), "empty")
		require.ErrorContains(t, errOf(r.Acquire(ctx, "k", math.NaN())), "NaN")
		require.ErrorIs(t, errOf(r.Acquire(ctx, strings.Repeat("k", 2<<20), 1)), cache.ErrTooLarge)
		for _, value := range []string{"1", "not a number", ""} {
			b.Put("n/k", value)
			err := errOf(r.TryAcquire(ctx, "k", 1))
			require.ErrorIs(t, err, ownership.ErrOwned)
			require.ErrorContains(t, err, fmt.Sprintf("%q, which has no session", value))
		}
		require.NoError(t, r.Close())
		require.Len(t, b.Dump(""), 1)
	})
}

func TestAClaimEndsWhenAnOutsiderTakesItsKey(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, r, log := joinLogged(t, b.Store)
		bystander := must(r.TryAcquire(ctx, "other", ""))
		foreign := must(b.Direct.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: time.Hour})).ID
		rewrite := func(lease store.LeaseID) {
			b.Commit(store.Txn{Puts: []store.Put{{Key: "o/k", Value: []byte("me"), Lease: lease}}})
		}
		for i, take := range []func(){func() { b.Delete("o/k") }, func() { rewrite(0) }, func() { rewrite(foreign) }} {
			cl := must(r.TryAcquire(ctx, "k", "me"))
			rewrite(b.Dump("o/")["o/k"].Lease)
			require.NoError(t, write(t, c, cl))
			require.NoError(t, cl.Err())
			take()
			require.ErrorIs(t, write(t, c, cl), ownership.ErrLost)
			<-cl.Context().Done()
			require.ErrorIs(t, cl.Err(), cache.ErrSessionLost)
			if i > 0 {
				require.ErrorIs(t, cl.Release(ctx), ownership.ErrOwned)
				require.ErrorIs(t, errOf(r.TryAcquire(ctx, "k", "me")), ownership.ErrOwned)
				b.Delete("o/k")
				require.NoError(t, c.Sync(ctx))
			}
			require.NoError(t, cl.Release(ctx))
		}
		require.NoError(t, bystander.Err())
		require.NoError(t, c.Close())
		require.Equal(t, 3, strings.Count(log.String(), "\n"), log.String())
		require.Equal(t, 2, strings.Count(log.String(), "written without its session"))
	})
}

func TestManyClaimsTakeOneLeaseAndNoGoroutineEach(t *testing.T) {
	for how, lose := range map[string]func(*testbed.Bed, cache.SessionID){
		"revoked": func(b *testbed.Bed, id cache.SessionID) {
			must(b.Direct.Lease(context.Background(), store.LeaseRequest{Op: store.Revoke, ID: id}))
		},
		"cut off": func(b *testbed.Bed, _ cache.SessionID) { b.Store.Cut() },
	} {
		t.Run(how, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *testbed.Bed) {
				c, r, log := joinLogged(t, b.Store)
				var claims []*claim
				grow := func(to int) (goroutines int, bytesEach uint64) {
					var before, after runtime.MemStats
					runtime.ReadMemStats(&before)
					n := to - len(claims)
					for len(claims) < to {
						claims = append(claims, must(r.TryAcquire(t.Context(), fmt.Sprint(len(claims)), "me")))
					}
					synctest.Wait()
					runtime.ReadMemStats(&after)
					return runtime.NumGoroutine(), (after.TotalAlloc - before.TotalAlloc) / uint64(n)
				}
				const n = 1000
				few, cheap := grow(n / 10)
				many, dear := grow(n)
				t.Logf("%d claims: %d goroutines, %d bytes each; %d claims: %d, %d", n/10, few, cheap, n, many, dear)
				require.LessOrEqual(t, many, few)
				require.Less(t, dear, 2*cheap)
				require.Equal(t, 1, b.Store.Count(storetest.BeforeLease))
				require.Equal(t, n, b.Store.Count(storetest.BeforeCommit))

				lose(b, must(r.Owners().Peek("0")).Session())
				for _, cl := range claims {
					<-cl.Context().Done()
					require.ErrorIs(t, cl.Err(), cache.ErrSessionLost)
					require.ErrorIs(t, context.Cause(cl.Context()), ownership.ErrLost)
				}
				b.Store.Heal()
				require.Greater(t, must(r.TryAcquire(t.Context(), "0", "again")).Token(), claims[0].Token())
				require.NoError(t, c.Close())
				require.Equal(t, 1, strings.Count(log.String(), "claims are lost"))
				require.Contains(t, log.String(), fmt.Sprint("count=", n))
				require.Less(t, log.Len(), 2000)
			})
		})
	}
}

func TestWaitersGetAKeyInTurnAtAFixedCostEach(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		_, r := join(t, b.Store)
		held := must(r.TryAcquire(ctx, "k", "first"))
		short, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		err := errOf(r.Acquire(short, "k", ""))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, `owned by "first"`)

		var waiters []func() (*claim, error)
		for range 50 {
			waiters = append(waiters, testbed.Go(func() (*claim, error) { return r.Acquire(ctx, "k", "") }))
			synctest.Wait()
		}
		for _, next := range waiters[:49] {
			require.NoError(t, held.Release(ctx))
			held = must(next())
		}
		require.Less(t, b.Store.Count(storetest.BeforeCommit), 6*len(waiters))
		require.NoError(t, r.Close())
		require.ErrorIs(t, errOf(waiters[49]()), cache.ErrClosed)
	})
}

func TestASecondCallLeavesAKeyThatIsAboutToGetItsClaim(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		_, r := join(t, b.Store)
		try := func() (*claim, error) { return r.TryAcquire(t.Context(), "k", "") }
		reply := b.Store.Hold(storetest.AfterCommit, nil)
		first := testbed.Go(try)
		synctest.Wait()
		second := testbed.Go(try)
		synctest.Wait()
		reply.Release()
		require.ErrorIs(t, errOf(second()), ownership.ErrOwned)
		require.Equal(t, must(first()).Token(), b.Dump("o/")["o/k"].Created)
	})
}

func TestReleaseTakesTheClaimsOwnContext(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		_, r := join(t, b.Store)
		cl := must(r.TryAcquire(t.Context(), "k", ""))
		ctx, cancel := context.WithTimeout(cl.Context(), time.Minute)
		defer cancel()
		require.NoError(t, cl.Release(ctx))
		require.Empty(t, b.Dump("o/"))
	})
}
