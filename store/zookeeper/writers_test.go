package zookeeper_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

func (c client) recreate(name string, lease store.LeaseID) {
	c.t.Helper()
	c.commit(store.Txn{Deletes: []store.Range{{Key: c.root + name}}})
	c.commit(store.Txn{Puts: c.puts(name, "new", lease)})
}

// The node has version 0 both times, so only its stamp tells them apart.
func TestAnotherStoresRecreationFailsAGuard(t *testing.T) {
	t.Parallel()
	for _, condition := range []store.Condition{store.CreatedAt, store.ModifiedAt} {
		cfg := config(t)
		c, other := dial(t, cfg), dial(t, cfg)
		rev := c.put("table", "old")
		c.BeforeNextSend(func() { other.recreate("table", 0) })
		err := c.try(store.Txn{Guards: []store.Guard{{Key: c.root + "table", Condition: condition, Revision: rev}}, Puts: c.puts("partition", "", 0)})
		require.ErrorIs(t, err, store.ErrConflict)
		c.holds("table", "new")
	}
}

func TestAPutDoesNotLandOnAnotherLease(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	c, other := dial(t, cfg), dial(t, cfg)
	c.put("a", "old")
	c.BeforeNextSend(func() { other.recreate("a", other.grant(time.Minute)) })
	requireRefusal(t, c.try(store.Txn{Puts: c.puts("a", "durable", 0)}), "cannot change the lease")
	c.holds("a", "new")
}

func TestAPrefixDeleteTakesAnotherStoresCreation(t *testing.T) {
	t.Parallel()
	for _, tc := range [][2]string{{"dir/", "dir/new"}, {"key/", "key/new"}, {"key/", "key/deep/new"}, {"key/o", "key/other"}, {"none/", "none/deep/new"}} {
		cfg := config(t)
		c, other := dial(t, cfg), dial(t, cfg)
		c.commit(store.Txn{Puts: append(c.puts("key", "", 0), append(c.puts("key/old", "", 0), c.puts("dir/old", "", 0)...)...)})
		c.BeforeNextSend(func() { other.put(tc[1], "") })
		c.commit(store.Txn{Deletes: []store.Range{{Key: c.root + tc[0], Prefix: true}}, Puts: c.puts("done", "", 0)})
		left, err := c.read(0)
		require.NoError(t, err)
		require.NotContains(t, left, tc[1])
	}
}

func TestAForeignCreationFailsAnAbsentGuard(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	c, f := dial(t, cfg), newForeigner(t, cfg.Servers[0])
	c.put("a", "")
	c.BeforeNextSend(func() {
		f.do(func(m *wire.Multi) {
			m.Create(c.root+"dir", nil, open, false)
			m.Create(c.root+"dir/lock", []byte("theirs"), open, false)
		})
	})
	require.ErrorIs(t, c.try(store.Txn{Guards: []store.Guard{{Key: c.root + "dir/lock", Condition: store.Absent}}, Puts: c.puts("b", "", 0)}), store.ErrConflict)
	c.holds("a", "", "dir/lock", "theirs")
}

func TestAForeignWriteThatSlipsPastIsReported(t *testing.T) {
	t.Parallel()
	for _, onLease := range []bool{false, true} {
		cfg := config(t)
		c, f := dial(t, cfg), newForeigner(t, cfg.Servers[0])
		var lease store.LeaseID
		if onLease {
			lease = c.grant(time.Minute)
		}
		slips := func(txn store.Txn, path string, foreign func(*wire.Multi)) {
			t.Helper()
			c.BeforeNextSend(func() { f.do(foreign) })
			err := c.try(txn)
			require.ErrorIs(t, err, zookeeper.ErrForeignWrite)
			require.ErrorIs(t, err, store.ErrUnknownOutcome)
			require.ErrorContains(t, err, path)
		}
		table := c.root + "table"
		recreate := func(ephemeral bool) func(*wire.Multi) {
			return func(m *wire.Multi) {
				m.Delete(table)
				m.Create(table, []byte("theirs"), open, ephemeral)
			}
		}
		alive := store.Guard{Key: table, Condition: store.CreatedAt, Revision: c.put("table", "old")}
		slips(store.Txn{Guards: []store.Guard{alive}, Puts: c.puts("one", "", lease)}, table, recreate(false))
		slips(store.Txn{Deletes: []store.Range{{Key: table + "/", Prefix: true}}, Puts: c.puts("two", "", lease)}, table+"/late",
			func(m *wire.Multi) { m.Create(table+"/late", []byte{}, open, false) })
		c.holds("table", "theirs", "table/late", "", "one", "", "two", "")

		// One that was over before the call is simply deleted.
		c.commit(store.Txn{Deletes: []store.Range{{Key: table + "/", Prefix: true}}})
		slips(store.Txn{Puts: append(c.puts("table", "ours", 0), c.puts("three", "", lease)...)}, table, recreate(true))
	}
}

func TestAGuardedKeyThatLosesItsDataIsReported(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	c, f := dial(t, cfg), newForeigner(t, cfg.Servers[0])
	for i, lease := range []store.LeaseID{0, c.grant(time.Minute)} {
		table := fmt.Sprint("table", i)
		alive := []store.Guard{{Key: c.root + table, Condition: store.CreatedAt, Revision: c.put(table, "old")}}
		c.BeforeNextSend(func() { f.do(func(m *wire.Multi) { m.SetData(c.root+table, []byte("new")) }) })
		c.commit(store.Txn{Guards: alive, Puts: c.puts(table+"/a", "", lease)})
		c.BeforeNextSend(func() { f.do(func(m *wire.Multi) { m.SetData(c.root+table, nil) }) })
		require.ErrorIs(t, c.try(store.Txn{Guards: alive, Puts: c.puts(table+"/b", "", lease)}), zookeeper.ErrForeignWrite)
	}
}

func TestACommitOnALeaseIsInDoubtIfTheWatchMissesIt(t *testing.T) {
	t.Parallel()
	direct := config(t)
	c, _, link := dialApart(t, direct)
	f, lease, table := newForeigner(t, direct.Servers[0]), c.grant(time.Minute), c.root+"table"
	alive := []store.Guard{{Key: table, Condition: store.CreatedAt, Revision: c.put("table", "old")}}
	c.commit(store.Txn{Puts: c.puts("first", "", lease)}) // the next does not wait for the link
	link.Blackhole()
	f.do(func(m *wire.Multi) {
		m.Delete(table)
		m.Create(table, []byte("theirs"), open, false)
	})
	sent := testbed.Go(func() (store.Result, error) {
		return c.Commit(t.Context(), store.Txn{Guards: alive, Puts: c.puts("a", "", lease)})
	})
	require.Eventually(t, func() bool { return f.get(c.root+"a").Code == wire.OK }, patience, time.Millisecond)
	link.Cut()
	_, err := sent()
	require.ErrorIs(t, err, store.ErrUnknownOutcome)
}

func TestPlainNodesBothWays(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	f := newForeigner(t, cfg.Servers[0])
	f.do(func(m *wire.Multi) {
		m.Create(cfg.Root, []byte("the root is no key"), open, false)
		m.Create(cfg.Root+"/dir", nil, open, false)
		m.Create(cfg.Root+"/dir/a", []byte("1"), open, false)
		m.Create(cfg.Root+"/empty", []byte{}, open, false)
	})
	c := dial(t, cfg)
	c.holds("dir/a", "1", "empty", "")
	require.Equal(t, wire.NoNode, f.get(cfg.Root+".metacache").Code, "a store that only reads creates nothing")

	rev := c.put("ours/deep/b", "2")
	got := f.get(c.root + "ours/deep/b")
	require.Equal(t, "2", string(got.Data))
	require.EqualValues(t, rev, got.Stat.Czxid)

	// A prefix delete tidies away our own directory, and leaves theirs.
	c.commit(store.Txn{Deletes: []store.Range{{Key: c.root + "dir/", Prefix: true}, {Key: c.root + "ours/", Prefix: true}}})
	require.Equal(t, wire.OK, f.get(c.root+"dir").Code)
	require.Equal(t, wire.NoNode, f.get(c.root+"ours").Code)

	// No event can say that a node which was created long ago has become a key.
	w := c.watch()
	f.do(func(m *wire.Multi) { m.SetData(c.root+"dir", []byte("now a key")) })
	_, err := events(w)
	require.ErrorIs(t, err, store.ErrCompacted)
	c.holds("dir", "now a key", "empty", "")

	w = c.watch()
	f.do(func(m *wire.Multi) { m.SetData(c.root+"dir", nil) })
	b, err := events(w)
	require.NoError(t, err)
	require.Equal(t, []store.Event{{KeyValue: store.KeyValue{Key: c.root + "dir", Modified: b.Revision}, Deleted: true}}, b.Events)
}

func TestAnyStoreCanWriteAKeyThatKeepsItsLease(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	behind, proxies := viaProxies(t, cfg)
	owner := dial(t, cfg)
	owner.put("first", "")
	other := dial(t, behind)
	lease := owner.grant(time.Minute)
	proxies[0].Delay(50 * time.Millisecond) // so the other has not heard of the key yet
	owner.commit(store.Txn{Puts: owner.puts("a", "1", lease)})
	other.commit(store.Txn{Puts: other.puts("a", "2", lease)})
	require.ErrorIs(t, other.try(store.Txn{Puts: other.puts("b", "", lease)}), store.ErrLeaseNotFound)
	owner.holds("first", "", "a", "2")
}

func TestADescriptionSeesWhatAnotherProgramCreatedBeforeTheCall(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	f := newForeigner(t, cfg.Servers[0])
	cfg, proxies := viaProxies(t, cfg)
	c := dial(t, cfg)
	c.put("a", "")
	theirs := c.root + "theirs"
	proxies[0].Delay(50 * time.Millisecond) // so the store has not heard of the node yet
	for _, again := range []bool{false, true} {
		f.do(func(m *wire.Multi) {
			if again {
				m.Delete(theirs)
			}
			m.Create(theirs, []byte("x"), open, false)
		})
		res, err := c.Commit(t.Context(), store.Txn{Puts: c.puts("a", "", 0), Describe: []string{theirs}})
		require.NoError(t, err)
		require.EqualValues(t, f.get(theirs).Stat.Czxid, res.Described[0].Created)
		c.holds("a", "", "theirs", "x")
	}
}

func TestACommitThatIsOvertakenPlansAgain(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	c, other := dial(t, cfg), dial(t, cfg)
	c.put("a", "")
	left := 5
	c.BeforeEachSend(func() {
		if left--; left > 0 {
			other.recreate("a", 0)
		}
	})
	c.put("a", "ours")
	require.Zero(t, left)
	c.holds("a", "ours")

	// One that runs out of time says why, and has written nothing.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	left = 3
	c.BeforeEachSend(func() {
		if left--; left == 0 {
			cancel()
		}
		other.recreate("a", 0)
	})
	_, err := c.Commit(ctx, store.Txn{Puts: c.puts("a", "late", 0)})
	require.ErrorIs(t, err, context.Canceled)
	requireRefusal(t, err, "overtaken")
	c.holds("a", "new")
}

// Jobs add partitions as fast as they can while their table is dropped. Stores that
// share their stamps are never taken for foreign writers, and no partition is left.
func TestADropAmidCreations(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	stores := []client{dial(t, cfg), dial(t, cfg)}
	table, partitions := store.Range{Key: stores[0].root + "table"}, store.Range{Key: stores[0].root + "partitions/", Prefix: true}
	leases := []store.LeaseID{0, 0, stores[0].grant(time.Minute), stores[1].grant(time.Minute)}
	for round := range 10 {
		c := stores[round%2]
		alive := []store.Guard{{Key: table.Key, Condition: store.CreatedAt, Revision: c.put("table", "")}}
		w := c.watch()
		var jobs errgroup.Group
		for job, lease := range leases {
			jobs.Go(func() (err error) {
				for i := 0; i < 10 && err == nil; i++ {
					err = stores[job%2].try(store.Txn{Guards: alive, Puts: c.puts(fmt.Sprintf("partitions/%d/%d", job, i), "", lease)})
				}
				if errors.Is(err, store.ErrConflict) {
					return nil
				}
				return err
			})
		}
		_, err := events(w)
		require.NoError(t, errors.Join(err, c.try(store.Txn{Deletes: []store.Range{table, partitions}}), jobs.Wait()))
		c.holds()
	}
}
