package state

import (
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
)

// Otherwise a waiter could load its key again and again, and never get it.
func TestAHoldKeepsAnEntryThatTheMapDrops(t *testing.T) {
	for name, tc := range map[string]struct {
		maxBytes int64
		drop     func(*Map[string])
	}{
		"evicted at once": {1, func(*Map[string]) {}},
		"invalidated":     {1 << 20, func(m *Map[string]) { m.Invalidate("k") }},
	} {
		t.Run(name, func(t *testing.T) {
			s, at := New(Config{MaxBytes: tc.maxBytes}), Point{Revision: 1}
			defer s.Release()
			require.NoError(t, s.Reload(nil, Target{Point: at}, nil))
			m, err := NewMap(s, Schema[string]{Decode: func(_ string, data []byte) (string, error) { return string(data), nil }})
			require.NoError(t, err)
			hold := m.Acquire("k")
			defer hold.Release()
			p, err := hold.Poll(1)
			require.NoError(t, err)
			require.Len(t, p.Started, 1)
			p.Started[0].Decode(at, store.KeyValue{Key: "k", Value: []byte("v"), Created: 1, Modified: 1})
			s.CompleteLoads(p.Started...)

			tc.drop(m)
			require.Nil(t, m.Peek("k"))
			p, err = hold.Poll(1)
			require.NoError(t, err)
			require.Empty(t, p.Started)
			require.Equal(t, "v", p.Entries[0].Value)
		})
	}
}

func TestP9_AHugeHoldLeavesNoMemoryBehind(t *testing.T) {
	liveHeap := func() int64 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	s := New(Config{MaxBytes: 1})
	defer s.Release()
	m, err := NewMap(s, Schema[string]{})
	require.NoError(t, err)
	keys := make([]string, 30_000)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	other := m.Acquire("7")
	defer other.Release()

	before := liveHeap()
	m.Acquire(keys...).Release()
	require.Less(t, liveHeap()-before, int64(200<<10))
	require.Equal(t, map[string]*slot[string]{"7": other.slots[0]}, m.slots)
	runtime.KeepAlive(keys)
}
