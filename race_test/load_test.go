package race_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/naive"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// slowLoad starts get, whose load reads b=1, and runs meanwhile before the
// reply arrives. It returns once get has.
func slowLoad(b *testbed.Bed, get func() (string, error), meanwhile func()) {
	gate := b.Store.Hold(storetest.AfterRead, testbed.IsLoad)
	done := testbed.Go(get)
	<-gate.Reached()
	meanwhile()
	gate.Release()
	_, _ = done()
}

func getter(ctx context.Context, m *cache.Map[string], key string) func() (string, error) {
	return func() (string, error) {
		e, err := m.Get(ctx, key)
		if err != nil {
			return "", err
		}
		return e.Value(), nil
	}
}

func TestF1_NaiveCacheServesTheOldValueForGood(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := deadline(t)
		b.Put("/b/b", "1")
		c := must(naive.Open(ctx, b.Store, "/b/"))
		defer c.Close()
		get := func() (string, error) {
			v, _, err := c.Get(ctx, "b")
			return v, err
		}
		slowLoad(b, get, func() { require.NoError(t, c.WaitFor(ctx, b.Put("/b/b", "2"))) })
		require.Equal(t, "1", must(get()))
	})
}

func TestF1_ASlowLoadNeverWins(t *testing.T) {
	t.Parallel()
	type env struct {
		*testbed.Bed
		m *cache.Map[string]
	}
	changes := map[string]func(env){
		"put":    func(e env) { e.Put("/b/b", "2") },
		"delete": func(e env) { e.Delete("/b/b") },
		"put, lost to a compaction": func(e env) {
			e.Cut()
			e.Put("/b/b", "2")
			e.Compact(e.Put("/elsewhere", ""))
			e.Heal()
		},
	}
	thens := map[string]func(env){
		"nothing":    func(env) {},
		"invalidate": func(e env) { e.m.Invalidate("b") },
		"evict": func(e env) {
			for i := range 40 {
				must(e.m.Put(context.Background(), fmt.Sprint("filler", i), strings.Repeat("x", 500)))
			}
		},
	}
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		for changeName, change := range changes {
			for thenName, then := range thens {
				t.Run(changeName+" then "+thenName, func(t *testing.T) {
					ctx := deadline(t)
					b.Put("/b/b", "1")
					c, m := openMap(t, b.Store, cache.String(), cache.WithMaxBytes(16<<10))
					get := getter(ctx, m, "b")
					slowLoad(b, get, func() {
						change(env{b, m})
						require.NoError(t, c.WaitFor(ctx, b.Revision()))
						then(env{b, m})
					})
					if changeName == "delete" {
						require.ErrorIs(t, errOf(get()), store.ErrNotFound)
					} else {
						require.Equal(t, "2", must(get()))
					}
				})
			}
		}
	})
}

func TestR1_RefreshDoesNotJoinAnOlderLoad(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := deadline(t)
		b.Put("/b/b", "1")
		_, m := openMap(t, b.Store, cache.String(), cache.WithMaxStaleness(time.Hour))
		slowLoad(b, getter(ctx, m, "b"), func() {
			// The event is held until Refresh has asked the store.
			event := b.Store.Hold(storetest.BeforeBatch, nil)
			asked := b.Store.Hold(storetest.AfterRead, nil)
			b.Put("/b/b", "2")
			refreshed := testbed.Go(func() (*cache.Entry[string], error) { return m.Refresh(ctx, "b") })
			select {
			case <-asked.Reached():
			case <-ctx.Done():
			}
			asked.Release()
			event.Release()
			require.Equal(t, "2", must(refreshed()).Value())
		})
	})
}

func TestR2_ANewCallerOutlivesCancelledWaiters(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/b", "1")
		c, m := openMap(t, b.Store, cache.String())
		gate := b.Store.Hold(storetest.BeforeRead, testbed.IsLoad)
		ctx, cancel := context.WithCancel(t.Context())
		first, second := testbed.Go(getter(ctx, m, "b")), testbed.Go(getter(ctx, m, "b"))
		<-gate.Reached()
		cancel()
		require.ErrorIs(t, errOf(first()), context.Canceled)
		require.ErrorIs(t, errOf(second()), context.Canceled)

		third := testbed.Go(getter(deadline(t), m, "b"))
		gate.Release()
		require.Equal(t, "1", must(third()))
		require.EqualValues(t, 1, c.Stats().Loads)
	})
}

func TestR1_ALoadAfterAReloadDoesNotJoinOneFromBefore(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := deadline(t)
		b.Put("/b/b", "1")
		c, m := openMap(t, b.Store, cache.String(), cache.WithMaxStaleness(time.Hour))
		slowLoad(b, getter(ctx, m, "b"), func() {
			require.NoError(t, c.WaitFor(ctx, whileLost(b, func() { b.Put("/b/b", "2") })))
			require.Equal(t, "2", must(getter(ctx, m, "b")()))
		})
	})
}
