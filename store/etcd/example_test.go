package etcd_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/etcd/embedded"
)

func ExampleStore() {
	ctx := context.Background()
	server, err := embedded.Start(ctx, embedded.WithoutFsync()) // stands in for a cluster
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	client, err := etcd.Dial(clientv3.Config{Endpoints: server.Endpoints()})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	c, err := cache.Open(ctx, etcd.New(client), "/broker/")
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println("at revision", c.Revision())
	// Output: at revision 1
}

func ExampleDial() {
	files := transport.TLSInfo{TrustedCAFile: "ca.pem", CertFile: "broker.pem", KeyFile: "broker-key.pem"}
	tlsConfig, err := files.ClientConfig()
	if err != nil {
		log.Fatal(err)
	}
	client, err := etcd.Dial(clientv3.Config{
		Endpoints: []string{"https://etcd-0.example:2379", "https://etcd-1.example:2379", "https://etcd-2.example:2379"},
		TLS:       tlsConfig,
		Username:  "broker",
		Password:  os.Getenv("ETCD_PASSWORD"),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}
