package storetest_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func ExampleFaulty() {
	ctx := context.Background()
	link := storetest.Wrap(memory.New())
	c, err := cache.Open(ctx, link, "/broker/")
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	owners, err := cache.NewMap(c, "owners/", cache.String())
	if err != nil {
		log.Fatal(err)
	}

	link.Drop(storetest.AfterCommit, nil) // lose the reply to the next write
	_, err = owners.Put(ctx, "orders", "broker-1")
	fmt.Println(errors.Is(err, cache.ErrUnknownOutcome))
	// Output: true
}
