package cache_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

func TestStatsNameTheKeysThatAreBrokenNow(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		b.Put("/b/mended", "{")
		b.Put("/b/deleted", "{")
		c := open(t, b.Store)
		m := newMap(t, c, "", cache.JSON[topic]())
		must(cache.NewMirror(ctx, c, "", cache.JSON[topic]()))
		_, _ = m.GetMany(ctx, "mended", "deleted", "spoilt", "absent")
		requireBroken := func(forMap, forMirror []string) {
			t.Helper()
			require.NoError(t, c.Sync(ctx))
			for i, want := range [][]string{forMap, forMirror} {
				var got []string
				col := c.Stats().Collections[i]
				for _, err := range col.BrokenKeys {
					got = append(got, err.Key)
				}
				require.Equal(t, want, got)
				require.Equal(t, len(want), col.Broken)
			}
		}
		requireBroken([]string{"deleted", "mended"}, []string{"deleted", "mended"})
		b.Put("/b/mended", "{}")
		b.Delete("/b/deleted")
		b.Put("/b/spoilt", "{")
		requireBroken([]string{"spoilt"}, []string{"spoilt"})
		m.Invalidate("spoilt")
		requireBroken(nil, []string{"spoilt"})

		b.Fill(30, func(i int) (string, string) { return fmt.Sprint("/b/", 100+i), "{" })
		require.NoError(t, c.Sync(ctx))
		require.Equal(t, 31, c.Stats().Collections[1].Broken)
		require.Len(t, c.Stats().Collections[1].BrokenKeys, 20)
		for i, err := range c.Stats().Collections[1].BrokenKeys {
			require.Equal(t, fmt.Sprint(100+i), err.Key)
		}
	})
}
