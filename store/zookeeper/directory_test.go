package zookeeper_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// Programs take locks with such nodes. Taken for a directory, one would be deleted to
// make room for our key, and then both sides would hold the lock.
func TestAnEphemeralNodeWithNullDataIsAKey(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	c, f := dial(t, cfg), newForeigner(t, cfg.Servers[0])
	c.put("a", "1")
	lock := c.root + "lock"
	f.do(func(m *wire.Multi) { m.Create(lock, nil, open, true) })
	theirs := f.get(lock).Stat

	err := c.try(store.Txn{Guards: []store.Guard{{Key: lock, Condition: store.Absent}}, Puts: c.puts("lock", "ours", 0)})
	var conflict *store.ConflictError
	require.ErrorAs(t, err, &conflict)
	requireRefusal(t, c.try(store.Txn{Puts: c.puts("lock", "ours", 0)}), "cannot change the lease")
	require.Equal(t, theirs, f.get(lock).Stat)
	c.holds("a", "1", "lock", "")
}

func TestAPrefixDeleteRemovesDirectoriesThatHaveNoKeysLeft(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	c, f := dial(t, cfg), newForeigner(t, cfg.Servers[0])
	c.put("table/partitions/0", "")
	c.commit(store.Txn{Deletes: []store.Range{{Key: c.root + "table/partitions/0"}}})

	res, err := c.Commit(t.Context(), store.Txn{Deletes: []store.Range{{Key: c.root + "table/", Prefix: true}}})
	require.NoError(t, err)
	require.Zero(t, res.Deleted)
	require.Equal(t, wire.NoNode, f.get(c.root+"table").Code)
}

func TestAParentOfTheStampsThatHasJustGoneIsMadeAgain(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	f, stamps := newForeigner(t, cfg.Servers[0]), cfg.Root+".metacache"
	f.do(func(m *wire.Multi) {
		m.Create(cfg.Root, nil, open, false)
		m.Create(stamps, nil, open, false)
	})
	cfg, proxies := viaProxies(t, cfg)
	c := dial(t, cfg)
	c.BeforeNextSend(func() {
		proxies[0].Delay(20 * time.Millisecond) // so that the store acts before it hears of this
		f.do(func(m *wire.Multi) { m.Delete(stamps) })
	})
	c.put("a", "1")
}
