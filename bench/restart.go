package main

import (
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// restartUnderFleet measures how a fleet comes back after an outage. Every cache
// has a connection of its own to one large prefix. Five have a mirror of it, and
// each of the others a map that holds heldKeys.
//
// etcd's process is stopped for longer than the staleness bound, and a new one is
// started on its data. One key is changed before the caches are let in, so that
// none can be fresh without a working watch. The figures run from the start of the
// process until every cache has that change and is fresh. Beside each is what the
// start alone took. Peak memory is resident memory, so it includes the pages of
// etcd's database that were read. The suite runs once.
func (b *bench) restartUnderFleet() {
	const mirrors, patience = 5, 5 * time.Minute
	srv := b.startServer()
	defer srv.close()
	fill(b.ctx, srv.store(), "/b/", b.medium, encoded)
	l := newLink(srv)
	caches := make([]*cache.Cache, b.fleet+mirrors)
	for i := range caches {
		c := must(cache.Open(b.ctx, etcd.New(srv.client(l.option())), "/b/", cache.WithMaxStaleness(b.staleness)))
		defer c.Close()
		if caches[i] = c; i < mirrors {
			must(cache.NewMirror(b.ctx, c, "", codec))
		} else {
			must(must(cache.NewMap(c, "", codec)).GetMany(b.ctx, keys(heldKeys)...))
		}
	}

	log.Printf("  %s caches are open; stopping etcd", count(len(caches)))
	l.cut()
	srv.stop()
	time.Sleep(b.staleness + b.staleness/5)
	for slices.ContainsFunc(caches, func(c *cache.Cache) bool { return !c.Stats().Stale }) {
		time.Sleep(10 * time.Millisecond)
	}
	start := time.Now()
	srv.start()
	rev := store.Revision(must(srv.client().Put(b.ctx, "/b/"+key(0), string(encoded))).Header.Revision)
	started, alone := time.Since(start), srv.ask(commandUsage)
	log.Printf("  etcd is back; waiting up to %v for the caches", patience)
	l.heal(srv)
	behind := func(c *cache.Cache) bool { return c.Revision() < rev || c.Stats().Err != nil }
	for slices.ContainsFunc(caches, behind) && time.Since(start) < patience {
		time.Sleep(20 * time.Millisecond)
	}
	took, used := time.Since(start), srv.ask(commandUsage)

	var v verdict
	if took >= patience {
		fresh := slices.DeleteFunc(slices.Clone(caches), behind)
		v.result = fmt.Sprintf("**over**: only %s were fresh after %v", count(len(fresh)), patience)
	}
	work := fmt.Sprintf("etcd restarts under %s caches with a map and %d with a mirror, on %s keys: until all are fresh", count(b.fleet), mirrors, count(b.medium))
	b.compare(work, seconds, series{took.Seconds()}, "the start alone", series{started.Seconds()}, v)
	b.compare("… etcd's CPU time", seconds, series{used.cpu}, "the start alone", series{alone.cpu}, verdict{})
	b.compare("… etcd's peak memory", inBytes, series{used.peak}, "the start alone", series{alone.peak}, verdict{})
}
