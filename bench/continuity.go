package main

import (
	"encoding/json"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
)

// heldKeys is how many keys a map holds when its connection breaks.
const heldKeys = 100

// continuity measures what it costs to make sure that the store continues the
// history that a cache has seen. That should depend on what the cache holds and
// on what changed, and not on the size of the prefix.
func (b *bench) continuity() {
	few, many := b.connectionWork(b.small), b.connectionWork(b.large)
	for i, work := range []string{
		"etcd's CPU time to open a cache with one map, on " + count(b.large) + " keys",
		"… to reconnect it, before it has seen an event",
		"… to reconnect it, after it has seen one",
	} {
		b.compare(work, seconds, many[i], "on "+count(b.small)+" keys", few[i], atMost(many[i].over(few[i]), times, 2))
	}
	b.reloadBytes()
}

// connectionWork returns the CPU time of etcd's process, on a prefix of n keys,
// for an opening and for two reconnects. An opening is a new connection, a cache,
// and a map that reads heldKeys. For a reconnect the link is cut, another client
// changes a key, and the link is healed; it is over once the cache has the change.
// So the cache has seen no event before the first cut, and one before the second.
func (b *bench) connectionWork(n int) (work [3]series) {
	srv := b.startServer()
	defer srv.close()
	fill(b.ctx, srv.store(), "/b/", n, encoded)
	writer := srv.client()
	srv.work(func() {}) // waits for etcd to finish with the fill
	for range (b.rounds + 2) / 3 {
		l := newLink(srv)
		var c *cache.Cache
		work[0] = append(work[0], srv.work(func() {
			c = srv.cache("/b/", l.option())
			must(must(cache.NewMap(c, "", codec)).GetMany(b.ctx, keys(heldKeys)...))
		}))
		for i := 1; i < len(work); i++ {
			l.cut()
			var rev store.Revision
			srv.work(func() { rev = store.Revision(must(writer.Put(b.ctx, "/b/"+key(0), string(encoded))).Header.Revision) })
			work[i] = append(work[i], srv.work(func() {
				l.heal(srv)
				check(c.WaitFor(b.ctx, rev))
			}))
		}
		check(c.Close())
	}
	return work
}

// reloadBytes counts the bytes on a mirror's connections, gRPC's framing included,
// for its first load and for a reload. Before the reload its link is cut, every
// hundredth value is changed, and etcd is compacted. It runs once, since the
// counts hardly vary.
func (b *bench) reloadBytes() {
	srv := b.startServer()
	defer srv.close()
	fill(b.ctx, srv.store(), "/b/", b.medium, encoded)
	l, writer := newLink(srv), srv.client()
	c := srv.cache("/b/", l.option())
	var m *cache.Mirror[partition]
	load := series{l.bytesDuring(func() { m = must(cache.NewMirror(b.ctx, c, "", codec)) })}

	l.cut()
	changed := value
	changed.Epoch++
	var rev int64
	for i := 0; i < b.medium; i += 100 {
		rev = must(writer.Put(b.ctx, "/b/"+key(i), string(must(json.Marshal(changed))))).Header.Revision
	}
	must(writer.Compact(b.ctx, rev, clientv3.WithCompactPhysical()))
	reload := series{l.bytesDuring(func() {
		l.heal(srv)
		check(c.WaitFor(b.ctx, store.Revision(rev)))
		check(c.Sync(b.ctx))
		seen := 0
		for e, err := range m.All() {
			check(err)
			seen += e.Value().Epoch - value.Epoch
		}
		expect("changed values in the mirror", seen, b.medium/100)
	})}
	b.compare("Bytes received by a mirror of "+count(b.medium)+" keys behind a compaction, 1% changed", inBytes, reload, "its first load", load, atMost(reload.over(load), times, 0.25))
}
