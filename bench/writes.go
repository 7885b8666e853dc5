package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/metacache/metacache/cache"
)

// serialPut measures one writer. Both sides encode.
func (b *bench) serialPut(setting fsync) {
	srv := b.startServerWith(setting)
	defer srv.close()
	c, client := srv.cache("/ours/"), srv.client()
	m, grouped := must(cache.NewMap(c, "alone/", codec)), must(cache.NewMap(c, "group/", codec, cache.WithGroupCommit()))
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
		contender{"grouped", writing(func(key string) { must(grouped.Put(b.ctx, key, value)) })},
		contender{"limit", writing(func(key string) {
			direct("/watched/" + key)
			decode((<-watch).Events[0].Kv.Value)
		})},
	)
	b.compare(fmt.Sprint("Serial `Put`, ", setting), perSecond, f[0], "clientv3", f[1], atLeast(f[0].over(f[1]), times, 0.8))
	b.compare("… with `WithGroupCommit`", perSecond, f[2], "clientv3", f[1], atLeast(f[2].over(f[1]), times, 0.8))
	b.compare("… the limit: a put and its own event, with no cache", perSecond, nil, "clientv3", f[3], verdict{result: times.spread(f[3].over(f[1]))})
}

// manyWriters returns the turn of a contender whose callers each write keys of their own,
// one after another. It adds each turn's 99th percentile to p99.
func (b *bench) manyWriters(names []string, p99 *series, write func(key string)) func() float64 {
	var calls [callers]int
	keysEach := len(names) / callers
	return func() float64 {
		var took [callers]series
		rate := throughput(callers, 2*b.turn, func(caller int) int {
			calls[caller]++
			took[caller] = append(took[caller], timed(func() { write(names[caller*keysEach+calls[caller]%keysEach]) }))
			return 1
		})
		*p99 = append(*p99, slices.Concat(took[:]...).quantile(0.99))
		return rate
	}
}

// concurrentPuts measures many writers, each with keys of its own. Both sides encode.
// A cache's Put returns once its event has come back on the watch, so the limit is bare
// puts that each wait for their own event on one shared watch, with as many in flight.
func (b *bench) concurrentPuts(setting fsync) {
	const keysEach, inFlight = 32, 64
	srv := b.startServerWith(setting)
	defer srv.close()
	c, client := srv.cache("/ours/"), srv.client()
	m, grouped := must(cache.NewMap(c, "alone/", codec)), must(cache.NewMap(c, "group/", codec, cache.WithGroupCommit()))
	names := keys(callers * keysEach)
	direct := func(key string) { must(client.Put(b.ctx, key, string(must(json.Marshal(value))))) }
	arrived, room := map[string]chan *partition{}, make(chan struct{}, inFlight)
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
	var p99 [4]series
	f := interleave(b.rounds,
		contender{"metacache", b.manyWriters(names, &p99[0], func(key string) { must(m.Put(b.ctx, key, value)) })},
		contender{"clientv3", b.manyWriters(names, &p99[1], func(key string) { direct("/theirs/" + key) })},
		contender{"grouped", b.manyWriters(names, &p99[2], func(key string) { must(grouped.Put(b.ctx, key, value)) })},
		contender{"limit", b.manyWriters(names, &p99[3], func(key string) {
			key = "/watched/" + key
			room <- struct{}{}
			direct(key)
			<-arrived[key]
			<-room
		})},
	)
	b.compare(fmt.Sprintf("`Put` of different keys, %d callers, %s", callers, setting), perSecond, f[0], "clientv3", f[1], atLeast(f[0].over(f[1]), times, 0.7))
	b.compare("… 99th percentile", seconds, p99[0], "clientv3", p99[1], atMost(p99[0].over(p99[1]), times, 2))
	b.compare("… the limit: puts that wait for their own events, with no cache", perSecond, nil, "clientv3", f[3], verdict{result: times.spread(f[3].over(f[1]))})
	b.compare("… with `WithGroupCommit`", perSecond, f[2], "clientv3", f[1], atLeast(f[2].over(f[1]), times, 3))
	b.compare("… its 99th percentile", seconds, p99[2], "clientv3", p99[1], verdict{result: times.spread(p99[2].over(p99[1]))})
}

// concurrentUpdates measures many writers that each increment a key of their own, and
// checks that no increment is lost. The peer reads the key, and then commits under a guard.
func (b *bench) concurrentUpdates(setting fsync) {
	srv := b.startServerWith(setting)
	defer srv.close()
	client, names := srv.client(), keys(callers)
	fill(b.ctx, srv.store(), "/ours/", callers, encoded)
	fill(b.ctx, srv.store(), "/theirs/", callers, encoded)
	m := must(cache.NewMap(srv.cache("/ours/"), "", codec, cache.WithGroupCommit()))
	var p99 [2]series
	var ours, theirs atomic.Int64
	f := interleave(b.rounds,
		contender{"metacache", b.manyWriters(names, &p99[0], func(key string) {
			must(m.Update(b.ctx, key, nextEpoch))
			ours.Add(1)
		})},
		contender{"clientv3", b.manyWriters(names, &p99[1], func(key string) {
			key = "/theirs/" + key
			old := must(client.Get(b.ctx, key)).Kvs[0]
			put := clientv3.OpPut(key, string(must(json.Marshal(must(nextEpoch(*decode(old.Value)))))))
			must(client.Txn(b.ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", old.ModRevision)).Then(put).Commit())
			theirs.Add(1)
		})},
	)
	for prefix, made := range map[string]int64{"/ours/": ours.Load(), "/theirs/": theirs.Load()} {
		stored := 0
		for _, kv := range must(client.Get(b.ctx, prefix, clientv3.WithPrefix())).Kvs {
			stored += decode(kv.Value).Epoch - value.Epoch
		}
		expect("increments under "+prefix, stored, int(made))
	}
	b.compare(fmt.Sprintf("`Update` of a key each, %d callers, with `WithGroupCommit`, %s", callers, setting),
		perSecond, f[0], "clientv3 Get and Txn", f[1], atLeast(f[0].over(f[1]), times, 4))
	b.compare("… 99th percentile", seconds, p99[0], "clientv3", p99[1], verdict{result: times.spread(p99[0].over(p99[1]))})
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
