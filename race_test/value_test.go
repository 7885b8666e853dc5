package race_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

type table struct {
	Partitions int               `json:"partitions"`
	Config     map[string]string `json:"config,omitempty"`
}

func TestR4_NewerFieldsSurviveAnOlderProgram(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := deadline(t)
		b.Put("/b/t", `{"partitions":1,"tier":{"id":9007199254740993}}`)
		_, m := openMap(t, b.Store, cache.JSON[table]())
		e := must(m.Update(ctx, "t", func(v table) (table, error) { v.Partitions++; return v, nil }))
		require.Equal(t, `{"partitions":2,"tier":{"id":9007199254740993}}`, string(b.Dump("/b/")["/b/t"].Value))
		must(m.Put(ctx, "t", table{Partitions: 3}, cache.IfUnchanged(e)))
		require.Equal(t, `{"partitions":3,"tier":{"id":9007199254740993}}`, string(b.Dump("/b/")["/b/t"].Value))
	})
}

func TestR5_AFailedUpdateLeavesNoTrace(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, failed := deadline(t), errors.New("failed")
		_, m := openMap(t, b.Store, cache.JSON[table]())
		must(m.Put(ctx, "t", table{Config: map[string]string{"a": "1"}}))
		_, err := m.Update(ctx, "t", func(v table) (table, error) {
			v.Config["a"] = "2"
			require.Equal(t, "1", must(m.Get(ctx, "t")).Value().Config["a"])
			return v, failed
		})
		require.ErrorIs(t, err, failed)
		require.Equal(t, "1", must(m.Get(ctx, "t")).Value().Config["a"])
	})
}

func TestR6_GrowingValuesStayWithinTheBudget(t *testing.T) {
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		const budget, keys = 1 << 20, 500
		ctx := deadline(t)
		c, m := openMap(t, b.Store, cache.String(), cache.WithMaxBytes(budget))
		for i := range keys {
			must(m.Put(ctx, fmt.Sprint(i), strings.Repeat("x", 20)))
		}
		require.Equal(t, keys, c.Stats().Collections[0].Entries)
		b.Fill(keys, func(i int) (string, string) { return fmt.Sprint("/b/", i), strings.Repeat("x", 20_000) })
		require.NoError(t, c.Sync(ctx))

		held := 0
		for i := range keys {
			if e, err := m.Peek(fmt.Sprint(i)); err == nil {
				require.Len(t, e.Value(), 20_000)
				held += len(e.Value())
			}
		}
		require.Positive(t, held)
		require.LessOrEqual(t, held, budget/2)
		require.LessOrEqual(t, c.Stats().Bytes, int64(budget))
	})
}
