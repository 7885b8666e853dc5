package checkpoint

import (
	"bytes"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
)

var (
	noon     = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)
	sections = []Section{
		{Kind: Mirror, Prefix: []byte("/b/\xff/"), Revision: 300, Used: noon},
		{Kind: SingleKey, Prefix: []byte("/b/config"), Revision: 200, Used: noon.Add(-time.Hour)},
		{Kind: Map, Prefix: []byte("/b/m/"), Used: noon, Sum: 7},
	}
	records = [][]store.KeyValue{
		{{Key: "rejected"}, {Key: "a", Value: []byte("\x00v"), Created: 2, Modified: 300, Lease: -5}, {Key: "empty", Created: 3, Modified: 3}},
		{{Value: []byte("{}"), Created: 4, Modified: 5, Lease: 1 << 62}},
		{{Key: "hot"}, {Key: "warm"}},
	}
)

func golden(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/format1")
	require.NoError(t, err)
	return data
}

func TestFormat1IsWrittenAsItsGoldenFile(t *testing.T) {
	var file bytes.Buffer
	w := NewWriter(&file)
	for i, s := range sections {
		require.NoError(t, w.Add(s, slices.Values(records[i])))
	}
	_, err := w.Finish(Index{Prefix: []byte("/b/"), Cluster: "cdf8", Revision: 300, Confirmed: noon.Add(-time.Second), Written: noon})
	require.NoError(t, err)
	require.Equal(t, golden(t), file.Bytes())
}

func TestFormat1IsReadAndCopiedWhole(t *testing.T) {
	file := bytes.NewReader(golden(t))
	index, err := ReadIndex(file, file.Size())
	require.NoError(t, err)
	require.Equal(t, "cdf8", index.Cluster)
	require.Len(t, index.Sections, len(sections))
	var copied bytes.Buffer
	w := NewWriter(&copied)
	for i, s := range index.Sections {
		require.Equal(t, sections[i].Revision, s.Revision)
		var got []store.KeyValue
		for page, err := range s.Pages(file) {
			require.NoError(t, err)
			got = append(got, page...)
		}
		want := slices.Clone(records[i])
		for j := range want {
			want[j].Key = string(sections[i].Prefix) + want[j].Key
		}
		require.Equal(t, want, got)
		require.NoError(t, w.Copy(s, file))
	}
	_, err = w.Finish(index)
	require.NoError(t, err)
	require.Equal(t, golden(t), copied.Bytes())
}

func TestEveryFlippedBitAndEveryCutIsNoticed(t *testing.T) {
	whole := golden(t)
	index, err := ReadIndex(bytes.NewReader(whole), int64(len(whole)))
	require.NoError(t, err)
	for i := range whole {
		_, err := ReadIndex(bytes.NewReader(whole[:i]), int64(i))
		require.Error(t, err, "cut at %d", i)
		for bit := range 8 {
			damaged := bytes.Clone(whole)
			damaged[i] ^= 1 << bit
			_, err := ReadIndex(bytes.NewReader(damaged), int64(len(whole)))
			require.Error(t, err, "byte %d", i)

			// The damage may also come after the index was read.
			if s := index.Sections[0]; int64(i) >= s.offset && int64(i) < s.offset+s.Size {
				for _, err = range s.Pages(bytes.NewReader(damaged)) {
					continue
				}
				require.Error(t, err, "byte %d", i)
				require.True(t, IsDamage(NewWriter(new(bytes.Buffer)).Copy(s, bytes.NewReader(damaged))))
			}
		}
	}
}
