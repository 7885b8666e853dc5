package main

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
)

// changeDelay measures the time from the start of another client's put until its
// decoded value is at hand.
func (b *bench) changeDelay() {
	srv := b.startServer()
	defer srv.close()
	l := b.fanOut(srv, []*cache.Cache{srv.cache("/ours/")}, b.calls)
	b.compare("A change elsewhere, until readable: median", seconds, l[0].p50, "raw watch", l[1].p50, atMost(l[0].p50.over(l[1].p50), times, 1.2))
	b.compare("… 99th percentile", seconds, l[0].p99, "raw watch", l[1].p99, atMost(l[0].p99.over(l[1].p99), times, 1.2))
}

// fanOut times puts until the last of caches, which are on "/ours/", can read
// them, and until the last of as many raw watches has them.
func (b *bench) fanOut(srv *server, caches []*cache.Cache, calls int) []latency {
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	writer := srv.client()
	ours, theirs := make(chan time.Time, len(caches)), make(chan time.Time, len(caches))
	last := func(arrivals <-chan time.Time) (latest time.Time) {
		for range caches {
			if t := <-arrivals; t.After(latest) {
				latest = t
			}
		}
		return latest
	}
	for _, c := range caches {
		m := must(cache.NewMirror(ctx, c, "", codec))
		go followMirror(ctx, m, ours)
		go followRaw(srv.client().Watch(ctx, "/theirs/", clientv3.WithPrefix(), clientv3.WithCreatedNotify()), theirs)
	}
	last(ours) // each reports once that it has begun
	last(theirs)
	putting := func(prefix string, arrivals <-chan time.Time) func() float64 {
		i := 0
		return func() float64 {
			i++
			name, data := prefix+key(i%b.small), string(encoded)
			start := time.Now()
			must(writer.Put(ctx, name, data))
			return last(arrivals).Sub(start).Seconds()
		}
	}
	return alternate(b.rounds, calls, contender{"metacache", putting("/ours/", ours)}, contender{"raw watch", putting("/theirs/", theirs)})
}

// followMirror learns of a change through a subscription, which is a little
// later than Get could see it.
func followMirror(ctx context.Context, m *cache.Mirror[partition], arrivals chan<- time.Time) {
	for ev, err := range m.Watch(ctx) {
		if err != nil {
			return
		}
		if ev.New != nil {
			expect("the revision read", must(m.Get(ctx, ev.Key)).Modified(), ev.Revision)
		}
		arrivals <- time.Now()
	}
}

func followRaw(watch clientv3.WatchChan, arrivals chan<- time.Time) {
	for resp := range watch {
		if resp.Created {
			arrivals <- time.Now()
		}
		for _, ev := range resp.Events {
			decode(ev.Kv.Value)
			arrivals <- time.Now()
		}
	}
}
