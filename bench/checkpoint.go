package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

// restartFromCheckpoint measures starts of a mirror of n keys. Every hundredth key
// has changed since the checkpoint, which is in the operating system's page cache. A
// start runs from Open until NewMirror returns. The peer of the offline start decodes
// the same values, from memory and on one core.
//
// The heap is the largest live one that collections find during a write.
func (b *bench) restartFromCheckpoint(n int) {
	srv := b.startServer()
	defer srv.close()
	fill(b.ctx, srv.store(), "/b/", n, encoded)
	root := must(os.MkdirTemp("", "metacache-bench-"))
	defer os.RemoveAll(root)
	saved := filepath.Join(root, "saved")
	growth := b.writeCheckpoint(srv.store(), saved)

	changed := value
	changed.Epoch++
	writer := srv.client()
	for i := 0; i < n; i += 100 {
		must(writer.Put(b.ctx, "/b/"+key(i), string(must(json.Marshal(changed)))))
	}
	l := newLink(srv)
	online, offline := etcd.New(srv.client(l.option())), storetest.Wrap(memory.New())
	offline.Cut()
	start := func(st store.Store, received *series, opts ...cache.Option) (took float64) {
		var c *cache.Cache
		var m *cache.Mirror[partition]
		runtime.GC()
		*received = append(*received, l.bytesDuring(func() {
			took = timed(func() {
				c = must(cache.Open(b.ctx, st, "/b/", opts...))
				m = must(cache.NewMirror(b.ctx, c, "", codec))
			})
		}))
		expect("keys mirrored", must(m.At(c.Snapshot()).Len()), n)
		expect("failures of the checkpoint", c.Stats().Checkpoint.Errors, 0)
		check(c.Close())
		return took
	}
	var bytes [3]series
	f := interleave((b.rounds+2)/3,
		contender{"restart", func() float64 {
			dir := must(os.MkdirTemp(root, "")) // its Close must not bring the saved one up to date
			defer os.RemoveAll(dir)
			check(os.Link(filepath.Join(saved, "checkpoint"), filepath.Join(dir, "checkpoint")))
			return start(online, &bytes[0], cache.WithCheckpoint(dir))
		}},
		contender{"cold start", func() float64 { return start(online, &bytes[1]) }},
		contender{"offline start", func() float64 {
			return start(offline, &bytes[2], cache.WithCheckpoint(saved), cache.WithOfflineStart(0))
		}},
		contender{"decoding", func() float64 {
			values := make([]*partition, n)
			runtime.GC()
			return timed(func() {
				for i := range values {
					values[i] = decode(encoded)
				}
			})
		}},
	)
	b.compare("A restart from a checkpoint of "+count(n)+" keys, 1% changed", seconds, f[0], "a cold start", f[1], atMost(f[0].over(f[1]), times, 1))
	b.compare("… the bytes that it receives", inBytes, bytes[0], "a cold start", bytes[1], atMost(bytes[0].over(bytes[1]), times, 0.25))
	b.compare("… an offline start", seconds, f[2], "decoding the values", f[3], atMost(f[2].over(f[3]), times, 1.2))
	b.add("… the heap that writing one adds", "", "", atMost(series{100 * growth}, percent, 10))
}

// writeCheckpoint leaves a checkpoint in dir, and returns by what fraction the heap grew.
func (b *bench) writeCheckpoint(st store.Store, dir string) float64 {
	c := must(cache.Open(b.ctx, st, "/b/", cache.WithCheckpoint(dir)))
	defer c.Close()
	must(cache.NewMirror(b.ctx, c, "", codec))
	check(c.Checkpoint(b.ctx))
	before, written := liveHeap(), make(chan error)
	go func() { written <- c.Checkpoint(b.ctx) }()
	for peak := before; ; {
		select {
		case err := <-written:
			check(err)
			return peak/before - 1
		case <-time.After(time.Millisecond):
			peak = max(peak, liveHeap())
		}
	}
}
