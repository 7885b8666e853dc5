package main

import (
	"runtime"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/memory"
)

// mirrorLoad measures the time and the memory that a large mirror takes.
func (b *bench) mirrorLoad() {
	srv := b.startServer()
	defer srv.close()
	n := b.large
	fill(b.ctx, srv.store(), "/b/", n, encoded)
	c, client := srv.cache("/b/"), srv.client()
	raw := func(read func(keep func([]*mvccpb.KeyValue))) func() float64 {
		return func() float64 {
			values := make([]*partition, 0, n)
			runtime.GC()
			took := timed(func() {
				read(func(kvs []*mvccpb.KeyValue) {
					for _, kv := range kvs {
						values = append(values, decode(kv.Value))
					}
				})
			})
			expect("keys read", len(values), n)
			return took
		}
	}
	var heap series
	f := interleave((b.rounds+1)/2,
		contender{"metacache", func() float64 {
			var m *cache.Mirror[partition]
			before := liveHeap()
			took := timed(func() { m = must(cache.NewMirror(b.ctx, c, "", codec)) })
			defer m.Close()
			expect("keys mirrored", must(m.Len()), n)
			heap = append(heap, beyondKeysAndValues(liveHeap()-before, n))
			return took
		}},
		contender{"GetStream", raw(func(keep func([]*mvccpb.KeyValue)) {
			for chunk := range must(client.GetStream(b.ctx, "/b/", clientv3.WithPrefix())) {
				check(chunk.Err())
				keep(chunk.Kvs)
			}
		})},
		contender{"one Get", raw(func(keep func([]*mvccpb.KeyValue)) {
			keep(must(client.Get(b.ctx, "/b/", clientv3.WithPrefix())).Kvs)
		})},
	)
	name, fastest := "GetStream and decoding", f[1]
	if f[2].median() < fastest.median() {
		name, fastest = "one Get and decoding", f[2]
	}
	b.compare("Loading a mirror of "+count(n)+" keys", seconds, f[0], name, fastest, atMost(f[0].over(fastest), times, 1.3))
	b.add("… heap for each key, beyond its 40 and 200 bytes", "", "", atMost(heap, plain(" B"), 150))
	b.add("… if the codec would not write those bytes", "", "", atMost(series{b.foreignHeap(n / 10)}, plain(" B"), 150))
}

// foreignHeap measures a mirror whose values end in a newline, as an editor's do.
func (b *bench) foreignHeap(n int) float64 {
	st := memory.New()
	fill(b.ctx, st, "/b/", n, []byte(string(encoded)+"\n"))
	c := must(cache.Open(b.ctx, st, "/b/"))
	defer c.Close()
	before := liveHeap()
	must(cache.NewMirror(b.ctx, c, "", codec))
	return beyondKeysAndValues(liveHeap()-before, n)
}

func beyondKeysAndValues(heap float64, n int) float64 { return heap/float64(n) - keyBytes - valueBytes }
