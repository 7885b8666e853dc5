package reconcile_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/reconcile"
	"github.com/metacache/metacache/store/memory"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	root, err := os.MkdirTemp("", "data")
	check(err)
	defer os.RemoveAll(root)
	c, err := cache.Open(ctx, memory.New(), "/broker/")
	check(err)
	defer c.Close()
	partitions, err := cache.NewMirror(ctx, c, "partitions/", cache.String())
	check(err)

	dirs, err := reconcile.OpenDirs(root)
	check(err)
	r, err := reconcile.New(c, partitions, dirs, reconcile.Config{Prefix: "reconcile/", Server: "broker-1"})
	check(err)

	// A server calls Reconcile once at start, and leaves the rest to Run.
	e, err := partitions.Create(ctx, "db/t1/0", "")
	check(err)
	report, err := r.Reconcile(ctx)
	check(err)
	info, err := os.Stat(dirs.Path(e.Key(), e.Created()))
	check(err)
	fmt.Println("created", report.Created[0].Key, info.IsDir())

	_, err = partitions.Delete(ctx, "db/t1/0")
	check(err)
	report, err = r.Reconcile(ctx)
	check(err)
	fmt.Println("removed", report.Removed[0].Key)
	// Output:
	// created db/t1/0 true
	// removed db/t1/0
}
