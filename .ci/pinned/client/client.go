// Package client is the part of the pinned program that does not link etcd's server.
package client

import (
	"context"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/storetest"
)

// Conformance runs the store's conformance suite against a server.
func Conformance(t *testing.T, endpoints ...string) {
	storetest.Run(t, func(t *testing.T) storetest.Backend {
		client, err := etcd.Dial(clientv3.Config{Endpoints: endpoints})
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
