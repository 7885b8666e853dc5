package cache_test

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

func TestASessionsKeysStayUntilOnEndHasReturned(t *testing.T) {
	for _, closing := range []string{"session", "cache"} {
		t.Run(closing, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := testbed.Memory(t)
				c, m := stringMap(t, b)
				s := must(c.NewSession(t.Context(), time.Minute))
				must(m.Put(t.Context(), "k", "", cache.WithSession(s)))
				var calls atomic.Int32
				stopped := make(chan struct{})
				s.OnEnd(func() { calls.Add(1); <-stopped })
				s.OnEnd(func() { t.Error("a function that was removed has run") })()
				s.OnEnd(nil)

				closer := map[string]func() error{"session": s.Close, "cache": c.Close}[closing]
				closed := testbed.Go(func() (struct{}, error) { return struct{}{}, closer() })
				synctest.Wait()
				held := len(b.Dump("/b/"))
				close(stopped)
				must(closed())
				require.Equal(t, 1, held)
				require.Empty(t, b.Dump("/b/"))
				require.EqualValues(t, 1, calls.Load())

				s.OnEnd(func() { calls.Add(1) })
				synctest.Wait()
				require.EqualValues(t, 2, calls.Load(), "on a session that is over, it runs at once")
			})
		})
	}
}

// heldKey returns a session that holds one key, and a count of the keys in the store.
func heldKey(t *testing.T) (b *testbed.Bed, c *cache.Cache, s *cache.Session, keys func() int) {
	t.Helper()
	b = testbed.Memory(t)
	c, m := stringMap(t, b)
	s = must(c.NewSession(t.Context(), time.Minute))
	must(m.Put(t.Context(), "k", "", cache.WithSession(s)))
	return b, c, s, func() int { return len(b.Dump("/b/")) }
}

func TestRemoveDoesNotWithdrawAnOnEndThatHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, s, keys := heldKey(t)
		stopped := make(chan struct{})
		remove := s.OnEnd(func() { <-stopped })
		// The link is cut until the session is lost, but not until it expires.
		b.Cut()
		<-s.Context().Done()
		b.Heal()
		synctest.Wait()
		removed := remove()
		closed := testbed.Go(func() (struct{}, error) { return struct{}{}, s.Close() })
		synctest.Wait()
		held := keys()
		close(stopped)
		must(closed())
		require.False(t, removed)
		require.Equal(t, 1, held)
		require.Zero(t, keys())
	})
}

func TestOnEndIsEitherWithdrawnOrWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, s, _ := heldKey(t)
		const n = 200
		var ran, removed atomic.Int32
		var removing sync.WaitGroup
		for range n {
			remove := s.OnEnd(func() { ran.Add(1) })
			removing.Go(func() {
				<-s.Context().Done()
				if remove() {
					removed.Add(1)
				}
			})
		}
		remove := s.OnEnd(func() { t.Error("a function that was removed has run") })
		require.Equal(t, []bool{true, false}, []bool{remove(), remove()})
		require.NoError(t, s.Close())
		ranByClose := ran.Load()
		removing.Wait()
		synctest.Wait()
		require.Equal(t, ranByClose, ran.Load())
		require.Equal(t, n-removed.Load(), ranByClose)
	})
}

func TestAnOnEndThatExitsItsGoroutineCountsAsReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, s, keys := heldKey(t)
		s.OnEnd(runtime.Goexit)
		require.NoError(t, s.Close())
		require.Zero(t, keys())
	})
}

func TestCloseFailsRatherThanWaitForAnOnEndThatWaitsForIt(t *testing.T) {
	for _, outer := range []string{"session", "cache"} {
		for _, inner := range []string{"session", "cache"} {
			t.Run(inner+" within "+outer, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					b := testbed.Memory(t)
					c := must(cache.Open(t.Context(), b.Store, "/b/"))
					s := must(c.NewSession(t.Context(), time.Minute))
					closers := map[string]func() error{"session": s.Close, "cache": c.Close}
					results := make(chan error, 1)
					s.OnEnd(func() { results <- closers[inner]() })
					start := time.Now()
					err := errors.Join(closers[outer](), <-results)
					require.ErrorContains(t, err, "a function given to OnEnd has not returned")
					require.Equal(t, 2*time.Second, time.Since(start))
					_ = c.Close() // it fails if it was one of the two
				})
			})
		}
	}
}

func TestTheKeysOfASessionGoOnceASlowOnEndHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, s, keys := heldKey(t)
		stopped := make(chan struct{})
		s.OnEnd(func() { <-stopped })
		err := s.Close()
		synctest.Wait()
		held := keys()
		close(stopped)
		synctest.Wait()
		require.ErrorContains(t, err, "OnEnd")
		require.Equal(t, 1, held)
		require.Zero(t, keys())
	})
}

func TestCloseDoesNotWaitForOnEndOnceTheKeysAreGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, s, _ := heldKey(t)
		require.NoError(t, s.Close())
		stopped := make(chan struct{})
		defer close(stopped)
		s.OnEnd(func() { <-stopped })
		require.NoError(t, s.Close())
	})
}
