package zookeeper_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
)

func TestAWatcherGetsTheDifferenceAfterACut(t *testing.T) {
	t.Parallel()
	direct := config(t)
	cfg, proxies := viaProxies(t, direct)
	c, other := dial(t, cfg), dial(t, direct)
	for _, name := range []string{"kept", "gone", "again"} {
		other.put(name, "new")
	}
	w := c.watch()
	start, err := w.Next()
	require.NoError(t, err)
	proxies[0].Cut()
	unseen := other.commit(store.Txn{Deletes: []store.Range{{Key: c.root + "gone"}}})
	other.recreate("again", 0)
	proxies[0].Heal()

	b, err := events(w)
	require.NoError(t, err)
	require.Len(t, b.Events, 2)
	require.True(t, b.Resumed)
	require.Greater(t, b.Events[0].Created, unseen, "the same bytes, in a new incarnation")
	require.Equal(t, store.Event{KeyValue: store.KeyValue{Key: c.root + "gone", Modified: b.Revision}, Deleted: true}, b.Events[1])
	before, err := c.read(start.Revision)
	require.NoError(t, err)
	require.Len(t, before, 3)
	_, err = c.read(unseen)
	require.ErrorIs(t, err, store.ErrCompacted)

	c.put("next", "")
	b, err = events(w)
	require.NoError(t, err)
	require.False(t, b.Resumed)
}

func TestALostReplyIsAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	for _, onLease := range []bool{false, true} {
		direct := config(t)
		cfg, proxies := viaProxies(t, direct)
		c := dial(t, cfg)
		var lease store.LeaseID
		if onLease {
			lease = c.grant(time.Minute)
		}
		c.commit(store.Txn{Puts: c.puts("first", "", lease)}) // the next needs no reply before it is sent
		w := dial(t, direct).watch()
		c.BeforeNextSend(proxies[0].DropReplies)
		failed := make(chan error)
		go func() { failed <- c.try(store.Txn{Puts: c.puts("a", "once", lease)}) }()
		b, err := events(w)
		require.NoError(t, err)
		proxies[0].Heal()
		err = <-failed
		require.ErrorIs(t, err, store.ErrUnknownOutcome)
		require.NotErrorIs(t, err, store.ErrUnavailable)
		c.holds("first", "", "a", "once")
		c.commit(store.Txn{Guards: []store.Guard{{Key: c.root + "a", Condition: store.ModifiedAt, Revision: b.Events[0].Modified}}})
	}
}

func TestASilentServerIsLeft(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	dial(t, cfg).put("a", "1") // a store with a short timeout could be left in doubt by a slow reply
	cfg.Servers, cfg.Timeout = append(cfg.Servers, cfg.Servers[0]), 12*time.Second
	cfg, proxies := viaProxies(t, cfg)
	proxies[1].Cut()
	c := dial(t, cfg)
	c.holds("a", "1")
	proxies[0].Blackhole()
	proxies[1].Heal()
	c.holds("a", "1")
	proxies[0].Cut() // so that the proxy can close
}

func TestRenewalsDoNotSpoilCommits(t *testing.T) {
	t.Parallel()
	c := dial(t, config(t))
	lease := c.grant(time.Minute)
	ctx, stop := context.WithCancel(t.Context())
	renewed := make(chan error)
	go func() {
		var err error
		for ctx.Err() == nil && err == nil {
			_, err = c.Lease(context.Background(), store.LeaseRequest{Op: store.Renew, ID: lease})
		}
		renewed <- err
	}()
	for i := range 20 {
		c.commit(store.Txn{Puts: c.puts(strconv.Itoa(i), "", lease)})
	}
	stop()
	require.NoError(t, <-renewed)
}

func TestClose(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	c := dial(t, cfg)
	lease, w := c.grant(time.Minute), c.watch()
	rev := c.commit(store.Txn{Puts: c.puts("a", "1", lease)})
	require.NoError(t, c.Close())
	_, err := w.Next()
	require.ErrorIs(t, err, store.ErrClosed)
	_, err = c.read(rev)
	require.ErrorIs(t, err, store.ErrClosed)
	require.ErrorIs(t, c.try(store.Txn{Puts: c.puts("b", "", 0)}), store.ErrClosed)
	_, err = c.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
	require.ErrorIs(t, err, store.ErrClosed)
	dial(t, cfg).holds("a", "1") // a lease keeps its time to live
}

// A watcher lives until it is closed or fails, so a program need not close a failed one.
func TestTheStoreLetsGoOfAWatcherThatHasFailed(t *testing.T) {
	t.Parallel()
	c := dial(t, config(t))
	w := c.watch()
	require.NoError(t, c.Compact(t.Context(), c.put("a", "")))
	for range 2 {
		_, err := events(w)
		require.ErrorIs(t, err, store.ErrCompacted)
	}
	require.True(t, zookeeper.Released(w))
}

func TestARestoreIsNoticed(t *testing.T) {
	t.Parallel()
	e := zkserver.New(t, zkserver.Options{})
	server, direct := e.Members[0], zookeeper.Config{Servers: e.Addrs(), Root: "/app", Timeout: patience}
	earlyConfig, early := viaProxies(t, direct)
	lateConfig, late := viaProxies(t, direct)
	c, passed := dial(t, earlyConfig), dial(t, lateConfig)
	c.put("a", "in the backup")
	c.holds("a", "in the backup")
	backup := filepath.Join(t.TempDir(), "backup")
	require.NoError(t, os.CopyFS(backup, os.DirFS(server.DataDir)))
	var lost store.Revision
	for range 20 {
		lost = c.put("a", "lost")
	}
	lease := c.grant(time.Minute)
	watchers := []store.Watcher{c.watch(), passed.watch()}

	late[0].Cut()
	early[0].Cut()
	require.NoError(t, server.Restore(backup))

	// One store comes back while the zxid is still lower, and the other once it is higher.
	early[0].Heal()
	c.holds("a", "in the backup")
	for c.put("b", "new") < lost+20 {
		continue
	}
	late[0].Heal()
	for _, w := range watchers {
		_, err := events(w)
		require.ErrorIs(t, err, store.ErrRestored)
	}
	passed.holds("a", "in the backup", "b", "new")
	_, err := c.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: lease})
	require.ErrorIs(t, err, store.ErrLeaseNotFound)
}

func TestThreeServers(t *testing.T) {
	t.Parallel()
	e := zkserver.New(t, zkserver.Options{Members: 3})
	cfg := zookeeper.Config{Servers: e.Addrs(), Root: zkserver.NewRoot(), Timeout: patience}
	leader, err := e.Leader()
	require.NoError(t, err)
	var followers []*zkserver.Member
	for _, m := range e.Members {
		if m != leader {
			followers = append(followers, m)
		}
	}

	t.Run("Conformance", func(t *testing.T) {
		cfg := cfg
		cfg.Servers = []string{followers[0].Addr}
		conform(t, cfg, followers[1].Addr)
	})

	// The store starts on the leader, since it can reach no other.
	cfg.Servers = []string{leader.Addr, followers[0].Addr, followers[1].Addr}
	cfg, proxies := viaProxies(t, cfg)
	proxies[1].Cut()
	proxies[2].Cut()
	cfg.Root += "/failover"
	c := dial(t, cfg)
	lease := c.grant(time.Minute)
	c.commit(store.Txn{Puts: c.puts("a", "1", lease)})
	w := c.watch()
	proxies[1].Heal()
	proxies[2].Heal()
	leader.Kill()
	require.NoError(t, e.Await())
	_, err = c.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: lease})
	require.NoError(t, err, "the lease outlives its server")
	c.holds("a", "1")
	rev := c.commit(store.Txn{Puts: c.puts("b", "2", lease)})
	b, err := events(w)
	require.NoError(t, err, "and so does the watcher")
	require.Equal(t, []store.Event{{KeyValue: store.KeyValue{Key: c.root + "b", Value: []byte("2"), Created: rev, Modified: rev, Lease: lease}}}, b.Events)

	// A leader that does not know yet that it has lost its quorum confirms nothing.
	leader, err = e.Leader()
	require.NoError(t, err)
	cfg.Servers = []string{leader.Addr}
	c = dial(t, cfg)
	lease = c.grant(time.Minute)
	require.NoError(t, followers[1-slices.Index(followers, leader)].Freeze())
	briefly := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	_, err = c.Lease(briefly(), store.LeaseRequest{Op: store.Renew, ID: lease})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	for _, err := range c.Read(briefly(), store.ReadRequest{Ranges: []store.Range{{Key: c.root + "a"}}}) {
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
}
