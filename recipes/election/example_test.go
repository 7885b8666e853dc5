package election_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/election"
	"github.com/metacache/metacache/store/memory"
)

// Here must(v, err) returns v, and panics if there is an error.
func ExampleElection() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	owners := must(cache.NewMap(c, "owners/", cache.String()))
	e := must(election.Open(ctx, c, "controller/"))
	defer e.Close()

	term, err := e.Campaign(ctx, "broker-1") // waits to win
	if err != nil {
		log.Fatal(err)
	}
	_, err = owners.Put(term.Context(), "orders", "broker-2", term.Guard())
	fmt.Println(must(e.Leader()).Name, "wrote:", err == nil)

	if err := term.Resign(); err != nil {
		log.Fatal(err)
	}
	_, err = owners.Put(ctx, "orders", "broker-3", term.Guard())
	fmt.Println("deposed:", errors.Is(err, election.ErrDeposed))
	// Output:
	// broker-1 wrote: true
	// deposed: true
}
