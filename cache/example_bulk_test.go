package cache_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/memory"
)

func ExampleBulk() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	tables := must(cache.NewMap(c, "tables/", cache.JSON[Table]()))
	partitions := must(cache.NewMap(c, "partitions/", cache.JSON[Partition]()))
	table := must(tables.Create(ctx, "t1", Table{Partitions: 3}))
	must(partitions.Create(ctx, "t1/1", Partition{Leader: "b2"}))
	keys := []string{"t1/0", "t1/1", "t1/2"}

	err := cache.Bulk(ctx, c, keys, func(tx *cache.Tx, key string) error {
		return partitions.In(tx).Create(key, Partition{Leader: "b1"})
	}, cache.IfAlive(table), cache.WithProgress(func(committed int) { fmt.Println(committed, "of", len(keys)) }))
	if failed, ok := errors.AsType[*cache.BulkError](err); ok {
		for i, err := range failed.Items {
			if errors.Is(err, cache.ErrUnknownOutcome) {
				fmt.Println(keys[i], "may be written")
			} else if err != nil {
				fmt.Println(keys[i], "is not written:", err)
			}
		}
	}
	// Output:
	// 2 of 3
	// t1/1 is not written: cache: create "t1/1": key already exists
}
