package cache_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

func TestAMirrorHoldsAValueOnce(t *testing.T) {
	const n, size = 200, 16 << 10
	b := testbed.Memory(t)
	c := open(t, b.Store)
	m := must(cache.NewMirror(t.Context(), c, "", cache.JSON[string]()))
	before := liveHeap()
	for i := range n {
		must(m.Put(t.Context(), fmt.Sprint(i), strings.Repeat("v", size)))
	}
	withMirror := liveHeap() - before
	require.Greater(t, c.Stats().Collections[0].Bytes, int64(n*size), "it still counts the encoded values")
	m.Close()
	require.InEpsilon(t, n*size, withMirror-(liveHeap()-before), 0.25)
}

func TestAMirrorsEditsKeepTheStoredBytesWithoutARead(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/ours", `{"partitions":1}`)
		b.Put("/b/theirs", "{\"partitions\": 1, \"new\": true}\n")
		m := must(cache.NewMirror(t.Context(), open(t, b.Store), "", cache.JSON[topic]()))
		reads := testbed.CountLoads(b.Store)
		for _, key := range []string{"ours", "theirs"} {
			before := must(m.Get(t.Context(), key))
			require.Equal(t, before.Modified(), must(m.Update(t.Context(), key, func(v topic) (topic, error) { return v, nil })).Modified())
			must(m.Update(t.Context(), key, grow))
		}
		require.Zero(t, reads())
		require.Equal(t, `{"partitions":2}`, string(b.Dump("/b/")["/b/ours"].Value))
		require.JSONEq(t, `{"partitions":2,"new":true}`, string(b.Dump("/b/")["/b/theirs"].Value))
	})
}

func grow(v topic) (topic, error) {
	v.Partitions++
	return v, nil
}

// A sorted list's marshaler changes it.
type sorted []int

func (s sorted) MarshalJSON() ([]byte, error) {
	slices.Sort(s)
	return json.Marshal([]int(s))
}

func TestAMirrorRunsNoMarshalerOnASharedValue(t *testing.T) {
	b := testbed.Memory(t)
	b.Put("/b/k", `{"replicas":[3,1,2]}`)
	m := must(cache.NewMirror(t.Context(), open(t, b.Store), "", cache.JSON[map[string]*sorted]()))
	require.Equal(t, sorted{3, 1, 2}, *must(m.Peek("k")).Value()["replicas"])
}

func TestAnEditReadsBytesThatTheValueNoLongerGives(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/k", `[1]`)
		ctx, c := t.Context(), open(t, b.Store)
		m := must(cache.NewMirror(ctx, c, "", cache.JSON[[]int]()))
		shared := must(m.Peek("k")).Value()
		shared[0] = 2
		errSeen := errors.New("seen")
		look := func(v []int) ([]int, error) {
			assert.Equal(t, []int{1}, v)
			return v, errSeen
		}
		require.ErrorIs(t, errOf(m.Update(ctx, "k", look)), errSeen)
		require.ErrorIs(t, errOf(c.Txn(ctx, func(tx *cache.Tx) error { return m.In(tx).Update("k", look) })), errSeen)

		hung := b.Store.Hold(storetest.BeforeRead, testbed.IsLoad)
		update := testbed.Go(func() (*cache.Entry[[]int], error) { return m.Update(ctx, "k", look) })
		<-hung.Reached()
		shared[0] = 1
		c.Close()
		require.ErrorIs(t, errOf(update()), cache.ErrClosed)
	})
}
