package cache_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/figure"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

// At full size this reads 1,000,000 different keys of each kind.
func TestP9_HeapStaysWithinTwiceTheBudget(t *testing.T) {
	n := testbed.Size(20_000, 1_000_000)
	for _, kind := range []string{"present", "absent"} {
		t.Run(kind, func(t *testing.T) {
			b := testbed.Memory(t)
			key := func(i int) string { return fmt.Sprintf("topics/%033d", i) }
			if kind == "present" {
				b.Fill(n, func(i int) (string, string) { return "/b/" + key(i), strings.Repeat("v", 200) })
			}
			before := liveHeap()
			c, m := stringMap(t, b, cache.WithMaxBytes(4<<20))
			keys := make([]string, 100)
			for i := 0; i < n; i += len(keys) {
				for j := range keys {
					keys[j] = key(i + j)
				}
				require.Equal(t, kind == "present", must(m.GetMany(t.Context(), keys...))[0] != nil)
			}
			grown, s := liveHeap()-before, c.Stats()
			t.Log(figure.New("Live heap under a 4 MiB budget, reading "+kind+" keys", "%+.1f MiB after %v different keys", float64(grown)/(1<<20), n))
			require.Less(t, grown, int64(8<<20))
			require.InDelta(t, s.MaxBytes, s.Bytes, float64(s.MaxBytes)/100, "the budget is used")
			require.EqualValues(t, n-s.Collections[0].Entries, s.Evictions)
		})
	}
}

func TestP9_AFullCacheKeepsNewAndPopularKeys(t *testing.T) {
	b, ctx := testbed.Memory(t), t.Context()
	c, m := stringMap(t, b, cache.WithMaxBytes(256<<10))
	for i := range 5000 {
		for hot := range 10 {
			_, _ = m.Get(ctx, fmt.Sprint("hot", hot))
		}
		key := fmt.Sprint("cold", i)
		must(m.Put(ctx, key, "v"))
		require.NoError(t, errOf(m.Peek(key)), "a key just written is cached")
	}
	require.Less(t, c.Stats().Loads, uint64(50))
	require.Greater(t, c.Stats().Evictions, uint64(4000))
}

func TestP9_AValueOverTheBudgetIsServedButNotKept(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c, m := stringMap(t, b, cache.WithMaxBytes(1))
		require.Equal(t, "v", must(m.Put(t.Context(), "k", "v")).Value())
		require.Equal(t, "v", must(m.Get(t.Context(), "k")).Value())
		require.Zero(t, c.Stats().Bytes)
	})
}
