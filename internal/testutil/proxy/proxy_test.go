package proxy_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/internal/testutil/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func start(t *testing.T) (*proxy.Proxy, net.Listener) {
	t.Helper()
	l := listen(t)
	p, err := proxy.New(l.Addr().String())
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p, l
}

func keep(t *testing.T, conn net.Conn, err error) net.Conn {
	t.Helper()
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	t.Cleanup(func() { conn.Close() })
	return conn
}

func connect(t *testing.T, p *proxy.Proxy, l net.Listener) (client, server net.Conn) {
	t.Helper()
	client, err := net.Dial("tcp", p.Addr())
	keep(t, client, err)
	server, err = l.Accept()
	return client, keep(t, server, err)
}

func send(t *testing.T, conn net.Conn, s string) {
	t.Helper()
	_, err := io.WriteString(conn, s)
	require.NoError(t, err)
}

func expect(t *testing.T, conn net.Conn, s string) {
	t.Helper()
	buf := make([]byte, len(s))
	_, err := io.ReadFull(conn, buf)
	require.NoError(t, err)
	require.Equal(t, s, string(buf))
}

func expectEnd(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := conn.Read(make([]byte, 1))
	require.Error(t, err)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func expectSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.SetDeadline(time.Now().Add(50*time.Millisecond)))
	_, err := conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
}

func TestCut(t *testing.T) {
	p, l := start(t)
	client, server := connect(t, p, l)
	p.Cut()
	expectEnd(t, client)
	expectEnd(t, server)
	refused, err := net.Dial("tcp", p.Addr())
	expectEnd(t, keep(t, refused, err))

	p.Heal()
	client, server = connect(t, p, l)
	send(t, client, "a")
	expect(t, server, "a")
}

func TestBlackholeHoldsBytes(t *testing.T) {
	p, l := start(t)
	client, server := connect(t, p, l)
	p.Blackhole()
	send(t, client, "a")
	send(t, server, "b")
	expectSilence(t, server)
	expectSilence(t, client)
	p.Heal()
	expect(t, server, "a")
	expect(t, client, "b")
}

func TestDropReplies(t *testing.T) {
	p, l := start(t)
	client, server := connect(t, p, l)
	p.DropReplies()
	send(t, client, "a")
	expect(t, server, "a")
	send(t, server, "b")
	p.Heal() // whether or not the proxy has read the reply yet
	expectEnd(t, client)
}

func TestDelay(t *testing.T) {
	const delay = 30 * time.Millisecond
	p, l := start(t)
	client, server := connect(t, p, l)
	p.Delay(delay)
	began := time.Now()
	send(t, client, "a")
	expect(t, server, "a")
	send(t, server, "b")
	server.Close()
	expect(t, client, "b")
	require.GreaterOrEqual(t, time.Since(began), 2*delay)
	expectEnd(t, client)
}

func TestSwitch(t *testing.T) {
	p, l := start(t)
	old, _ := connect(t, p, l)
	other := listen(t)
	p.Switch(other.Addr().String())
	expectEnd(t, old)
	client, server := connect(t, p, other)
	send(t, client, "a")
	expect(t, server, "a")
}

func TestBadTarget(t *testing.T) {
	_, err := proxy.New("no port")
	require.ErrorContains(t, err, "target")
}
