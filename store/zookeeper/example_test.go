package zookeeper_test

import (
	"context"
	"fmt"
	"log"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/zookeeper"
)

func ExampleDial() {
	ctx := context.Background()
	st, err := zookeeper.Dial(ctx, zookeeper.Config{Servers: []string{"zk1:2181", "zk2:2181", "zk3:2181"}, Root: "/admin"})
	if err != nil {
		log.Fatal(err)
	}
	defer st.Close()
	c, err := cache.Open(ctx, st, "/admin/")
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	policies, err := cache.NewMirror(ctx, c, "policies/", cache.Bytes())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(policies.At(c.Snapshot()).Len())
}
