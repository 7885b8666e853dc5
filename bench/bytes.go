package main

import (
	"slices"
	"testing"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/memory"
)

// getBytes measures a map's hits by keys in buffers beside those by strings, on one
// core. Both kinds of key are laid out alike in memory.
func (b *bench) getBytes() {
	st := memory.New()
	fill(b.ctx, st, "/b/", b.small, encoded)
	c := must(cache.Open(b.ctx, st, "/b/", cache.WithMaxBytes(ample)))
	defer c.Close()
	m := must(cache.NewMap(c, "", codec))
	load := newTraffic(b.small)
	must(m.GetMany(b.ctx, load.keys...))
	texts, buffers := slices.Clone(load.traces[0][:16*stride]), make([][]byte, 16*stride)
	for i, text := range texts {
		buffers[i] = []byte(text)
	}
	for i, buffer := range buffers {
		texts[i] = string(buffer)
	}
	byBytes := func(int) (sum int) {
		for _, key := range buffers {
			sum += must(m.GetBytes(b.ctx, key)).Value().Leader
		}
		return sum
	}
	byString := func(int) (sum int) {
		for _, key := range texts {
			sum += must(m.Get(b.ctx, key)).Value().Leader
		}
		return sum
	}
	f := interleave(4*b.rounds,
		contender{"GetBytes", func() float64 { return throughput(1, b.turn/4, byBytes) }},
		contender{"Get", func() float64 { return throughput(1, b.turn/4, byString) }},
	)
	b.compare("`GetBytes` hit", perSecond, f[0], "`Get`", f[1], atLeast(f[0].over(f[1]), times, 0.95))
	b.add("… allocations in "+count(len(buffers))+" hits", "", "", atMost(series{testing.AllocsPerRun(10, func() { byBytes(0) })}, plain(""), 0))
}
