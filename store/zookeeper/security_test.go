package zookeeper_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

func TestDigestAndACLs(t *testing.T) {
	t.Parallel()
	anonymous := config(t)
	cfg, f := anonymous, newForeigner(t, anonymous.Servers[0])
	cfg.Username, cfg.Password = "broker", "secret"
	c := dial(t, cfg)
	lease := c.grant(time.Minute)
	_, err := c.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: lease}) // a new connection, which must log in too
	require.NoError(t, err)
	c.commit(store.Txn{Puts: c.puts("dir/a", "1", lease)})
	dial(t, cfg).holds("dir/a", "1")
	for _, path := range []string{cfg.Root, c.root + "dir", c.root + "dir/a", cfg.Root + ".metacache/v1/0-00"} {
		require.Equal(t, wire.NoAuth, f.get(path).Code, path)
	}
	wrong := cfg
	wrong.Password = "guess"
	for _, cfg := range []zookeeper.Config{anonymous, wrong} {
		_, err := zookeeper.Dial(t.Context(), cfg)
		requireRefusal(t, err, "cannot read", cfg.Root, "permission denied")
		require.NotContains(t, err.Error(), "guess")
	}
}

func TestAStoreThatMayOnlyRead(t *testing.T) {
	t.Parallel()
	anonymous := config(t)
	cfg := anonymous
	cfg.Username, cfg.Password = "broker", "secret"
	cfg.ACL = []zookeeper.ACL{{Scheme: "auth", Permissions: zookeeper.PermAll}, {Scheme: "world", ID: "anyone", Permissions: zookeeper.PermRead}}
	owner := dial(t, cfg)
	owner.put("a", "1")
	reader := dial(t, anonymous)
	requireRefusal(t, reader.try(store.Txn{Puts: reader.puts("a", "2", 0)}), owner.root+"a", "permission denied")

	// Nor does it need to read, or to create, the stamps.
	anonymous.Stamps = owner.root + "stamps"
	requireRefusal(t, dial(t, anonymous).try(store.Txn{Puts: reader.puts("b", "", 0)}), "cannot create", anonymous.Stamps, "permission denied")
	anonymous.Stamps = zkserver.NewRoot()
	newForeigner(t, cfg.Servers[0]).do(func(m *wire.Multi) { m.Create(anonymous.Stamps, nil, unreadable, false) })
	reader = dial(t, anonymous)
	requireRefusal(t, reader.try(store.Txn{Puts: reader.puts("b", "", 0)}), "Config.Stamps")
	reader.holds("a", "1")
}

// As when another user has made the stamps, and an operator then removes them.
func TestWritesResumeOnceUnreadableStampsAreGone(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	f, stamps := newForeigner(t, cfg.Servers[0]), cfg.Root+".metacache"
	f.do(func(m *wire.Multi) {
		m.Create(stamps, nil, open, false)
		m.Create(stamps+"/v1", nil, open, false)
		m.Create(stamps+"/v1/0-00", nil, unreadable, false)
		m.Create(stamps+"/v1/0-01", nil, unreadable, false)
	})
	c := dial(t, cfg)
	for _, stamp := range []string{"/v1/0-00", "/v1/0-01"} {
		requireRefusal(t, c.try(store.Txn{Puts: c.puts("a", "1", 0)}), "Config.Stamps")
		f.do(func(m *wire.Multi) { m.Delete(stamps + stamp) })
	}
	c.put("a", "1")
}

var unreadable = []wire.ACL{{Perms: 30, Scheme: "world", ID: "anyone"}}

// Depending on its release, the server sends no event for the node, and then a rescan
// or a write that collides with it finds it.
func TestANodeThatMayNotBeRead(t *testing.T) {
	t.Parallel()
	for name, rescan := range map[string]time.Duration{"rescan": 20 * time.Millisecond, "write": time.Hour} {
		cfg := config(t)
		cfg.RescanInterval = rescan
		c, f := dial(t, cfg), newForeigner(t, cfg.Servers[0])
		c.put("a", "1")
		w := c.watch()
		f.do(func(m *wire.Multi) { m.Create(c.root+"secret", []byte("x"), unreadable, false) })
		if name == "write" {
			requireRefusal(t, c.try(store.Txn{Puts: c.puts("secret", "", 0)}), c.root+"secret", "permission denied")
		}
		_, err := events(w)
		requireRefusal(t, err, c.root+"secret", "permission denied")
		_, err = c.read(0)
		requireRefusal(t, err, c.root+"secret")
		requireRefusal(t, c.try(store.Txn{Puts: c.puts("b", "", 0)}), c.root+"secret")
		_, err = zookeeper.Dial(t.Context(), cfg)
		requireRefusal(t, err, c.root+"secret")

		f.do(func(m *wire.Multi) { m.Delete(c.root + "secret") })
		require.Eventually(t, func() bool { _, err := c.read(0); return err == nil }, patience, 10*time.Millisecond)
		c.holds("a", "1")
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server, file := zkserver.NewWithTLS(t)
	cert, err := tls.LoadX509KeyPair(file, file)
	require.NoError(t, err)

	// This server is the test's own, so it can also try the root "/".
	cfg := zookeeper.Config{Servers: []string{server.SecureAddr}, Root: "/", Timeout: patience, TLS: &tls.Config{RootCAs: x509.NewCertPool()}}
	_, err = zookeeper.Dial(t.Context(), cfg)
	requireRefusal(t, err, "unknown authority")

	cfg.TLS.RootCAs.AddCert(cert.Leaf)
	cfg.TLS.Certificates = []tls.Certificate{cert}
	c := dial(t, cfg)
	c.commit(store.Txn{Puts: c.puts("dir/a", "1", c.grant(time.Minute))})
	newForeigner(t, server.Addr).do(func(m *wire.Multi) { m.Create("/b", []byte("2"), open, false) })
	c.holds("dir/a", "1", "b", "2")
	requireRefusal(t, c.try(store.Txn{Puts: c.puts("zookeeper/x", "", 0)}), "reserved")
	c.commit(store.Txn{Deletes: []store.Range{{Prefix: true}}})
	c.holds()
}
