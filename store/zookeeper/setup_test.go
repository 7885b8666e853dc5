package zookeeper_test

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// An edit changes the nth message in one direction of a connection. The first is the handshake.
type edit func(n int, message []byte)

// rewriting returns the address of a proxy that makes a real server look like another kind.
func rewriting(t *testing.T, target string, request, reply edit) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var wg sync.WaitGroup
	t.Cleanup(func() { l.Close(); wg.Wait() })
	relay := func(from, to net.Conn, change edit) {
		defer to.Close()
		for n, size := 0, uint32(0); binary.Read(from, binary.BigEndian, &size) == nil; n++ {
			message := make([]byte, size)
			if _, err := io.ReadFull(from, message); err != nil {
				return
			}
			if change != nil {
				change(n, message)
			}
			_, _ = to.Write(append(binary.BigEndian.AppendUint32(nil, size), message...)) // if it fails, so does the other relay
		}
	}
	wg.Go(func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			server, err := net.Dial("tcp", target)
			if err != nil {
				client.Close()
				continue
			}
			wg.Go(func() { relay(client, server, request) })
			wg.Go(func() { relay(server, client, reply) })
		}
	})
	return l.Addr().String()
}

func TestX8_AServerThatDoesNotResumeSessions(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	var forgets atomic.Bool
	cfg.Servers = []string{rewriting(t, cfg.Servers[0], func(n int, request []byte) {
		if n == 0 && forgets.Load() {
			clear(request[16:24]) // the session's id
		}
	}, nil)}
	c := dial(t, cfg)
	lease := c.grant(time.Minute)
	c.commit(store.Txn{Puts: c.puts("a", "", lease)})

	forgets.Store(true)
	_, err := c.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: lease})
	require.ErrorIs(t, err, store.ErrLeaseNotFound)
	_, err = c.Lease(t.Context(), store.LeaseRequest{Op: store.Revoke, ID: lease})
	requireRefusal(t, err, "resume")
	require.NotErrorIs(t, err, store.ErrLeaseNotFound, "its key is still there")
	_, err = dial(t, cfg).Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
	requireRefusal(t, err, "resume")
}

func TestX8_AServerWhoseRepliesHaveNoZxid(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	cfg.Servers = []string{rewriting(t, cfg.Servers[0], nil, func(n int, reply []byte) {
		if n > 0 {
			clear(reply[4:12])
		}
	})}
	st, err := zookeeper.Dial(t.Context(), cfg)
	if err == nil {
		st.Close()
	}
	requireRefusal(t, err, "zxid")
}

func TestX7_AnIdThatTheServerRepeatsIsNotGivenAgain(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	var repeat atomic.Uint64
	cfg.Servers = []string{rewriting(t, cfg.Servers[0], nil, func(n int, reply []byte) {
		if n == 0 && repeat.Load() != 0 {
			binary.BigEndian.PutUint64(reply[8:], repeat.Swap(0))
		}
	})}
	c := dial(t, cfg)
	first := c.grant(time.Minute)
	repeat.Store(uint64(first))
	require.NotEqual(t, first, c.grant(time.Minute))
}

// A lateContext ends some time after its deadline, as any context does on a busy machine.
type lateContext struct {
	context.Context
	deadline time.Time
}

func (c lateContext) Deadline() (time.Time, bool) { return c.deadline, true }

func TestE15_AServerThatHangsUp(t *testing.T) {
	t.Parallel()
	e := zkserver.New(t, zkserver.Options{Settings: []string{"maxClientCnxns=2"}})
	cfg := zookeeper.Config{Servers: e.Addrs(), Root: "/app", Timeout: patience}
	briefly := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		t.Cleanup(cancel)
		return lateContext{ctx, time.Now().Add(2 * time.Second)}
	}
	c := dial(t, cfg)
	dial(t, cfg)
	_, err := c.Lease(briefly(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
	require.ErrorContains(t, err, "maxClientCnxns")
	cfg.TLS = &tls.Config{}
	_, err = zookeeper.Dial(briefly(), cfg)
	require.ErrorContains(t, err, "maxClientCnxns")
	require.ErrorContains(t, err, "secureClientPort")
}

func TestE15_ATenantThatMayWriteOnlyBelowItsRoot(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	top := cfg.Root
	cfg.Root += "/tenant"
	newForeigner(t, cfg.Servers[0]).do(func(m *wire.Multi) {
		m.Create(top, nil, open, false)
		m.Create(cfg.Root, nil, open, false)
		m.Create(top+".metacache", nil, []wire.ACL{{Perms: 1, Scheme: "world", ID: "anyone"}}, false)
	})
	c := dial(t, cfg)
	cfg.Stamps = cfg.Root + "/.metacache"
	requireRefusal(t, c.try(store.Txn{Puts: c.puts("a", "", 0)}), "Config.Stamps", cfg.Stamps)
	dial(t, cfg).put("a", "")

	cfg.ACL = []zookeeper.ACL{{Scheme: "auth", Permissions: zookeeper.PermAll}}
	requireRefusal(t, dial(t, cfg).try(store.Txn{Puts: c.puts("b", "", 0)}), "Config.ACL")
}

func TestE16_ServersAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	down, proxies := viaProxies(t, cfg)
	proxies[0].Cut()
	a, b := down.Servers[0], cfg.Servers[0]
	for _, servers := range [][]string{
		{a + "," + b}, {a, " " + b}, {b + "\n", a}, {a + "\r\n" + b + "\r\n"}, {"\ufeff" + b}, {"", b, " "},
		{a + " , " + b + ","}, {"zk://" + a + "," + b + "/"}, {"zookeeper://" + b}, {"[::ffff:127.0.0.1]" + b[len("127.0.0.1"):]},
	} {
		cfg.Servers = servers
		dial(t, cfg).holds()
	}
	for server, cause := range map[string]string{
		"127.0.0.1": "port is missing", "[::1]": "port is missing", "127.0.0.1:": "port is missing", "::1": "brackets",
		"127.0.0.1:1;127.0.0.1:2": "commas", "127.0.0.1:1,127.0.0.1:2/app": "Config.Root", "https://127.0.0.1:1": "scheme",
		"127.0.0.1:65536": "not a number", `"127.0.0.1:1`: "neither a name", "me:secret@127.0.0.1:1": "Config.Username", " ,\n": "empty",
	} {
		cfg.Servers = []string{server}
		_, err := zookeeper.Dial(t.Context(), cfg)
		requireRefusal(t, err, "Config.Servers", cause)
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestE16_ARootAndCredentialsFromAFile(t *testing.T) {
	t.Parallel()
	clean := config(t)
	for _, root := range []string{clean.Root + " ", clean.Root + "\r\n", "\ufeff" + clean.Root} {
		_, err := zookeeper.Dial(t.Context(), zookeeper.Config{Servers: clean.Servers, Root: root})
		requireRefusal(t, err, "Root", "a blank, a line end or a byte order mark")
	}

	clean.Username, clean.Password = "broker", "secret"
	read := clean
	read.Username, read.Password = "\ufeffbroker\n", "secret\r\n"
	dial(t, clean).put("a", "1")
	dial(t, read).put("b", "2")
	dial(t, clean).holds("a", "1", "b", "2")

	// The blanks may also be part of the identity that made the nodes.
	read.Root = zkserver.NewRoot()
	f := newForeigner(t, read.Servers[0])
	_, err := f.conn.Do(t.Context(), wire.Digest(read.Username, read.Password), nil)
	require.NoError(t, err)
	f.do(func(m *wire.Multi) { m.Create(read.Root, nil, []wire.ACL{{Perms: 31, Scheme: "auth"}}, false) })
	dial(t, read).put("c", "3")
}
