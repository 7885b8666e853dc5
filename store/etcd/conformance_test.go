package etcd_test

import (
	"context"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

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

func TestConformance(t *testing.T) {
	t.Parallel()
	m := serve(t)
	storetest.Run(t, func(t *testing.T) storetest.Backend { return backend(dial(t, m.Endpoint())) })
}
