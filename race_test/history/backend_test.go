package history_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// A backend is what the workers and the checker need of the store, apart from the caches.
type backend interface {
	// connect gives a node its links, and returns a store that uses them.
	connect(n *node) store.Store
	// record extends the truth to the store's revision, and compact then discards the history.
	record(*truth)
	compact(*truth)
	// write makes one of an outside writer's writes, which may fail.
	write(context.Context, *worker)
	// touch puts a key of each half, and change puts or deletes a key. Both try until they succeed.
	touch(*worker)
	change(w *worker, key string, deletes bool)
	// rehearse makes each kind of outside write once, on keys that are bound to owner's session.
	rehearse(director, owner *worker, keys [3]string)
}

type etcdBackend struct {
	*outside
	servers servers
	opts    []etcd.Option
}

func newLink(t *testing.T, target string) *proxy.Proxy {
	p, err := proxy.New(target)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func (b etcdBackend) connect(n *node) store.Store {
	var endpoints []string
	for i := range n.links {
		n.links[i] = newLink(b.t, b.servers.endpoint(i))
		endpoints = append(endpoints, n.links[i].Addr())
	}
	client, err := etcd.Dial(clientv3.Config{Endpoints: endpoints})
	require.NoError(b.t, err)
	b.t.Cleanup(func() { client.Close() })
	return etcd.New(client, b.opts...)
}

func (b etcdBackend) write(ctx context.Context, w *worker) { w.writeToEtcd(ctx) }

func (b etcdBackend) touch(w *worker) { b.persist("writing", w.writePair) }

func (b etcdBackend) change(w *worker, key string, deletes bool) {
	b.persist("changing a range", func(ctx context.Context, conn *grpc.ClientConn) error {
		change := put(key)
		if deletes {
			change = deleteRange(key, "")
		}
		return w.writeOdd(ctx, conn, "change in a range", []op{change})
	})
}

func (b etcdBackend) rehearse(director, owner *worker, keys [3]string) {
	for _, odd := range oddities {
		b.persist(odd.name, func(ctx context.Context, conn *grpc.ClientConn) error {
			owner.bindAll(ctx, keys[:]...)
			if err := director.writeOdd(ctx, conn, odd.name, odd.ops(keys[0], keys[1], keys[2])); !refused(err) {
				return err
			}
			return nil
		})
	}
	b.persist("a random transaction", func(ctx context.Context, conn *grpc.ClientConn) error {
		return director.writeOdd(ctx, conn, "random transaction", director.randomOps(2))
	})
}
