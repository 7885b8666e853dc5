package broker

import (
	"testing"

	// These are imported for the versions that they ask for.
	_ "github.com/metacache/metacache/cache/cacheprom"
	_ "github.com/metacache/metacache/cache/cacheproto"

	"example.com/broker/client"
	"github.com/metacache/metacache/store/etcd/embedded"
)

func TestConformance(t *testing.T) {
	server, err := embedded.Start(t.Context(), embedded.WithoutFsync())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	client.Conformance(t, server.Endpoints()...)
}
