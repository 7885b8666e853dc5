package ownership_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/ownership"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// claimAll takes the keys "0" to n-1, several at a time.
func claimAll(t *testing.T, r *registry, n int) []*claim {
	claims := make([]*claim, n)
	var g errgroup.Group
	g.SetLimit(32)
	for i := range claims {
		g.Go(func() (err error) {
			claims[i], err = r.TryAcquire(t.Context(), strconv.Itoa(i), "me")
			return err
		})
	}
	require.NoError(t, g.Wait())
	return claims
}

func keysByLease(b *testbed.Bed) map[store.LeaseID]int {
	counts := map[store.LeaseID]int{}
	for _, kv := range b.Dump("o/") {
		counts[kv.Lease]++
	}
	return counts
}

// With auth on, what etcd does for a put grows with the keys on its lease.
func TestG12_NoLeaseGetsMoreThanAThousandKeys(t *testing.T) {
	n := testbed.Size(2000, 20_000)
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		_, r := join(t, b.Store, ownership.WithTTL(time.Hour))
		claimAll(t, r, n)
		require.Equal(t, slices.Repeat([]int{1000}, n/1000), slices.Collect(maps.Values(keysByLease(b))))
		require.NoError(t, r.Close())
		require.Empty(t, b.Dump("o/"))
	})
}

// smallLeases is a store that says that a lease has room for two keys with short names.
type smallLeases struct{ store.Store }

func (s smallLeases) Limits() store.Limits {
	limits := s.Store.Limits()
	limits.MaxLeaseBytes = 20
	return limits
}

// countLeases returns functions that say how many leases st has granted, and not yet revoked.
func countLeases(st *storetest.Faulty) (granted, open func() int) {
	var grants, revokes atomic.Int64
	st.Intercept(func(_ context.Context, call storetest.Call) error {
		if call.Point == storetest.BeforeLease && call.Lease.Op == store.Grant {
			grants.Add(1)
		} else if call.Point == storetest.BeforeLease && call.Lease.Op == store.Revoke {
			revokes.Add(1)
		}
		return nil
	})
	return func() int { return int(grants.Load()) }, func() int {
		synctest.Wait()
		return int(grants.Load() - revokes.Load())
	}
}

func TestEmptiedSessionsAreClosedButForOne(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		granted, open := countLeases(b.Store)
		_, r := join(t, smallLeases{b.Store})
		for _, free := range []func(int, *claim){
			func(_ int, cl *claim) { require.NoError(t, cl.Release(ctx)) },
			func(i int, _ *claim) { b.Delete(fmt.Sprint("o/", i)) },
		} {
			claims := claimAll(t, r, 20)
			require.Equal(t, 10, open())
			for i, cl := range claims[:19] {
				free(i, cl)
			}
			require.Equal(t, 2, open())
			require.NoError(t, claims[19].Err())
			free(19, claims[19])
			require.Equal(t, 1, open())
		}

		// Neither a key that comes and goes, nor one that cannot be had, costs more sessions.
		claimAll(t, r, 2)
		b.Put("o/no", "")
		before := granted()
		for i := range 10 {
			require.NoError(t, must(r.TryAcquire(ctx, fmt.Sprint("k", i), "")).Release(ctx))
			require.ErrorIs(t, errOf(r.TryAcquire(ctx, "no", "")), ownership.ErrOwned)
			require.Error(t, errOf(r.TryAcquire(ctx, strings.Repeat("k", 2<<20+i), "")))
		}
		require.Equal(t, before+1, granted())
		require.NoError(t, r.Close())
		require.Zero(t, open())
	})
}

func TestALostSessionEndsTheClaimsOnAll(t *testing.T) {
	for how, tc := range map[string]struct {
		lose    func(*testbed.Bed)
		records int
	}{
		"cut off": {func(b *testbed.Bed) { b.Store.Cut() }, 1},
		"revoked": {func(b *testbed.Bed) { // its own keys go first, and the next renewal tells why
			must(b.Direct.Lease(context.Background(), store.LeaseRequest{Op: store.Revoke, ID: b.Dump("o/")["o/0"].Lease}))
		}, 2},
		"a deletion that was compacted": {func(b *testbed.Bed) {
			b.Store.Cut()
			b.Delete("o/0")
			b.Compact(b.Put("other", ""))
			b.Store.Heal()
		}, 1},
	} {
		t.Run(how, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *testbed.Bed) {
				c, r, log := joinLogged(t, smallLeases{b.Store})
				var claims []*claim
				for i := range 6 {
					claims = append(claims, must(r.TryAcquire(t.Context(), strconv.Itoa(i), "")))
					time.Sleep(500 * time.Millisecond) // so that the sessions' deadlines differ
				}
				tc.lose(b)
				<-claims[5].Context().Done()
				synctest.Wait()
				require.Contains(t, b.Dump("o/"), "o/5", "its owner has time to stop")
				for _, cl := range claims {
					require.ErrorIs(t, cl.Err(), cache.ErrSessionLost)
				}
				b.Store.Heal()
				time.Sleep(2 * time.Second)
				require.Empty(t, b.Dump("o/"))
				require.NoError(t, write(t, c, must(r.Acquire(t.Context(), "5", ""))))
				require.NoError(t, c.Close())
				require.Equal(t, tc.records, strings.Count(log.String(), "claims are lost"), log.String())
			})
		})
	}
}

func TestACreateThatOutlastsItsSessionIsTriedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		c, r := join(t, smallLeases{b.Store})
		claimAll(t, r, 2)
		reply := b.Store.Hold(storetest.AfterCommit, puts)
		late := testbed.Go(func() (*claim, error) { return r.TryAcquire(t.Context(), "k", "") })
		<-reply.Reached()
		must(b.Direct.Lease(t.Context(), store.LeaseRequest{Op: store.Revoke, ID: b.Dump("o/")["o/0"].Lease}))
		time.Sleep(5 * time.Second)
		require.Empty(t, b.Dump("o/"))
		reply.Release()
		require.NoError(t, write(t, c, must(late())))
	})
}

func TestTheSessionFileKeepsEverySessionThatHasKeys(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		const n = 2 * (100 + 20)
		path := filepath.Join(t.TempDir(), "sessions")
		opts := []ownership.Option{ownership.WithTTL(time.Hour), ownership.WithSessionFile(path)}
		for range 2 { // the second run takes over, and starts as many sessions again before it is done
			link := storetest.Wrap(b.Direct)
			c, r := join(t, smallLeases{link}, opts...)
			for i := range n {
				must(r.TryAcquire(t.Context(), strconv.Itoa(n-i), ""))
			}
			link.Cut()
			require.Error(t, c.Close())
		}
		_, r := join(t, smallLeases{b.Store}, opts...)
		for _, cl := range claimAll(t, r, n+1) {
			require.NoError(t, cl.Release(t.Context()))
		}
		claimAll(t, r, 3)
		require.LessOrEqual(t, len(strings.Fields(string(must(os.ReadFile(path))))), 1+100+1, "the header, the recent, and the spare")
	})
}
