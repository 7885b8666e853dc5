package main

import (
	"context"
	"encoding/json"

	"github.com/cilium/statedb"
	"github.com/cilium/statedb/index"

	"github.com/metacache/metacache/store"
)

// insertsPerTxn is how many changes statedb gets in one write transaction.
const insertsPerTxn = 128

// An object is a partition in statedb, with the revisions that a guarded write needs.
type object struct {
	key               string
	created, modified store.Revision
	partition
}

func (*object) TableHeader() []string { return []string{"Key"} }
func (o *object) TableRow() []string  { return []string{o.key} }

var (
	objectsByKey = statedb.Index[*object, string]{
		Name:       "key",
		FromObject: func(o *object) index.KeySet { return index.NewKeySet(index.String(o.key)) },
		FromKey:    index.String,
		Unique:     true,
	}
	objectsByBroker = statedb.Index[*object, int]{
		Name: "broker",
		FromObject: func(o *object) index.KeySet {
			return index.NewKeySet(brokerKey(o.Replicas[0]), brokerKey(o.Replicas[1]), brokerKey(o.Replicas[2]))
		},
		FromKey: brokerKey,
	}
)

func brokerKey(broker int) index.Key { return index.Uint16(uint16(broker)) }

// A stateDBFollower uses statedb as its guide advises: a table of pointers to
// immutable objects, a non-unique index with several keys for each, and many
// inserts in a transaction. It collects no metrics.
type stateDBFollower struct {
	db    *statedb.DB
	table statedb.RWTable[*object]
	watch store.Watcher
}

func openStateDB(ctx context.Context, st store.Store) follower {
	db := statedb.New()
	check(db.Start())
	f := stateDBFollower{db, statedb.MustNewTable(db, "partitions", objectsByKey, objectsByBroker), must(st.Watch(ctx, store.WatchRequest{Prefix: "/b/"}))}
	txn := db.WriteTxn(f.table)
	for page, err := range st.Read(ctx, store.ReadRequest{Ranges: []store.Range{{Key: "/b/", Prefix: true}}}) {
		check(err)
		for _, kv := range page.KVs {
			f.insert(txn, kv)
		}
	}
	txn.Commit()
	return f
}

func (f stateDBFollower) insert(txn statedb.WriteTxn, kv store.KeyValue) {
	o := &object{key: kv.Key[len("/b/"):], created: kv.Created, modified: kv.Modified}
	check(json.Unmarshal(kv.Value, &o.partition))
	_, _, err := f.table.Insert(txn, o)
	check(err)
}

func (f stateDBFollower) catchUp(rev store.Revision) {
	for at := store.Revision(0); at < rev; {
		txn := f.db.WriteTxn(f.table)
		for inserts := 0; inserts < insertsPerTxn && at < rev; {
			batch := must(f.watch.Next())
			for _, ev := range batch.Events {
				f.insert(txn, ev.KeyValue)
			}
			at, inserts = batch.Revision, inserts+len(batch.Events)
		}
		txn.Commit()
	}
}

func (f stateDBFollower) subscribe(rev store.Revision) func() int {
	txn := f.db.WriteTxn(f.table)
	changes := must(f.table.Changes(txn))
	txn.Commit()
	var at store.Revision
	take := func() (seen int, more <-chan struct{}) {
		batch, more := changes.Next(f.db.ReadTxn())
		for change := range batch {
			seen, at = seen+1, change.Object.modified
		}
		return seen, more
	}
	_, more := take() // the current state
	done := make(chan int)
	go func() {
		total := 0
		for seen := 0; at < rev; total += seen {
			<-more
			seen, more = take()
		}
		changes.Close()
		done <- total
	}()
	return func() int { return <-done }
}

func (f stateDBFollower) scan(broker int) (found, epochs int) {
	for o := range f.table.List(f.db.ReadTxn(), objectsByBroker.Query(broker)) {
		found, epochs = found+1, epochs+o.Epoch
	}
	return found, epochs
}

func (f stateDBFollower) close() {
	f.watch.Close()
	check(f.db.Stop())
}
