package main

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDataHasTheStatedSizes(t *testing.T) {
	assert.Len(t, key(0), keyBytes)
	assert.Len(t, key(20*full.large), keyBytes)
	assert.Len(t, encoded, valueBytes)
}

func TestZipfHasTheStatedSkew(t *testing.T) {
	z, r, drawn := newZipf(1000), seeded(1), map[int]float64{}
	for range 200_000 {
		drawn[z.draw(r)]++
	}
	assert.InEpsilon(t, 9.77, drawn[z.byRank[0]]/drawn[z.byRank[9]], 0.05) // 10 to the power 0.99
}

func TestAVerdictGoesByTheMedian(t *testing.T) {
	s := series{5, 1, 4, 2, 3}
	assert.Equal(t, verdict{"3.00× (2.00 to 4.00)", "≥ 3×: met"}, atLeast(s, times, 3))
	assert.Equal(t, "≥ 3.1×: **missed**", atLeast(s, times, 3.1).target)
	assert.Equal(t, "≤ 2.9×: **missed**", atMost(s, times, 2.9).target)
}

func TestContendersTakeTurnsToGoFirst(t *testing.T) {
	clock := 0.0
	tick := contender{turn: func() float64 { clock++; return clock }}
	assert.Equal(t, []series{{1, 4}, {2, 3}}, interleave(2, tick, tick))
}

func TestATableIsPrintedOnlyWithRows(t *testing.T) {
	r := report{table: &table{title: "Work", head: comparisonHead}}
	var out strings.Builder
	r.table.print(&out)
	assert.Empty(t, out.String())
	r.compare("a", perSecond, series{200}, "peer", series{100}, atLeast(series{2}, times, 1.5))
	r.table.print(&out)
	assert.Equal(t, `
### Work

| Work | metacache | Peer | Result | Target |
|---|---|---|---|---|
| a | 200/s | peer 100/s | 2.00× | ≥ 1.5×: met |
`, out.String())
}

func TestChangesHaveTheStatedMix(t *testing.T) {
	const n = 10_000
	c := newCluster(t.Context(), 1)
	var elected, moved float64
	for range n {
		old := c.partitions[0]
		old.Replicas = slices.Clone(old.Replicas)
		c.change(t.Context(), 1)
		p := c.partitions[0]
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(p.Replicas))), replicas)
		require.Contains(t, p.Replicas, p.Leader)
		if p.Leader != old.Leader && p.Epoch > old.Epoch {
			elected++
		}
		if !slices.Equal(p.Replicas, old.Replicas) {
			moved++
		}
	}
	assert.InDelta(t, 7.0/9, elected/n, 0.02)
	assert.InDelta(t, 1.0/3, moved/n, 0.02)
}

func TestBarsAreDrawnToScale(t *testing.T) {
	var svg struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal(drawChart([]panel{{bars: []bar{{name: "a<", quiet: series{1e6}}, {name: "b", quiet: series{2e6}}}}}), &svg))
	require.Len(t, svg.Rects, 3)
	assert.Equal(t, "430.0", svg.Rects[1].Width)
	assert.Equal(t, "215.0", svg.Rects[2].Width)
}
