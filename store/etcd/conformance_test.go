package etcd_test

import (
	"context"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/internal/testutil/etcdbin"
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

// TestConformance runs on the binary that METACACHE_ETCD names, if it is set.
func TestConformance(t *testing.T) {
	t.Parallel()
	var endpoint string
	if binary := etcdbin.Path(); binary != "" {
		endpoint = etcdbin.StartCluster(t, binary, 1)[0].Endpoint()
	} else {
		endpoint = serve(t).Endpoint()
	}
	storetest.Run(t, func(t *testing.T) storetest.Backend { return backend(dial(t, endpoint)) })
}
