package zookeeper_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

var single zkserver.Shared

func TestMain(m *testing.M) { testmain.Run(m, single.Close) }

// patience is a timeout that a busy machine does not reach.
const patience = time.Minute

// config returns a root of the test's own on the shared server.
func config(t *testing.T) zookeeper.Config {
	t.Helper()
	return zookeeper.Config{Servers: single.Get(t).Addrs(), Root: zkserver.NewRoot(), Timeout: patience}
}

// A client is a store whose methods take names relative to its root.
type client struct {
	*zookeeper.Store
	t    *testing.T
	root string
}

func dial(t *testing.T, cfg zookeeper.Config) client {
	t.Helper()
	st, err := zookeeper.Dial(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, st.Close()) })
	return client{st, t, st.Limits().PathsUnder}
}

// viaProxies puts a proxy before each of cfg's servers.
func viaProxies(t *testing.T, cfg zookeeper.Config) (zookeeper.Config, []*proxy.Proxy) {
	t.Helper()
	var proxies []*proxy.Proxy
	servers := cfg.Servers
	cfg.Servers = nil
	for _, server := range servers {
		p, err := proxy.New(server)
		require.NoError(t, err)
		t.Cleanup(p.Close)
		proxies, cfg.Servers = append(proxies, p), append(cfg.Servers, p.Addr())
	}
	return cfg, proxies
}

func (c client) puts(name, value string, lease store.LeaseID) []store.Put {
	return []store.Put{{Key: c.root + name, Value: []byte(value), Lease: lease}}
}

func (c client) try(txn store.Txn) error {
	_, err := c.Commit(c.t.Context(), txn)
	return err
}

func (c client) commit(txn store.Txn) store.Revision {
	c.t.Helper()
	res, err := c.Commit(c.t.Context(), txn)
	require.NoError(c.t, err)
	return res.Revision
}

func (c client) put(name, value string) store.Revision {
	c.t.Helper()
	return c.commit(store.Txn{Puts: c.puts(name, value, 0)})
}

func (c client) read(rev store.Revision) (map[string]string, error) {
	values := map[string]string{}
	for page, err := range c.Read(c.t.Context(), store.ReadRequest{Ranges: []store.Range{{Prefix: true}}, Revision: rev}) {
		if err != nil {
			return nil, err
		}
		for _, kv := range page.KVs {
			values[kv.Key[len(c.root):]] = string(kv.Value)
		}
	}
	return values, nil
}

// holds checks that the keys are exactly the given names, each followed by its value.
func (c client) holds(pairs ...string) {
	c.t.Helper()
	want := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		want[pairs[i]] = pairs[i+1]
	}
	got, err := c.read(0)
	require.NoError(c.t, err)
	require.Equal(c.t, want, got)
}

func (c client) grant(ttl time.Duration) store.LeaseID {
	c.t.Helper()
	l, err := c.Lease(c.t.Context(), store.LeaseRequest{Op: store.Grant, TTL: ttl})
	require.NoError(c.t, err)
	return l.ID
}

func (c client) watch() store.Watcher {
	c.t.Helper()
	w, err := c.Watch(c.t.Context(), store.WatchRequest{})
	require.NoError(c.t, err)
	timer := time.AfterFunc(patience, w.Close)
	c.t.Cleanup(func() { timer.Stop() })
	return w
}

// events returns the next batch that has any, or the error that ends w.
func events(w store.Watcher) (store.Batch, error) {
	for {
		if b, err := w.Next(); err != nil || len(b.Events) > 0 {
			return b, err
		}
	}
}

// requireRefusal checks that err is definite, and names its cause.
func requireRefusal(t *testing.T, err error, causes ...string) {
	t.Helper()
	for _, cause := range causes {
		require.ErrorContains(t, err, cause)
	}
	require.NotErrorIs(t, err, store.ErrUnknownOutcome)
	require.NotErrorIs(t, err, store.ErrUnavailable)
}

var open = []wire.ACL{{Perms: 31, Scheme: "world", ID: "anyone"}}

// A foreigner stands for another program: it writes plain nodes, and no stamps.
type foreigner struct {
	t    *testing.T
	conn *wire.Conn
}

func newForeigner(t *testing.T, addr string) foreigner {
	t.Helper()
	socket, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	conn, err := wire.Open(t.Context(), socket, wire.Session{Timeout: patience}, patience, nil)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return foreigner{t, conn}
}

func (f foreigner) do(build func(*wire.Multi)) {
	f.t.Helper()
	var m wire.Multi
	build(&m)
	r, err := f.conn.Do(context.Background(), m.Request(), nil)
	require.NoError(f.t, err)
	_, code := r.Failure()
	require.Equal(f.t, wire.OK, code)
}

func (f foreigner) get(path string) wire.Result {
	f.t.Helper()
	r, err := f.conn.Do(context.Background(), wire.GetData([]string{path}), nil)
	require.NoError(f.t, err)
	return r.Results[0]
}
