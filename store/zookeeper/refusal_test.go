package zookeeper_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

func TestBadConfig(t *testing.T) {
	for want, spoil := range map[string]func(*zookeeper.Config){
		"Servers is empty":               func(c *zookeeper.Config) { c.Servers = nil },
		`"127.0.0.1" is not a host:port`: func(c *zookeeper.Config) { c.Servers = []string{"127.0.0.1"} },
		`1/chroot" is not a host:port`:   func(c *zookeeper.Config) { c.Servers = []string{"127.0.0.1:1/chroot"} },
		"does not start with a slash":    func(c *zookeeper.Config) { c.Root = "" },
		"ends in a slash":                func(c *zookeeper.Config) { c.Root = "/app/" },
		"reserved for ZooKeeper":         func(c *zookeeper.Config) { c.Root = "/zookeeper/quota" },
		"apart from the root":            func(c *zookeeper.Config) { c.Stamps = "/app/a/b" },
		"has a colon":                    func(c *zookeeper.Config) { c.Username = "a:b" },
		"needs a Username":               func(c *zookeeper.Config) { c.Password = "secret" },
		"Timeout is -1s":                 func(c *zookeeper.Config) { c.Timeout = -time.Second },
		"RescanInterval is -1s":          func(c *zookeeper.Config) { c.RescanInterval = -time.Second },
		"MaxRequestBytes is 5":           func(c *zookeeper.Config) { c.MaxRequestBytes = 5 },
		"does not let the store read": func(c *zookeeper.Config) {
			c.ACL = []zookeeper.ACL{{Scheme: "world", ID: "anyone", Permissions: zookeeper.PermWrite}, {Scheme: "digest", ID: "other:x", Permissions: zookeeper.PermAll}}
		},
	} {
		cfg := zookeeper.Config{Servers: []string{"127.0.0.1:1"}, Root: "/app"}
		spoil(&cfg)
		_, err := zookeeper.Dial(t.Context(), cfg)
		requireRefusal(t, err, want)
	}
}

func TestBadInputWritesNothing(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	c, f := dial(t, cfg), newForeigner(t, cfg.Servers[0])
	for key, cause := range map[string]string{
		c.root + "a//b":                          "segment that is empty",
		c.root + "../a":                          "segment that is empty",
		c.root + "a/":                            "ends in a slash",
		c.root + "a\x01":                         "U+0001",
		c.root + "\U0001F600":                    "U+1F600",
		c.root + "\xff":                          "not UTF-8",
		cfg.Root:                                 "outside the root",
		cfg.Root + "2/a":                         "outside the root",
		c.root + strings.Repeat("a/", 1e5) + "a": "too large",
	} {
		requireRefusal(t, c.try(store.Txn{Puts: []store.Put{{Key: c.root + "good"}, {Key: key}}}), cause)
	}
	err := c.try(store.Txn{Puts: c.puts("a", strings.Repeat("v", 1<<20), 0)})
	require.ErrorIs(t, err, store.ErrTooLarge)
	requireRefusal(t, c.try(store.Txn{Deletes: []store.Range{{Key: "/", Prefix: true}}}), "outside the root")
	_, err = c.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute + time.Millisecond})
	requireRefusal(t, err, "maxSessionTimeout is 1m0s")
	require.Equal(t, wire.NoNode, f.get(cfg.Root).Code)
	require.Equal(t, wire.NoNode, f.get(cfg.Root+".metacache").Code)
}

func TestStampsOfAnotherFormat(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.Stamps = cfg.Root + "/stamps"
	c := dial(t, cfg)
	c.put("a", "1")
	requireRefusal(t, c.try(store.Txn{Puts: c.puts("stamps/x", "", 0)}), "reserved")
	c.commit(store.Txn{Deletes: []store.Range{{Prefix: true}}})
	c.put("b", "2")
	newForeigner(t, cfg.Servers[0]).do(func(m *wire.Multi) { m.Create(cfg.Stamps+"/v2", []byte("x"), open, false) })
	c.holds("b", "2")
	requireRefusal(t, c.try(store.Txn{Puts: c.puts("c", "", 0)}), "stamps/v2", "format")
}

// oldServer answers as ZooKeeper 3.5 does: it grants a session, and then says that
// it lacks the operation, and hangs up.
func oldServer(t *testing.T) (addr string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var wg sync.WaitGroup
	t.Cleanup(func() { l.Close(); wg.Wait() })
	receive := func(conn net.Conn) []byte {
		var n uint32
		_ = binary.Read(conn, binary.BigEndian, &n) // if the client has gone, so much the better
		frame := make([]byte, max(n, 4))
		_, _ = io.ReadFull(conn, frame)
		return frame
	}
	wg.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			receive(conn)
			_ = binary.Write(conn, binary.BigEndian, []int32{36, 0, 10000, 0, 1, 16, 0, 0, 0, 0})
			xid := int32(binary.BigEndian.Uint32(receive(conn)))
			_ = binary.Write(conn, binary.BigEndian, []int32{16, xid, 0, 1, int32(wire.Unimplemented)})
			conn.Close()
		}
	})
	return l.Addr().String()
}

func TestAServerBelow36(t *testing.T) {
	t.Parallel()
	cfg := zookeeper.Config{Servers: []string{oldServer(t)}, Root: "/app", Timeout: patience}
	_, err := zookeeper.Dial(t.Context(), cfg)
	requireRefusal(t, err, "3.6 or later", cfg.Servers[0])
}

func TestAnOldMemberIsPassedOver(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.Servers = append(cfg.Servers, oldServer(t), oldServer(t), oldServer(t))
	dial(t, cfg).holds()
}

func TestAServerWithoutPersistentWatches(t *testing.T) {
	t.Parallel()
	e := zkserver.New(t, zkserver.Options{Settings: []string{"watchManagerName=org.apache.zookeeper.server.watch.WatchManagerOptimized"}})
	_, err := zookeeper.Dial(t.Context(), zookeeper.Config{Servers: e.Addrs(), Root: "/app", Timeout: patience})
	requireRefusal(t, err, "cannot set persistent watches")
}

func TestNoServer(t *testing.T) {
	cfg, proxies := viaProxies(t, zookeeper.Config{Servers: []string{oldServer(t)}, Root: "/app", Timeout: 200 * time.Millisecond})
	proxies[0].Cut()
	_, err := zookeeper.Dial(t.Context(), cfg)
	require.ErrorIs(t, err, store.ErrUnavailable)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	cfg.Timeout = patience
	_, err = zookeeper.Dial(ctx, cfg)
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

// A server cannot be asked for its limit, and hangs up without a word on whoever exceeds it.
func TestAServerWithALowerLimitThanTheConfig(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.MaxRequestBytes = 2 << 20
	c := dial(t, cfg)
	for _, lease := range []store.LeaseID{0, c.grant(time.Minute)} {
		err := c.try(store.Txn{Puts: c.puts("a", strings.Repeat("v", 1<<20), lease)})
		require.ErrorIs(t, err, store.ErrUnknownOutcome)
		require.ErrorContains(t, err, "jute.maxbuffer")
		c.holds()
	}
}
