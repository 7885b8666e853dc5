package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/metacache/metacache/cache"
)

// serialPut measures one writer. Both sides encode.
func (b *bench) serialPut() {
	srv := b.startServer()
	defer srv.close()
	m, client := must(cache.NewMap(srv.cache("/ours/"), "", codec)), srv.client()
	names, z := keys(b.small), newZipf(b.small)
	writing := func(put func(key string)) func() float64 {
		r := seeded(0)
		return func() float64 {
			return throughput(1, b.turn, func(int) int {
				put(names[z.draw(r)])
				return 1
			})
		}
	}
	direct := func(key string) { must(client.Put(b.ctx, key, string(must(json.Marshal(value))))) }
	watch := client.Watch(b.ctx, "/watched/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-watch
	f := interleave(b.rounds,
		contender{"metacache", writing(func(key string) { must(m.Put(b.ctx, key, value)) })},
		contender{"clientv3", writing(func(key string) { direct("/theirs/" + key) })},
		contender{"limit", writing(func(key string) {
			direct("/watched/" + key)
			decode((<-watch).Events[0].Kv.Value)
		})},
	)
	b.compare("Serial `Put`, fsync off", perSecond, f[0], "clientv3", f[1], atLeast(f[0].over(f[1]), times, 0.8))
	b.compare("… the limit: a put and its own event, with no cache", perSecond, nil, "clientv3", f[2], verdict{result: times.spread(f[2].over(f[1]))})
}

// concurrentPuts measures many writers, each with keys of its own. Both sides
// encode. A cache's Put returns once its event has come back on the watch, so the
// limit is bare puts that each wait for their own event on one shared watch.
func (b *bench) concurrentPuts() {
	const keysEach = 32
	srv := b.startServer()
	defer srv.close()
	m, client := must(cache.NewMap(srv.cache("/ours/"), "", codec)), srv.client()
	names := keys(callers * keysEach)
	writing := func(put func(key string)) func() float64 {
		var calls [callers]int
		return func() float64 {
			return throughput(callers, b.turn, func(caller int) int {
				calls[caller]++
				put(names[caller*keysEach+calls[caller]%keysEach])
				return 1
			})
		}
	}
	direct := func(key string) { must(client.Put(b.ctx, key, string(must(json.Marshal(value))))) }
	arrived := map[string]chan *partition{}
	for _, name := range names {
		arrived["/watched/"+name] = make(chan *partition, 1)
	}
	watch := client.Watch(b.ctx, "/watched/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-watch
	go func() {
		for resp := range watch {
			for _, ev := range resp.Events {
				arrived[string(ev.Kv.Key)] <- decode(ev.Kv.Value)
			}
		}
	}()
	f := interleave(b.rounds,
		contender{"metacache", writing(func(key string) { must(m.Put(b.ctx, key, value)) })},
		contender{"clientv3", writing(func(key string) { direct("/theirs/" + key) })},
		contender{"limit", writing(func(key string) {
			key = "/watched/" + key
			direct(key)
			<-arrived[key]
		})},
	)
	b.compare(fmt.Sprintf("`Put` of different keys, %d callers, fsync off", callers), perSecond, f[0], "clientv3", f[1], atLeast(f[0].over(f[1]), times, 0.9))
	b.compare("… the limit: puts that wait for their own events, with no cache", perSecond, nil, "clientv3", f[2], verdict{result: times.spread(f[2].over(f[1]))})
}

// contendedUpdate measures increments of one key, and checks that none is lost.
func (b *bench) contendedUpdate() {
	const writers = 64
	srv := b.startServer()
	defer srv.close()
	m, client := must(cache.NewMap(srv.cache("/ours/"), "", codec)), srv.client()
	fill(b.ctx, srv.store(), "/ours/", 1, encoded)
	fill(b.ctx, srv.store(), "/theirs/", 1, encoded)
	updating := func(prefix string, slowest *series, update func()) func() float64 {
		epoch := func() int { return decode(must(client.Get(b.ctx, prefix+key(0))).Kvs[0].Value).Epoch }
		return func() float64 {
			var mu sync.Mutex
			var took series
			before := epoch()
			rate := throughput(writers, 4*b.turn, func(int) int {
				t := timed(update)
				mu.Lock()
				defer mu.Unlock()
				took = append(took, t)
				return 1
			})
			expect("increments under "+prefix, epoch()-before, len(took))
			*slowest = append(*slowest, slices.Max(took))
			return rate
		}
	}
	var ours, theirs series
	f := interleave(b.rounds,
		contender{"metacache", updating("/ours/", &ours, func() {
			must(m.Update(b.ctx, key(0), nextEpoch))
		})},
		contender{"STM", updating("/theirs/", &theirs, func() {
			must(concurrency.NewSTM(client, func(stm concurrency.STM) error {
				p := decode([]byte(stm.Get("/theirs/" + key(0))))
				p.Epoch++
				stm.Put("/theirs/"+key(0), string(must(json.Marshal(p))))
				return nil
			}))
		})},
	)
	b.compare(fmt.Sprintf("%d goroutines updating one key", writers), perSecond, f[0], "STM", f[1], atLeast(f[0].over(f[1]), times, 3))
	b.compare("… the slowest update of a round", seconds, ours, "STM", theirs, verdict{result: times.spread(ours.over(theirs))})
}
