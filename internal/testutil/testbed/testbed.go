// Package testbed runs the same test on the memory store, a real etcd and a real
// PostgreSQL, with the same faults on each.
package testbed

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// A Bed is an empty store of a test's own, and the means to disturb it. Its
// methods end the test if they fail, so call them on the test's goroutine.
type Bed struct {
	// Store is for the code under test.
	Store *storetest.Faulty
	// Direct is for an outside writer. Cuts and Store's faults do not touch it.
	Direct store.Store

	t      testing.TB
	server server
	links  []*Link // the first carries Store
}

// A server is what differs between the backends.
type server interface {
	connect() *Link
	compact(store.Revision) error
	restart(links []*Link)
	backup() (restore func())
}

// Each runs fn in the subtests "memory", "etcd" and "postgres".
func Each(t *testing.T, fn func(t *testing.T, b *Bed)) {
	t.Helper()
	t.Run("memory", func(t *testing.T) { fn(t, Memory(t)) })
	t.Run("etcd", func(t *testing.T) { fn(t, Etcd(t)) })
	t.Run("postgres", func(t *testing.T) { fn(t, Postgres(t)) })
}

func newBed(t testing.TB, srv server, direct store.Store) *Bed {
	b := &Bed{Direct: direct, t: t, server: srv}
	b.Store = b.Link().Store
	return b
}

// Link opens another way to the store, with faults and cuts of its own.
func (b *Bed) Link() *Link {
	b.t.Helper()
	l := b.server.connect()
	l.t = b.t
	b.links = append(b.links, l)
	return l
}

// Cut is [Link.Cut] for b.Store.
func (b *Bed) Cut() { b.links[0].Cut() }

// Heal is [Link.Heal] for b.Store.
func (b *Bed) Heal() {
	b.t.Helper()
	b.links[0].Heal()
}

// Compact discards the history before rev, if it is still there.
func (b *Bed) Compact(rev store.Revision) {
	b.t.Helper()
	require.NoError(b.t, b.server.compact(rev))
}

// Restart restarts etcd, or on the other stores cuts and heals each link. A cut
// link stays cut; the others work again when it returns.
func (b *Bed) Restart() {
	b.t.Helper()
	b.server.restart(b.links)
	b.settle()
}

// Backup copies the store, which nothing may be writing to meanwhile. restore,
// which may be called more than once, puts the copy in the store's place without
// a revision bump. A cut link stays cut; the others work again when it returns.
func (b *Bed) Backup() (restore func()) {
	b.t.Helper()
	replace := b.server.backup()
	return func() {
		b.t.Helper()
		replace()
		b.settle()
	}
}

// settle waits for clients to reconnect. Until one has noticed that its
// connection is gone, its next write would have an unknown outcome.
func (b *Bed) settle() {
	b.t.Helper()
	b.Revision()
	for _, l := range b.links {
		if !l.cut {
			revision(b.t, l.inner)
		}
	}
}

// Put writes a key through Direct.
func (b *Bed) Put(key, value string) store.Revision {
	b.t.Helper()
	return b.Commit(store.Txn{Puts: []store.Put{{Key: key, Value: []byte(value)}}})
}

// Delete deletes a key through Direct.
func (b *Bed) Delete(key string) store.Revision {
	b.t.Helper()
	return b.Commit(store.Txn{Deletes: []store.Range{{Key: key}}})
}

// Commit commits txn through Direct.
func (b *Bed) Commit(txn store.Txn) store.Revision {
	b.t.Helper()
	res, err := b.Direct.Commit(context.Background(), txn)
	require.NoError(b.t, err)
	return res.Revision
}

// Revision returns the store's revision.
func (b *Bed) Revision() store.Revision {
	b.t.Helper()
	return revision(b.t, b.Direct)
}

// Dump returns what the store holds under prefix, by whole key.
func (b *Bed) Dump(prefix string) map[string]store.KeyValue {
	b.t.Helper()
	kvs := make(map[string]store.KeyValue)
	for page, err := range b.Direct.Read(context.Background(), store.ReadRequest{Ranges: []store.Range{{Key: prefix, Prefix: true}}}) {
		require.NoError(b.t, err)
		for _, kv := range page.KVs {
			kvs[kv.Key] = kv
		}
	}
	return kvs
}

func revision(t testing.TB, st store.Store) (rev store.Revision) {
	t.Helper()
	for page, err := range st.Read(context.Background(), store.ReadRequest{Ranges: []store.Range{{Key: "\x00"}}, KeysOnly: true}) {
		require.NoError(t, err)
		rev = page.Revision
	}
	return rev
}
