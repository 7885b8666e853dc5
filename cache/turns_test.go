package cache_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

func appending(s string) func(string) (string, error) {
	return func(v string) (string, error) { return v + s, nil }
}

func TestUpdatesOfOneKeyTakeTurnsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Put("/b/k", "")
		c, m := stringMap(t, b)
		first := b.Store.Hold(storetest.BeforeCommit, nil)
		var updates sync.WaitGroup
		for _, letter := range "abcdef" {
			updates.Go(func() { assert.NoError(t, errOf(m.Update(t.Context(), "k", appending(string(letter))))) })
			synctest.Wait()
		}
		first.Release()
		updates.Wait()
		require.Equal(t, "abcdef", must(m.Peek("k")).Value())
		require.Zero(t, c.Stats().Conflicts)
		require.Zero(t, c.Queued())
	})
}

func TestAnUpdateMayWaitForAnotherOfItsKey(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/k", "")
		_, m := stringMap(t, b)
		inner := sync.OnceValue(func() error { return errOf(m.Update(t.Context(), "k", appending("inner "))) })
		e := must(m.Update(t.Context(), "k", func(v string) (string, error) { return v + "outer", inner() }))
		require.Equal(t, "inner outer", e.Value())
	})
}

func TestAnUpdateInLineHeedsItsContextAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Put("/b/k", "")
		c, m := stringMap(t, b)
		b.Store.Hold(storetest.BeforeCommit, nil)
		update := func(ctx context.Context) func() (*cache.Entry[string], error) {
			defer synctest.Wait()
			return testbed.Go(func() (*cache.Entry[string], error) { return m.Update(ctx, "k", appending("x")) })
		}
		ctx, cancel := context.WithCancel(t.Context())
		head, cancelled, last := update(t.Context()), update(ctx), update(t.Context())
		cancel()
		require.ErrorIs(t, errOf(cancelled()), context.Canceled)
		c.Close()
		require.ErrorIs(t, errOf(last()), cache.ErrClosed)
		require.Error(t, errOf(head()))
		require.Zero(t, c.Queued())
	})
}
