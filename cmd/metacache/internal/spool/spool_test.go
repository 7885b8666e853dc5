package spool

import (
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
			r.KeyValue, r.NameOnly = store.KeyValue{Key: key, Value: []byte{0, byte(i)}, Created: 1, Modified: 1 << 60, Lease: -3}, i%2 == 0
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
