package main

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/maypok86/otter/v2"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/memory"
)

// A pattern returns the next key of a trace of n accesses, for a cache that holds
// capacity keys. Each builds on Zipf traffic over 20 times as many.
type pattern func(r *rand.Rand, z zipf, n, capacity int) func(i int) int

var patterns = []struct {
	name string
	make pattern
}{
	{"Zipf", func(r *rand.Rand, z zipf, _, _ int) func(int) int {
		return func(int) int { return z.draw(r) }
	}},
	// Five times over, every key is replaced by a new one.
	{"shifting", func(r *rand.Rand, z zipf, n, _ int) func(int) int {
		return func(i int) int { return z.draw(r) + 5*i/n*len(z.byRank) }
	}},
	// A fifth of the accesses are scans of new keys, each twice the cache's size.
	{"scan", func(r *rand.Rand, z zipf, _, capacity int) func(int) int {
		return func(i int) int {
			if i/(2*capacity)%5 == 3 {
				return len(z.byRank) + i
			}
			return z.draw(r)
		}
	}},
	{"short bursts", bursty(20)},
	{"long bursts", bursty(4)},
}

// bursty sends half of the accesses to new keys, each read about eight times and
// then never again. The cache's size over divisor are in use at once.
func bursty(divisor int) pattern {
	return func(r *rand.Rand, z zipf, _, capacity int) func(int) int {
		return func(i int) int {
			if r.IntN(2) == 0 {
				return len(z.byRank) + i/16 + r.IntN(capacity/divisor)
			}
			return z.draw(r)
		}
	}
}

// hitRatio replays traces through caches that hold the same number of keys.
func (b *bench) hitRatio() {
	capacity := b.accesses / 100
	z := newZipf(20 * capacity)
	for _, p := range patterns {
		var ours, otters series
		for round := range (b.rounds + 4) / 5 {
			trace, next := make([]string, b.accesses), p.make(seeded(round), z, b.accesses, capacity)
			for i := range trace {
				trace[i] = key(next(i))
			}
			ours, otters = append(ours, b.mapRatio(trace, capacity)), append(otters, otterRatio(trace, capacity))
		}
		b.compare(fmt.Sprintf("Hit ratio with room for %s keys: %s", count(capacity), p.name), percent, ours, "otter", otters, atLeast(ours.minus(otters), points, -3))
	}
}

// mapRatio reads absent keys, which a map keeps and evicts as it does any other.
func (b *bench) mapRatio(trace []string, capacity int) float64 {
	replay := func(budget int64, keys []string) cache.Stats {
		c := must(cache.Open(b.ctx, memory.New(), "/b/", cache.WithMaxBytes(budget)))
		defer c.Close()
		m := must(cache.NewMap(c, "", codec))
		for _, key := range keys {
			if _, err := m.Get(b.ctx, key); !errors.Is(err, cache.ErrNotFound) {
				panic(err)
			}
		}
		return c.Stats()
	}
	s := replay(replay(ample, trace[:1]).Bytes*int64(capacity), trace)
	expect("within capacity", s.Collections[0].Entries <= capacity, true)
	return 100 * float64(s.Hits) / float64(len(trace))
}

// otterRatio runs otter's upkeep inline, so that it neither lags nor overshoots.
func otterRatio(trace []string, capacity int) float64 {
	c := otter.Must(&otter.Options[string, struct{}]{MaximumSize: capacity, Executor: func(fn func()) { fn() }})
	hits := 0
	for _, key := range trace {
		if _, ok := c.GetIfPresent(key); ok {
			hits++
		} else {
			c.Set(key, struct{}{})
		}
	}
	return 100 * float64(hits) / float64(len(trace))
}
