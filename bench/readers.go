package main

import (
	"context"
	"slices"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/maypok86/otter/v2"
	"github.com/puzpuzpuz/xsync/v4"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/leasing"
	informer "k8s.io/client-go/tools/cache"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
)

type role int

const (
	subject role = iota // metacache
	peer
	limit // no cache: what a lookup costs at the least
)

// A reader is a contender for hits, full of keys. Each has a loop of its own, so
// that none pays for an indirect call that its users would not.
type reader struct {
	name string
	role role
	// read gets keys and returns the sum of their leaders.
	read func(keys []string) int
	// follow applies the changes under prefix until stop, which waits for those up
	// to a revision. It is nil for a reader that needs etcd.
	follow func() (stop func(store.Revision))
	prefix string
	close  func()
}

func mapReader(ctx context.Context, st store.Store, n int) reader {
	r, c := ownReader(ctx, st, "Map.Get", "/map/", n)
	m := must(cache.NewMap(c, "", codec))
	for chunk := range slices.Chunk(keys(n), 1000) {
		must(m.GetMany(ctx, chunk...))
	}
	r.read = func(keys []string) (sum int) {
		for _, key := range keys {
			if e, err := m.Get(ctx, key); err == nil {
				sum += e.Value().Leader
			}
		}
		return sum
	}
	r.close = func() {
		expect("keys that the map loaded", c.Stats().Loads, uint64(n))
		check(c.Close())
	}
	return r
}

func mirrorReader(ctx context.Context, st store.Store, n int) reader {
	r, c := ownReader(ctx, st, "Mirror.Get", "/mirror/", n)
	m := must(cache.NewMirror(ctx, c, "", codec))
	r.read = func(keys []string) (sum int) {
		for _, key := range keys {
			if e, err := m.Get(ctx, key); err == nil {
				sum += e.Value().Leader
			}
		}
		return sum
	}
	return r
}

func ownReader(ctx context.Context, st store.Store, name, prefix string, n int) (reader, *cache.Cache) {
	fill(ctx, st, prefix, n, encoded)
	c := must(cache.Open(ctx, st, prefix, cache.WithMaxBytes(ample)))
	caughtUp := func(rev store.Revision) { check(c.WaitFor(ctx, rev)) }
	return reader{
		name: name, role: subject, prefix: prefix,
		follow: func() func(store.Revision) { return caughtUp },
		close:  func() { check(c.Close()) },
	}, c
}

// peerPrefix is where the changes for all peers are written.
const peerPrefix = "/peer/"

// fedReader fills a peer, and feeds it as a hand-written cache would: a watch
// decodes each change and sets it.
func fedReader(ctx context.Context, st store.Store, name string, n int, set func(string, *partition)) reader {
	for i := range n {
		set(key(i), decode(encoded))
	}
	follow := func() func(store.Revision) {
		w := must(st.Watch(ctx, store.WatchRequest{Prefix: peerPrefix}))
		applied := make(chan store.Revision, 1)
		go func() {
			for b, err := w.Next(); err == nil; b, err = w.Next() {
				for _, ev := range b.Events {
					set(ev.Key[len(peerPrefix):], decode(ev.Value))
				}
				select {
				case <-applied:
				default:
				}
				applied <- b.Revision
			}
		}()
		return func(rev store.Revision) {
			defer w.Close()
			for at := range applied {
				if at >= rev {
					return
				}
			}
		}
	}
	return reader{name: name, role: peer, prefix: peerPrefix, follow: follow, close: func() {}}
}

func otterReader(ctx context.Context, st store.Store, n int) reader {
	c := otter.Must(&otter.Options[string, *partition]{MaximumSize: 2 * n, InitialCapacity: n})
	r := fedReader(ctx, st, "otter", n, func(key string, p *partition) { c.Set(key, p) })
	c.CleanUp()
	r.read = func(keys []string) (sum int) {
		for _, key := range keys {
			if p, ok := c.GetIfPresent(key); ok {
				sum += p.Leader
			}
		}
		return sum
	}
	return r
}

func ristrettoReader(ctx context.Context, st store.Store, n int) reader {
	c := must(ristretto.NewCache(&ristretto.Config[string, *partition]{
		NumCounters: 10 * int64(n), MaxCost: 2 * int64(n), BufferItems: 64, IgnoreInternalCost: true,
	}))
	r := fedReader(ctx, st, "ristretto", n, func(key string, p *partition) {
		for !c.Set(key, p, 1) {
			c.Wait()
		}
	})
	c.Wait()
	r.read = func(keys []string) (sum int) {
		for _, key := range keys {
			if p, ok := c.Get(key); ok {
				sum += p.Leader
			}
		}
		return sum
	}
	r.close = c.Close
	return r
}

// informerReader reads the store that is behind every client-go lister.
func informerReader(ctx context.Context, st store.Store, n int) reader {
	c := informer.NewThreadSafeStore(informer.Indexers{}, informer.Indices{})
	r := fedReader(ctx, st, "client-go store", n, func(key string, p *partition) { c.Update(key, p) })
	r.read = func(keys []string) (sum int) {
		for _, key := range keys {
			if p, ok := c.Get(key); ok {
				sum += p.(*partition).Leader
			}
		}
		return sum
	}
	return r
}

func bareReader(ctx context.Context, st store.Store, n int) reader {
	c := xsync.NewMap[string, *partition](xsync.WithPresize(n))
	r := fedReader(ctx, st, "bare xsync map", n, c.Store)
	r.role = limit
	r.read = func(keys []string) (sum int) {
		for _, key := range keys {
			if p, ok := c.Load(key); ok {
				sum += p.Leader
			}
		}
		return sum
	}
	return r
}

// etcdReaders are etcd's own clients. They return bytes, and are not charged for
// decoding them.
func etcdReaders(ctx context.Context, srv *server, n int) []reader {
	fill(ctx, srv.store(), "", n, encoded)
	through := func(name string, kv clientv3.KV, closeKV func()) reader {
		return reader{name: name, role: peer, close: closeKV, read: func(keys []string) (sum int) {
			for _, key := range keys {
				sum += len(must(kv.Get(ctx, key)).Kvs)
			}
			return sum
		}}
	}
	leased, closeLeased, err := leasing.NewKV(srv.client(), "/leases/")
	check(err)
	readers := []reader{through("etcd leasing", leased, closeLeased), through("clientv3", srv.client(), func() {})}
	readers[0].read(keys(n)) // takes a lease on each
	return readers
}
