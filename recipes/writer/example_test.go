package writer_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/writer"
	"github.com/metacache/metacache/store/memory"
)

// Here must(v, err) returns v, and panics if there is an error.
func ExampleRegistry() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	ends := must(cache.NewMap(c, "ends/", cache.JSON[int]()))
	writers := must(writer.New(c, "writers/"))
	defer writers.Close()

	batch := must(writers.Register(ctx, "producer-1"))
	for range 2 { // as after a lost reply
		_, err := writers.Apply(ctx, batch, func(tx *cache.Tx) error {
			return ends.In(tx).Upsert("orders", func(end int, _ bool) (int, error) { return end + 10, nil })
		})
		fmt.Println("duplicate:", errors.Is(err, writer.ErrDuplicate))
	}
	fmt.Println(must(ends.Get(ctx, "orders")).Value())
	// Output:
	// duplicate: false
	// duplicate: true
	// 10
}
