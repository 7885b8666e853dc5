package ownership_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/ownership"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

func TestCallersInAnOutageFailTogether(t *testing.T) {
	for name, key := range map[string]func(int) string{
		"different keys": func(i int) string { return fmt.Sprint(i) },
		"one key":        func(int) string { return "k" },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, b *testbed.Bed) {
				_, r := join(t, b.Store)
				b.Store.Cut()
				attempt := b.Store.Hold(storetest.BeforeLease, nil)
				var calls []func() (*claim, error)
				for i := range 20 {
					calls = append(calls, testbed.Go(func() (*claim, error) { return r.TryAcquire(t.Context(), key(i), "me") }))
				}
				synctest.Wait()
				attempt.Release()
				for _, call := range calls {
					require.ErrorIs(t, errOf(call()), cache.ErrUnavailable)
				}
				together := b.Store.Count(storetest.BeforeLease)
				require.ErrorIs(t, errOf(r.TryAcquire(t.Context(), "alone", "me")), cache.ErrUnavailable)
				require.Less(t, together, 2*(b.Store.Count(storetest.BeforeLease)-together), "twenty callers ask as often as one")

				b.Store.Heal()
				must(r.TryAcquire(t.Context(), key(0), "me"))
			})
		})
	}
}

func TestACallerThatGivesUpFailsNoOther(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		_, r := join(t, b.Store)
		b.Store.Hold(storetest.BeforeLease, nil)
		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		hasty := testbed.Go(func() (*claim, error) { return r.TryAcquire(short, "a", "me") })
		synctest.Wait()
		must(r.TryAcquire(t.Context(), "b", "me"))
		require.ErrorIs(t, errOf(hasty()), context.DeadlineExceeded)
	})
}

func TestAWaitThatEndsInAnOutageBlamesNoOwner(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		_, rival := join(t, b.Direct)
		must(rival.TryAcquire(t.Context(), "k", "rival"))
		_, r := join(t, b.Store)
		b.Store.Cut()
		minute, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := errOf(r.Acquire(minute, "k", "me"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, cache.ErrStale)
		require.NotErrorIs(t, err, ownership.ErrOwned)
	})
}

func TestOneRegistryAtATimeHasASessionFile(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		path := filepath.Join(t.TempDir(), "sessions")
		file := ownership.WithSessionFile(path)
		c, r := join(t, b.Store, file)
		require.ErrorContains(t, errOf(ownership.Open(t.Context(), c, "p/", cache.String(), file)), path+": another registry")
		require.NoError(t, r.Close())
		require.ErrorContains(t, errOf(ownership.Open(t.Context(), c, "no slash", cache.String(), file)), "no slash")
		must(ownership.Open(t.Context(), c, "p/", cache.String(), file))
		require.NoError(t, c.Close())
		join(t, b.Store, file)
	})
}

func TestCloseEndsACallThatIsWaitingForASession(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		_, r := join(t, b.Store)
		grant := b.Store.Hold(storetest.BeforeLease, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		acquired := testbed.Go(func() (*claim, error) { return r.Acquire(ctx, "k", "") })
		<-grant.Reached()
		start := time.Now()
		require.NoError(t, r.Close())
		require.ErrorIs(t, errOf(acquired()), cache.ErrClosed)
		require.Zero(t, time.Since(start))
	})
}

// lateLeases answers about a lease only once arrived is closed, even if the caller has given up.
type lateLeases struct {
	store.Store
	arrived <-chan struct{}
}

func (s lateLeases) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	defer func() { <-s.arrived }()
	return s.Store.Lease(ctx, req)
}

func TestAClosedRegistryLeavesItsSessionFileToTheNext(t *testing.T) {
	inBubble(t, func(t *testing.T, b *testbed.Bed) {
		ctx, file, arrived := t.Context(), filepath.Join(t.TempDir(), "sessions"), make(chan struct{})
		_, closed := join(t, lateLeases{b.Store, arrived}, ownership.WithSessionFile(file))
		acquired := testbed.Go(func() (*claim, error) { return closed.Acquire(ctx, "k", "") })
		synctest.Wait()
		require.NoError(t, closed.Close())

		_, next := join(t, b.Direct, ownership.WithSessionFile(file))
		must(next.Acquire(ctx, "k", ""))
		want := must(os.ReadFile(file))
		close(arrived)
		require.ErrorIs(t, errOf(acquired()), cache.ErrClosed)
		require.Equal(t, want, must(os.ReadFile(file)))
	})
}
