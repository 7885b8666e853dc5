package broker

import (
	"context"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	// These are imported for the versions that they ask for.
	_ "github.com/metacache/metacache/cache/cacheprom"
	_ "github.com/metacache/metacache/cache/cacheproto"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/etcd/embedded"
	"github.com/metacache/metacache/store/storetest"
)

func TestConformance(t *testing.T) {
	server, err := embedded.Start(t.Context(), embedded.WithoutFsync())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	storetest.Run(t, func(t *testing.T) storetest.Backend {
		client, err := etcd.Dial(clientv3.Config{Endpoints: server.Endpoints()})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { client.Close() })
		return storetest.Backend{
			Store: etcd.New(client),
			Compact: func(ctx context.Context, rev store.Revision) error {
				_, err := client.Compact(ctx, int64(rev))
				return err
			},
		}
	})
}
