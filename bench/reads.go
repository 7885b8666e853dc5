package main

import (
	"fmt"
	"slices"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
)

const callers = 256

// syncThenGet measures linearizable reads of cached keys.
func (b *bench) syncThenGet() {
	srv := b.startServer()
	defer srv.close()
	fill(b.ctx, srv.store(), "/b/", b.small, encoded)
	c, client := srv.cache("/b/"), srv.client()
	m := must(cache.NewMap(c, "", codec))
	load := newTraffic(b.small)
	must(m.GetMany(b.ctx, load.keys...))
	reading := func(get func(key string) int) func() float64 {
		var calls [callers]int
		return func() float64 {
			return throughput(callers, b.turn, func(caller int) int {
				calls[caller]++
				trace := load.traces[0]
				return get(trace[(caller*len(trace)/callers+calls[caller])%len(trace)])
			})
		}
	}
	direct := func(key string) int { return len(must(client.Get(b.ctx, "/b/"+key)).Kvs) }
	f := interleave(b.rounds,
		contender{"metacache", reading(func(key string) int {
			check(c.Sync(b.ctx))
			return must(m.Get(b.ctx, key)).Value().Leader
		})},
		contender{"clientv3", reading(direct)},
		contender{"limit", func() float64 { return throughput(1, b.turn, func(int) int { return callers * direct(load.keys[0]) }) }},
	)
	b.compare(fmt.Sprintf("`Sync` then `Get`, %d callers", callers), perSecond, f[0], "clientv3", f[1], atLeast(f[0].over(f[1]), times, 28))
	b.compare("… the limit: one round trip shared by all, at no cost", perSecond, nil, "a lone Get × 256:", f[2], verdict{result: times.spread(f[2].over(f[1]))})
}

// misses measures reads of keys that are in etcd alone. Both sides decode.
func (b *bench) misses() {
	srv := b.startServer()
	defer srv.close()
	n := 2 * b.small
	fill(b.ctx, srv.store(), "/b/", n, encoded)
	c, client := srv.cache("/b/"), srv.client()
	names := keys(n)
	seeded(0).Shuffle(n, func(i, j int) { names[i], names[j] = names[j], names[i] })
	direct := func(key string) int { return decode(must(client.Get(b.ctx, "/b/"+key)).Kvs[0].Value).Leader }
	readAll := func(get func(key string) int) float64 {
		var next atomic.Int64
		return together(callers, func(int) (sum int) {
			for i := next.Add(1); i <= int64(n); i = next.Add(1) {
				sum += get(names[i-1])
			}
			return sum
		})
	}
	f := interleave(b.rounds,
		contender{"metacache", func() float64 {
			m := must(cache.NewMap(c, "", codec))
			defer m.Close()
			return readAll(func(key string) int { return must(m.Get(b.ctx, key)).Value().Leader })
		}},
		contender{"clientv3", func() float64 { return readAll(direct) }},
		contender{"limit", func() float64 { return b.batchedGets(client, names) }},
	)
	b.compare(fmt.Sprintf("Misses of different keys, %d callers", callers), perSecond, f[0], "clientv3", f[1], atLeast(f[0].over(f[1]), times, 3.3))
	b.compare("… the limit: full transactions of gets, with no cache", perSecond, nil, "clientv3", f[2], verdict{result: times.spread(f[2].over(f[1]))})

	m := must(cache.NewMap(c, "", codec))
	var ours, theirs int
	l := alternate(b.rounds, b.calls,
		contender{"metacache alone", func() float64 {
			ours++
			defer m.Invalidate(names[ours%n])
			return timed(func() { must(m.Get(b.ctx, names[ours%n])) })
		}},
		contender{"clientv3 alone", func() float64 {
			theirs++
			return timed(func() { direct(names[(theirs+n/2)%n]) })
		}},
	)
	expect("hits among the misses", c.Stats().Hits, 0)
	b.compare("A lone miss", seconds, l[0].p50, "clientv3", l[1].p50, atMost(l[0].p50.over(l[1].p50), times, 1.2))
}

// batchedGets reads and decodes keys, with as many on their way as there are callers.
func (b *bench) batchedGets(client *clientv3.Client, keys []string) float64 {
	const batch = 128
	chunks := slices.Collect(slices.Chunk(keys, batch))
	return together(callers/batch, func(lane int) (sum int) {
		for i := lane; i < len(chunks); i += callers / batch {
			var gets []clientv3.Op
			for _, key := range chunks[i] {
				gets = append(gets, clientv3.OpGet("/b/"+key))
			}
			for _, r := range must(client.Txn(b.ctx).Then(gets...).Commit()).Responses {
				sum += decode(r.GetResponseRange().Kvs[0].Value).Leader
			}
		}
		return sum
	})
}
