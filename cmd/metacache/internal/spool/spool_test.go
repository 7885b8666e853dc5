package spool

import (
	"bytes"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/metacache/metacache/store"
)

func TestRecordsComeBackInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := Spool{memory: rapid.IntRange(1, 1000).Draw(t, "memory")}
		defer s.Close()
		var want []Record
		for i, key := range rapid.SliceOf(rapid.StringMatching("[a-c]{1,3}")).Draw(t, "keys") {
			r := Record{Tag: int64(i)}
			size := rapid.SampledFrom([]int{2, 2, 2, readAhead, readAhead + 1}).Draw(t, "size")
			r.KeyValue, r.NameOnly = store.KeyValue{Key: key, Value: append(make([]byte, size-1), byte(i)), Created: 1, Modified: 1 << 60, Lease: -3}, i%2 == 0
			require.NoError(t, s.Add(r))
			want = append(want, r)
		}
		slices.SortStableFunc(want, func(a, b Record) int { return strings.Compare(a.Key, b.Key) })
		for _, limit := range []int{len(want) / 2, len(want)} {
			got := want[:0:0]
			for r, err := range s.All() {
				require.NoError(t, err)
				if len(got) == limit {
					break
				}
				got = append(got, r)
			}
			require.Equal(t, want[:limit], got)
		}
	})
}

func TestSortedInputMakesOneRunAndLittleIsHeld(t *testing.T) {
	s := Spool{memory: 300}
	defer s.Close()
	for i := range 100 {
		var r Record
		r.Key = strings.Repeat("k", i+1)
		require.NoError(t, s.Add(r))
		require.Less(t, len(s.held), 4)
	}
	require.Len(t, s.runs, 1)
}

func TestAMergeDoesNotHoldALargeValueForEachRun(t *testing.T) {
	const runs = 32
	s := Spool{memory: 1}
	defer s.Close()
	value := bytes.Repeat([]byte("v"), 1<<20)
	for i := range runs {
		var r Record
		r.Key, r.Value = strings.Repeat("k", runs-i), value
		require.NoError(t, s.Add(r))
	}
	require.Len(t, s.runs, runs)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for r, err := range s.All() {
		runtime.ReadMemStats(&after)
		require.NoError(t, err)
		require.True(t, bytes.Equal(value, r.Value))
		break
	}
	require.Less(t, int(after.TotalAlloc-before.TotalAlloc), 4*len(value))
}
