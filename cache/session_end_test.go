package cache_test

import (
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
