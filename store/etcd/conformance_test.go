package etcd_test

import (
	"context"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/internal/testutil/etcdbin"
	"github.com/metacache/metacache/internal/testutil/etcdchild"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/storetest"
)

func backend(client *clientv3.Client) storetest.Backend {
	return storetest.Backend{
		Store: etcd.New(client),
		Compact: func(ctx context.Context, rev store.Revision) error {
			_, err := client.Compact(ctx, int64(rev))
			return err
		},
	}
}

// chosenServer starts the binary that METACACHE_ETCD names, or else the module's
// own etcd, and returns its endpoint.
func chosenServer(t *testing.T) string {
	if binary := etcdbin.Path(); binary != "" {
		return etcdbin.StartCluster(t, binary, 1)[0].Endpoint()
	}
	server := etcdchild.Start(t, t.TempDir())
	t.Cleanup(server.Kill)
	return server.Endpoint()
}

func TestConformance(t *testing.T) {
	t.Parallel()
	endpoint := chosenServer(t)
	storetest.Run(t, func(t *testing.T) storetest.Backend { return backend(dial(t, endpoint)) })
}
