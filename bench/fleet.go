package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/metacache/metacache/cache"
)

// manyCaches measures what caches ask of etcd when nobody uses them, and how long
// a change takes to reach them all. Each has a connection of its own.
func (b *bench) manyCaches() {
	srv := b.startServer()
	defer srv.close()
	var sent messageCounter
	var caches []*cache.Cache
	writer := srv.client()
	for _, n := range []int{b.idle, b.fleet} {
		for len(caches) < n {
			caches = append(caches, srv.cache("/ours/", grpc.WithStatsHandler(&sent)))
		}
		b.requestRate(fmt.Sprintf("etcd requests of %s idle caches", count(n)), n, &sent, func() {})
	}
	// A confirmation then needs a progress request too, to reach the store's revision.
	b.requestRate("… while other prefixes change", b.fleet, &sent, func() { must(writer.Put(b.ctx, "/other/key", "")) })

	l := b.fanOut(srv, caches, max(b.calls/50, 2))
	b.compare(fmt.Sprintf("A change, until readable in all %s caches: median", count(b.fleet)), seconds, l[0].p50, "raw watches", l[1].p50, verdict{result: times.spread(l[0].p50.over(l[1].p50))})
	b.compare("… 99th percentile", seconds, l[0].p99, "raw watches", l[1].p99, verdict{result: times.spread(l[0].p99.over(l[1].p99))})
}

// requestRate counts messages for a time, during which it calls tick every 100 ms.
func (b *bench) requestRate(work string, caches int, sent *messageCounter, tick func()) {
	before, start := sent.Load(), time.Now()
	for ; time.Since(start) < b.idleFor; time.Sleep(100 * time.Millisecond) {
		tick()
	}
	rate := float64(sent.Load()-before) / time.Since(start).Seconds()
	b.add(work, unit(perSecond).one(rate), "", verdict{result: unit(perSecond).one(rate/float64(caches)) + " each"})
}

// A messageCounter counts what gRPC sends: calls, and messages on streams.
type messageCounter struct{ atomic.Int64 }

func (m *messageCounter) HandleRPC(_ context.Context, s stats.RPCStats) {
	if _, ok := s.(*stats.OutPayload); ok {
		m.Add(1)
	}
}

func (*messageCounter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context { return ctx }

func (*messageCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }

func (*messageCounter) HandleConn(context.Context, stats.ConnStats) {}
