package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
)

// bulkWork measures writing many new keys. Both sides encode, fill each transaction,
// and have as many in flight. Bulk returns once a cache has the keys' events, so the
// limit is bare transactions whose events a watch receives.
func (b *bench) bulkWork(setting fsync) {
	const inFlight = 4
	srv := b.startServerWith(setting)
	defer srv.close()
	c, client := srv.cache("/ours/"), srv.client()
	m, names := must(cache.NewMap(c, "", codec)), keys(b.medium/2)
	chunks := slices.Collect(slices.Chunk(names, c.Limits().MaxOps))
	writing := func(root string, write func(dir string)) func() float64 {
		round := 0
		return func() float64 {
			round++
			dir := fmt.Sprint(round, "/")
			took := timed(func() { write(dir) })
			written := must(client.Get(b.ctx, root+dir, clientv3.WithPrefix(), clientv3.WithCountOnly()))
			expect("keys under "+root+dir, int(written.Count), len(names))
			return float64(len(names)) / took
		}
	}
	direct := func(prefix string) {
		var next atomic.Int64
		together(inFlight, func(int) int {
			for i := int(next.Add(1)) - 1; i < len(chunks); i = int(next.Add(1)) - 1 {
				ops := make([]clientv3.Op, len(chunks[i]))
				for j, key := range chunks[i] {
					ops[j] = clientv3.OpPut(prefix+key, string(must(json.Marshal(value))))
				}
				must(client.Txn(b.ctx).Then(ops...).Commit())
			}
			return 1
		})
	}
	watch := client.Watch(b.ctx, "/watched/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	<-watch
	f := interleave(min(b.rounds, 5), // each round adds all the keys to etcd three times
		contender{"metacache", writing("/ours/", func(dir string) {
			check(cache.Bulk(b.ctx, c, names, func(tx *cache.Tx, key string) error { return m.In(tx).Put(dir+key, value) }))
		})},
		contender{"clientv3", writing("/theirs/", func(dir string) { direct("/theirs/" + dir) })},
		contender{"limit", writing("/watched/", func(dir string) {
			var writer sync.WaitGroup
			defer writer.Wait()
			writer.Go(func() { direct("/watched/" + dir) })
			for n := 0; n < len(names); {
				n += len((<-watch).Events)
			}
		})},
	)
	b.compare(fmt.Sprintf("`Bulk` of %s keys, against full transactions, %s", count(len(names)), setting), perSecond, f[0], "clientv3", f[1], atLeast(f[0].over(f[1]), times, 0.8))
	b.compare("… the limit: full transactions and their events, with no cache", perSecond, nil, "clientv3", f[2], verdict{result: times.spread(f[2].over(f[1]))})
}
