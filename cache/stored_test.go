package cache_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testbed"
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

// A moody value marshals as its mood says, and not by its own content.
type moody struct{ N int }

var mood atomic.Int64

func (v moody) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"N":%d}`, int64(v.N)+mood.Load()), nil
}

func TestAnEditReadsBytesThatTheValueNoLongerGives(t *testing.T) {
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/k", `{"N":1}`)
		c := open(t, b.Store)
		m := must(cache.NewMirror(t.Context(), c, "", cache.JSON[moody]()))
		mood.Store(5)
		defer mood.Store(0)
		errSeen := errors.New("seen")
		look := func(v moody) (moody, error) {
			require.Equal(t, 1, v.N)
			return v, errSeen
		}
		require.ErrorIs(t, errOf(m.Update(t.Context(), "k", look)), errSeen)
		require.ErrorIs(t, errOf(c.Txn(t.Context(), func(tx *cache.Tx) error { return m.In(tx).Update("k", look) })), errSeen)
	})
}
