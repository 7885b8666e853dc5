package main

import (
	"runtime"
	"slices"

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
	f := interleave((b.rounds+2)/3,
		contender{"metacache", func() float64 {
			var m *cache.Mirror[partition]
			before := liveHeap()
			took := timed(func() { m = must(cache.NewMirror(b.ctx, c, "", codec)) })
			defer m.Close()
			expect("keys mirrored", must(m.Len()), n)
			heap = append(heap, (liveHeap()-before)/float64(n))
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
	bare := slices.Repeat(series{bareHeap(n / 10)}, len(heap))
	b.compare("… its heap for each key", plain(" B"), heap, "the key and the decoded value alone", bare, atMost(heap.minus(bare), plain(" B"), 150))
	foreign := series{b.foreignHeap(n / 10)}
	b.add("… if the codec would not write the stored bytes", plain(" B").spread(foreign), "", atMost(foreign.minus(bare), plain(" B"), 150))
}

// foreignHeap measures a mirror whose values end in a newline, as an editor's do.
func (b *bench) foreignHeap(n int) float64 {
	st := memory.New()
	fill(b.ctx, st, "/b/", n, []byte(string(encoded)+"\n"))
	c := must(cache.Open(b.ctx, st, "/b/"))
	defer c.Close()
	before := liveHeap()
	must(cache.NewMirror(b.ctx, c, "", codec))
	return (liveHeap() - before) / float64(n)
}

// bareHeap measures the bytes of a key and its decoded value, with nothing that
// points to them and no rounding of the value's own size.
func bareHeap(n int) float64 {
	names := make([]string, n)
	before := liveHeap()
	values := make([]partition, n)
	for i := range n {
		names[i], values[i] = key(i), *decode(encoded)
	}
	defer runtime.KeepAlive(names)
	defer runtime.KeepAlive(values)
	return (liveHeap() - before) / float64(n)
}
