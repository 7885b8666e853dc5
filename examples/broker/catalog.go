package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/metacache/metacache/cache"
)

// A table is the body of a request to create one.
type table struct {
	Partitions int               `json:"partitions"`
	Config     map[string]string `json:"config,omitempty"`
}

// A storedTable has an incarnation of its own for clients to hold, since a key's Created
// changes when the data moves to another store.
type storedTable struct {
	Format int `json:"format,omitempty"`
	table
	Incarnation int64 `json:"incarnation,omitempty"`
}

// newTable takes the incarnation from the clock, so that it rises on any store.
func newTable(t table) storedTable { return storedTable{1, t, time.Now().UnixMicro()} }

// incarnation falls back on Created for a table that was stored without one.
func incarnation(e *cache.Entry[storedTable]) int64 {
	return cmp.Or(e.Value().Incarnation, int64(e.Created()))
}

type tableInfo struct {
	table
	Incarnation int64 `json:"incarnation"`
}

// maxNewPartitions lets a table and its partitions be created in one transaction.
const maxNewPartitions = 100

var errTableGone = errors.New("that incarnation of the table was dropped")

// named says which name a "not found" is about.
func named(what, name string, err error) error {
	if errors.Is(err, cache.ErrNotFound) {
		return fmt.Errorf("%s %q: %w", what, name, cache.ErrNotFound)
	}
	return err
}

func names(keys []string, err error) ([]string, error) {
	all := make([]string, len(keys))
	for i, key := range keys {
		all[i] = unescape(key)
	}
	slices.Sort(all)
	return all, err
}

func (b *broker) listDatabases(*request, none) ([]string, error) {
	return names(b.databases.At(b.cache.Snapshot()).Children(""))
}

func (b *broker) createDatabase(r *request, _ none) (none, error) {
	_, err := b.databases.Create(r.ctx, r.key("db"), struct{}{})
	return none{}, err
}

// dropDatabase is one step, and reads no table, whatever the database holds.
func (b *broker) dropDatabase(r *request, _ none) (none, error) {
	key := r.key("db")
	_, err := b.cache.Txn(r.ctx, func(tx *cache.Tx) error {
		return errors.Join(b.databases.In(tx).Delete(key), tx.DeletePrefix("tables/"+key+"/"), dropPartitions(tx, key))
	})
	return none{}, named("database", r.PathValue("db"), err)
}

func dropPartitions(tx *cache.Tx, parent string) (err error) {
	for _, kind := range []string{"partitions/", "ends/", "records/"} {
		err = errors.Join(err, tx.DeletePrefix(kind+parent+"/"))
	}
	return err
}

func (b *broker) listTables(r *request, _ none) ([]string, error) {
	s := b.cache.Snapshot()
	if _, err := b.databases.At(s).Get(r.key("db")); err != nil {
		return nil, named("database", r.PathValue("db"), err)
	}
	return names(b.tables.At(s).Children(r.key("db")))
}

func (b *broker) createTable(r *request, t table) (tableInfo, error) {
	if t.Partitions < 1 || t.Partitions > maxNewPartitions {
		return tableInfo{}, fmt.Errorf("%w: partitions must be from 1 to %d", errBadRequest, maxNewPartitions)
	}
	key, stored := r.key("db", "table"), newTable(t)
	_, err := b.cache.Txn(r.ctx, func(tx *cache.Tx) error {
		// Reading the database makes this fail if it is dropped meanwhile.
		if _, err := b.databases.In(tx).Get(r.key("db")); err != nil {
			return named("database", r.PathValue("db"), err)
		}
		err := b.tables.In(tx).Create(key, stored)
		for n := 0; n < t.Partitions && err == nil; n++ {
			err = b.partitions.In(tx).Put(fmt.Sprint(key, "/", n), struct{}{})
		}
		return err
	})
	return tableInfo{t, stored.Incarnation}, err
}

func (b *broker) getTable(r *request, _ none) (tableInfo, error) {
	return describeTable(r)(b.tables.Peek(r.key("db", "table")))
}

func describeTable(r *request) func(*cache.Entry[storedTable], error) (tableInfo, error) {
	return func(e *cache.Entry[storedTable], err error) (tableInfo, error) {
		if err == nil && r.incarnation != 0 && r.incarnation != incarnation(e) {
			err = fmt.Errorf("%w: %w", cache.ErrConflict, errTableGone)
		}
		if err != nil {
			return tableInfo{}, named("table", r.PathValue("table"), err)
		}
		return tableInfo{e.Value().table, incarnation(e)}, nil
	}
}

// sameTable guards the incarnation that the request names, if it names one.
func (b *broker) sameTable(r *request) cache.Guard {
	key := r.key("db", "table")
	if r.incarnation == 0 {
		return b.tables.IfPresent(key).WithCause(cache.ErrNotFound)
	}
	created := cache.Revision(math.MaxInt64) // which no key has
	if e := b.meantTable(r); e != nil {
		created = e.Created()
	}
	return b.tables.IfCreatedAt(key, created).WithCause(errTableGone)
}

// meantTable returns the incarnation that the request names, or nil if the cache does not have it.
func (b *broker) meantTable(r *request) *cache.Entry[storedTable] {
	e, err := b.tables.Peek(r.key("db", "table"))
	if err != nil || incarnation(e) != r.incarnation {
		return nil
	}
	return e
}

func (b *broker) configureTable(r *request, config map[string]string) (tableInfo, error) {
	if config == nil {
		return tableInfo{}, fmt.Errorf("%w: the body must be an object; {} clears the configuration", errBadRequest)
	}
	return describeTable(r)(b.tables.Update(r.ctx, r.key("db", "table"), func(t storedTable) (storedTable, error) {
		t.Config = config
		return t, nil
	}, b.sameTable(r)))
}

func (b *broker) dropTable(r *request, _ none) (none, error) {
	key := r.key("db", "table")
	_, err := b.cache.Txn(r.ctx, func(tx *cache.Tx) error {
		return errors.Join(b.tables.In(tx).Delete(key), dropPartitions(tx, key))
	}, b.sameTable(r))
	return none{}, named("table", r.PathValue("table"), err)
}

type partitionInfo struct {
	Partition int `json:"partition"`
}

func (b *broker) addPartition(r *request, _ none) (added partitionInfo, err error) {
	key := r.key("db", "table")
	_, err = b.cache.Txn(r.ctx, func(tx *cache.Tx) error {
		return b.tables.In(tx).Update(key, func(t storedTable) (storedTable, error) {
			added.Partition = t.Partitions
			t.Partitions++
			return t, b.partitions.In(tx).Create(fmt.Sprint(key, "/", added.Partition), struct{}{})
		})
	}, b.sameTable(r))
	return added, named("table", r.PathValue("table"), err)
}
