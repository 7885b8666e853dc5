package ownership_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/ownership"
	"github.com/metacache/metacache/store/memory"
)

// Here must(v, err) returns v, and panics if there is an error.
func ExampleRegistry() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	offsets := must(cache.NewMap(c, "offsets/", cache.JSON[int64]()))
	partitions := must(ownership.Open(ctx, c, "owners/", cache.String()))
	defer partitions.Close()

	claim, err := partitions.TryAcquire(ctx, "orders/0", "broker-1")
	if err != nil {
		log.Fatal(err) // ErrOwned names the owner
	}
	_, err = offsets.Put(claim.Context(), "orders/0", 42, claim.Guard())
	fmt.Println(must(partitions.Owners().Get(ctx, "orders/0")).Value(), "wrote:", err == nil)

	if err := claim.Release(ctx); err != nil {
		log.Fatal(err)
	}
	_, err = offsets.Put(ctx, "orders/0", 43, claim.Guard())
	fmt.Println("fenced:", errors.Is(err, ownership.ErrLost))
	// Output:
	// broker-1 wrote: true
	// fenced: true
}

// A broker stays registered by taking its key again whenever its claim ends.
func ExampleRegistry_Acquire() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	brokers := must(ownership.Open(ctx, c, "brokers/", cache.String()))
	defer brokers.Close()
	spells := 0
	serve := func(claim *ownership.Claim[string]) {
		fmt.Println("registered")
		if spells++; spells == 2 {
			stop()
			return
		}
		must(brokers.Owners().Delete(ctx, "broker-1")) // as an operator might
		<-claim.Context().Done()
	}

	for {
		claim, err := brokers.Acquire(ctx, "broker-1", "10.0.0.1:9092")
		if err != nil {
			return // ctx has ended, or waiting cannot help
		}
		serve(claim) // until claim.Context() ends
	}
	// Output:
	// registered
	// registered
}
