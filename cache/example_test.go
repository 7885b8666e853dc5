package cache_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

type Table struct{ Partitions int }

type Partition struct{ Leader string }

// The examples use the memory store, where a broker passes etcd.New(client). In
// them, must(v, err) returns v, and panics if there is an error.
func ExampleCache() {
	ctx, st := context.Background(), memory.New()
	here, err := cache.Open(ctx, st, "/broker/", cache.WithMaxBytes(256<<20), cache.WithMaxStaleness(10*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer here.Close()
	there := must(cache.Open(ctx, st, "/broker/")) // as on another broker
	defer there.Close()
	ours := must(cache.NewMap(here, "owners/", cache.String()))
	theirs := must(cache.NewMap(there, "owners/", cache.String()))

	must(theirs.Put(ctx, "orders", "broker-2"))
	if err := here.Sync(ctx); err != nil { // reads now see every earlier write
		log.Fatal(err)
	}
	fmt.Println(must(ours.Get(ctx, "orders")).Value())
	// Output: broker-2
}

func ExampleMap() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	tables := must(cache.NewMap(c, "tables/", cache.JSON[Table]()))

	if _, err := tables.Get(ctx, "t1"); errors.Is(err, cache.ErrNotFound) {
		must(tables.Create(ctx, "t1", Table{Partitions: 1}))
	}
	must(tables.Update(ctx, "t1", func(t Table) (Table, error) {
		t.Partitions++
		return t, nil
	}))
	e := must(tables.Get(ctx, "t1")) // from memory
	fmt.Println(e.Key(), e.Value().Partitions)
	// Output: t1 2
}

func ExampleMirror() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	partitions := must(cache.NewMirror(ctx, c, "partitions/", cache.JSON[Partition]()))
	for _, key := range []string{"t1/1", "t2/0", "t1/0"} {
		must(partitions.Put(ctx, key, Partition{Leader: "b1"}))
	}

	for e, err := range partitions.Prefix("t1/") {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(e.Key(), e.Value().Leader)
	}
	fmt.Println(must(partitions.Children("")))
	// Output:
	// t1/0 b1
	// t1/1 b1
	// [t1 t2]
}

func ExampleSnapshot() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	tables := must(cache.NewMirror(ctx, c, "tables/", cache.JSON[Table]()))
	must(tables.Put(ctx, "t1", Table{}))

	snap := c.Snapshot()
	must(tables.Delete(ctx, "t1"))
	fmt.Println(must(tables.At(snap).Len()), "then,", must(tables.Len()), "now")
	// Output: 1 then, 0 now
}

func ExampleIndex() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	partitions := must(cache.NewMirror(ctx, c, "partitions/", cache.JSON[Partition]()))
	must(partitions.Put(ctx, "t1/0", Partition{Leader: "b1"}))
	must(partitions.Put(ctx, "t1/1", Partition{Leader: "b2"}))

	byLeader := cache.NewIndex(partitions, func(e *cache.Entry[Partition]) []string {
		return []string{e.Value().Leader}
	})
	for e, err := range byLeader.Find("b2") {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(e.Key())
	}
	// Output: t1/1
}

func ExampleEvent() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	tables := must(cache.NewMirror(ctx, c, "tables/", cache.JSON[Table]()))
	must(tables.Put(ctx, "t1", Table{}))

	for ev, err := range tables.Watch(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%v %q\n", ev.Kind, ev.Key)
		switch ev.Kind {
		case cache.Synced: // the current state is complete, and changes follow
			must(tables.Delete(ctx, "t1"))
		case cache.Deleted:
			return
		}
	}
	// Output:
	// created "t1"
	// synced ""
	// deleted "t1"
}

func ExampleGuard() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	tables := must(cache.NewMap(c, "tables/", cache.JSON[Table]()))
	partitions := must(cache.NewMap(c, "partitions/", cache.JSON[Partition]()))
	errDropped := errors.New("the table was dropped")

	table := must(tables.Create(ctx, "t1", Table{}))
	must(tables.Delete(ctx, "t1"))
	must(tables.Create(ctx, "t1", Table{})) // the same name, but another table

	_, err := partitions.Create(ctx, "t1/0", Partition{}, cache.IfAlive(table).WithCause(errDropped))
	fmt.Println(errors.Is(err, cache.ErrConflict), errors.Is(err, errDropped))
	// Output: true true
}

func ExampleTx() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	tables := must(cache.NewMap(c, "tables/", cache.JSON[Table]()))
	partitions := must(cache.NewMirror(ctx, c, "partitions/", cache.JSON[Partition]()))
	must(tables.Put(ctx, "t1", Table{Partitions: 1}))
	must(partitions.Put(ctx, "t1/0", Partition{}))

	_, err := c.Txn(ctx, func(tx *cache.Tx) error {
		if err := tables.In(tx).Delete("t1"); err != nil {
			return err
		}
		return tx.DeletePrefix("partitions/t1/")
	})
	fmt.Println(must(partitions.Len()), err)
	// Output: 0 <nil>
}

func ExampleTxCollection_Prefix() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	tables := must(cache.NewMap(c, "tables/", cache.JSON[Table]()))
	partitions := must(cache.NewMirror(ctx, c, "partitions/", cache.JSON[Partition]()))
	must(tables.Put(ctx, "t1", Table{Partitions: 1}))
	must(partitions.Put(ctx, "t1/0", Partition{}))

	_, err := c.Txn(ctx, func(tx *cache.Tx) error {
		found, err := partitions.In(tx).Prefix("t1/")
		if err != nil {
			return err
		}
		if len(found) > 0 {
			return errors.New("the table still has partitions")
		}
		return tables.In(tx).Delete("t1")
	})
	fmt.Println(err)
	// Output: the table still has partitions
}

func ExampleWithGroupCommit() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	keys := []string{"t1/0", "t1/1", "t1/2"}

	partitions := must(cache.NewMirror(ctx, c, "partitions/", cache.JSON[Partition](), cache.WithGroupCommit()))
	var writers sync.WaitGroup
	for _, key := range keys {
		writers.Go(func() { must(partitions.Put(ctx, key, Partition{Leader: "b2"})) })
	}
	writers.Wait()
	fmt.Println(must(partitions.Len()))
	// Output: 3
}

func ExampleSession() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	brokers := must(cache.NewMirror(ctx, c, "brokers/", cache.String()))

	s := must(c.NewSession(ctx, 10*time.Second))
	must(brokers.Create(ctx, "b1", "b1.example:9092", cache.WithSession(s)))
	fmt.Println(must(brokers.Len()), "registered") // serve until s.Context() ends

	if err := s.Close(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(must(brokers.Len()), "registered")
	// Output:
	// 1 registered
	// 0 registered
}

func ExampleCache_Audit() {
	ctx := context.Background()
	c := must(cache.Open(ctx, memory.New(), "/broker/"))
	defer c.Close()
	must(must(cache.NewMirror(ctx, c, "tables/", cache.JSON[Table]())).Put(ctx, "t1", Table{}))

	report, err := c.Audit(ctx)
	if err != nil {
		log.Fatal(err) // it could not compare
	}
	fmt.Println(report.Mismatched, "of", report.Checked, "keys differ")
	for _, d := range report.Differences {
		fmt.Printf("%q: %s\n", d.Prefix+d.Key, d.Problem)
	}
	// Output: 0 of 1 keys differ
}

func ExampleWithOfflineStart() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "checkpoint"))
	defer os.RemoveAll(dir)
	st := storetest.Wrap(memory.New())
	start := func() (*cache.Cache, *cache.Mirror[Table]) {
		c, err := cache.Open(ctx, st, "/broker/", cache.WithCheckpoint(dir), cache.WithOfflineStart(3*time.Second))
		return must(c, err), must(cache.NewMirror(ctx, c, "tables/", cache.JSON[Table]()))
	}
	c, tables := start()
	must(tables.Put(ctx, "t1", Table{Partitions: 3}))
	c.Close()

	st.Cut()
	c, tables = start()
	defer c.Close()
	_, err := tables.Get(ctx, "t1")
	fmt.Println(errors.Is(err, cache.ErrStale), must(tables.Peek("t1")).Value().Partitions)
	// Output: true 3
}
