package cmdlog_test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/cmdlog"
	"github.com/metacache/metacache/store/memory"
)

func Example() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "app/"))
	defer c.Close()

	// The state lists tables. A command names a new one, and its effect a directory.
	errExists := errors.New("the table exists")
	log := must(cmdlog.Open(ctx, c, "commands/", cmdlog.Machine[[]string, string, string]{
		Apply: func(tables []string, id cmdlog.ID, name string) ([]string, []string, error) {
			if slices.Contains(tables, name) {
				return nil, nil, errExists
			}
			return append(tables, name), []string{"tables/" + id.String()}, nil
		},
		State: cache.JSON[[]string](), Command: cache.String(), Effect: cache.String(),
		Namespace: "tables/",
		Resource:  func(dir string) string { return dir },
	}))
	defer log.Close()

	id := must(log.Append(ctx, "orders"))
	_, err := log.Append(ctx, "orders")
	fmt.Println("a repeat is rejected:", errors.Is(err, errExists))
	fmt.Println(must(log.State()), "with", must(log.Pending()), "effect pending")

	// A key of our own stands in for the term of an election.
	leaders := must(cache.NewMap(c, "leaders/", cache.String()))
	term := cache.IfAlive(must(leaders.Create(ctx, "executor", "server-1")))
	err = log.Execute(ctx, term, func(ctx context.Context, _, dir string) error {
		fmt.Println("the directory is named after its command:", dir == "tables/"+id.String())
		_, err := leaders.Delete(ctx, "executor")
		return err
	})
	fmt.Println("deposed:", errors.Is(err, cache.ErrConflict))
	// Output:
	// a repeat is rejected: true
	// [orders] with 1 effect pending
	// the directory is named after its command: true
	// deposed: true
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
