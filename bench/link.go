package main

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
)

// A link carries the connections of some clients to a server. It counts the bytes
// that they receive, can be cut, and can follow the server to a new port.
type link struct {
	received atomic.Int64

	mu       sync.RWMutex // read-locked during a dial, so that a cut misses no connection
	endpoint string       // empty while the link is cut
	conns    sync.Map     // its keys are the net.Conns made since the last cut
}

func newLink(srv *server) *link { return &link{endpoint: srv.endpoint} }

// option makes a client connect through the link.
func (l *link) option() grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		l.mu.RLock()
		defer l.mu.RUnlock()
		if l.endpoint == "" {
			return nil, errors.New("the link is cut")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.endpoint)
		if err != nil {
			return nil, err
		}
		l.conns.Store(conn, nil)
		return countedConn{conn, &l.received}, nil
	})
}

// cut closes the connections, and refuses new ones until heal.
func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endpoint = ""
	for conn := range l.conns.Range {
		conn.(net.Conn).Close()
	}
	l.conns.Clear()
}

func (l *link) heal(srv *server) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endpoint = srv.endpoint
}

// bytesDuring returns how many bytes the clients receive while f runs.
func (l *link) bytesDuring(f func()) float64 {
	before := l.received.Load()
	f()
	return float64(l.received.Load() - before)
}

type countedConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}
