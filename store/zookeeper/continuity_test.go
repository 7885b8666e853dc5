package zookeeper_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// passZxid writes, without changing any node, until f's server has passed rev.
func (f foreigner) passZxid(rev store.Revision) {
	f.t.Helper()
	for zxid := int64(0); zxid <= int64(rev); {
		r, err := f.conn.Do(f.t.Context(), new(wire.Multi).Request(), nil)
		require.NoError(f.t, err)
		zxid = r.Zxid
	}
}

// follow returns a watcher, and its first batch.
func (c client) follow() (store.Watcher, store.Batch) {
	c.t.Helper()
	w := c.watch()
	first, err := w.Next()
	require.NoError(c.t, err)
	return w, first
}

// requireRestored checks that w ends, before any event, because its history is lost.
func requireRestored(t *testing.T, w store.Watcher) {
	t.Helper()
	b, err := events(w)
	require.Empty(t, b.Events)
	require.ErrorIs(t, err, store.ErrRestored)
}

// The cases share two servers, and set their zxids, so they run one at a time.
func TestW11_AnotherTreeIsNoDeletion(t *testing.T) {
	t.Parallel()
	ours, theirs := zkserver.New(t, zkserver.Options{}).Addrs(), zkserver.New(t, zkserver.Options{}).Addrs()
	for _, stranger := range []string{"empty", "older data", "newer data"} {
		for _, higher := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, higher zxid %v", stranger, higher), func(t *testing.T) {
				home, away := newForeigner(t, ours[0]), newForeigner(t, theirs[0])
				direct := zookeeper.Config{Servers: ours, Root: zkserver.NewRoot(), Timeout: patience}
				other, want := direct, []string{}
				other.Servers = theirs
				writeTheirs := func() { dial(t, other).put("theirs", "x"); want = []string{"theirs", "x"} }
				if stranger == "older data" || stranger == "newer data" && !higher {
					writeTheirs()
				}
				_, there := dial(t, other).follow()
				home.passZxid(there.Revision + 50)

				cfg, proxies := viaProxies(t, direct)
				c := dial(t, cfg)
				_, rootless := c.follow()
				c.put("dir/a", "1")
				w, first := c.follow()
				if higher {
					away.passZxid(first.Revision + 50)
					if stranger == "newer data" {
						writeTheirs()
					}
				}
				proxies[0].Switch(theirs[0])
				requireRestored(t, w)
				c.holds(want...)
				w, second := c.follow()
				require.Equal(t, rootless.Cluster, first.Cluster)
				require.NotEmpty(t, first.Cluster)
				require.NotEqual(t, first.Cluster, second.Cluster)
				if stranger == "empty" {
					require.Equal(t, wire.NoNode, away.get(cfg.Root).Code)
					require.Equal(t, wire.NoNode, away.get(cfg.Root+".metacache").Code)
				}

				proxies[0].Switch(ours[0])
				requireRestored(t, w)
				c.holds("dir/a", "1")
				_, back := c.follow()
				_, fresh := dial(t, direct).follow()
				require.Equal(t, fresh.Cluster, back.Cluster)
				c.put("b", "2")
			})
		}
	}

	t.Run("a commit before the cache has heard", func(t *testing.T) {
		cfg, proxies := viaProxies(t, zookeeper.Config{Servers: ours, Root: zkserver.NewRoot(), Timeout: patience})
		c := dial(t, cfg)
		c.put("a", "1")
		w, err := c.Watch(t.Context(), store.WatchRequest{Verifies: true})
		require.NoError(t, err)
		proxies[0].Switch(theirs[0])
		requireRestored(t, w)
		require.ErrorIs(t, c.try(store.Txn{Puts: c.puts("b", "2", 0)}), store.ErrRestored)
		require.Equal(t, wire.NoNode, newForeigner(t, theirs[0]).get(cfg.Root).Code)
		w.Close()
		c.put("b", "2")
	})

	t.Run("a commit that is waiting", func(t *testing.T) {
		cfg, proxies := viaProxies(t, zookeeper.Config{Servers: ours, Root: zkserver.NewRoot(), Timeout: patience})
		c := dial(t, cfg)
		c.put("a", "1")
		c.BeforeNextSend(func() {
			proxies[0].Switch(theirs[0])
			c.holds()
		})
		require.ErrorIs(t, c.try(store.Txn{Puts: c.puts("b", "2", 0)}), store.ErrRestored)
		require.Equal(t, wire.NoNode, newForeigner(t, theirs[0]).get(cfg.Root).Code)
	})
}

func TestARootThatIsSeenToBeDeletedIsADeletion(t *testing.T) {
	t.Parallel()
	direct := config(t)
	cfg, proxies := viaProxies(t, direct)
	dial(t, direct).put("a", "1")
	c, f := dial(t, cfg), newForeigner(t, direct.Servers[0])
	w, first := c.follow()
	f.do(func(m *wire.Multi) {
		m.Delete(c.root + "a")
		m.Delete(cfg.Root)
		m.Create(cfg.Root, nil, open, false)
	})
	b, err := events(w)
	require.NoError(t, err)
	require.True(t, b.Events[0].Deleted)

	proxies[0].Cut()
	dial(t, direct).put("b", "2")
	proxies[0].Heal()
	b, err = events(w)
	require.NoError(t, err)
	require.Equal(t, c.root+"b", b.Events[0].Key)
	_, later := c.follow()
	require.Equal(t, first.Cluster, later.Cluster)
}

// Each store's root loses one creation in the restore, and the zxid is higher when the store sees it.
func TestW11_ARestoreThatOnlyLacksKeysIsNoDeletion(t *testing.T) {
	t.Parallel()
	e := zkserver.New(t, zkserver.Options{})
	server := e.Members[0]
	cfg, proxies := viaProxies(t, zookeeper.Config{Servers: e.Addrs(), Timeout: patience})
	create := func(f foreigner, paths ...string) {
		for _, path := range paths {
			f.do(func(m *wire.Multi) { m.Create(path, []byte("x"), open, false) })
		}
	}
	f := newForeigner(t, server.Addr)
	create(f, "/quiet", "/busy", "/busy/kept", "/deleted", "/deleted/a")
	backup := filepath.Join(t.TempDir(), "backup")
	require.NoError(t, os.CopyFS(backup, os.DirFS(server.DataDir)))
	clients := map[string]client{}
	for _, root := range []string{"/quiet", "/busy", "/deleted"} {
		cfg.Root = root
		clients[root] = dial(t, cfg)
	}
	create(f, "/quiet/lost", "/busy/lost")
	watchers := map[string]store.Watcher{}
	var last store.Batch
	for root, c := range clients {
		watchers[root], last = c.follow()
	}

	proxies[0].Cut()
	require.NoError(t, server.Restore(backup))
	f = newForeigner(t, server.Addr)
	f.passZxid(last.Revision + 10)
	create(f, "/busy/new", "/deleted/new")
	f.do(func(m *wire.Multi) { m.Delete("/deleted/a") })
	proxies[0].Heal()

	requireRestored(t, watchers["/quiet"])
	requireRestored(t, watchers["/busy"])
	b, err := events(watchers["/deleted"])
	require.NoError(t, err, "this root lost nothing")
	require.Len(t, b.Events, 2)
}
