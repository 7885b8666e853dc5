package rpc

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/peer"
)

const (
	// avoidFor is how long calls avoid a connection that failed one.
	avoidFor = 5 * time.Second
	// maxConns is how many connections are remembered. gRPC does not say when one
	// closes, so the oldest is forgotten. If it is still open, it is met anew.
	maxConns = 64
)

// A Conn is one connection to one member. Its remote address would not identify
// it: members share that behind a proxy, and an address can come to lead elsewhere.
type Conn struct {
	endpoint      string
	local, remote net.Addr

	history      atomic.Pointer[History] // the one that it was found to continue, if any
	avoidUntil   atomic.Pointer[time.Time]
	logRejection sync.Once
}

// String returns the host and port of the endpoint that c was dialed for.
func (c *Conn) String() string {
	if c == nil {
		return "an unknown member"
	}
	return c.endpoint
}

// admit lets calls that are made in h use c.
func (c *Conn) admit(h *History) {
	c.history.Store(h)
	c.avoidUntil.Store(nil)
}

func (c *Conn) avoided() bool {
	until := c.avoidUntil.Load()
	return until != nil && time.Now().Before(*until)
}

// Avoid makes calls prefer other connections to c, for a while. c may be nil.
func (s *Client) Avoid(c *Conn) {
	if c != nil && s.endpoints() > 1 {
		c.avoidUntil.Store(new(time.Now().Add(avoidFor)))
	}
}

// A connTable holds the connections that requests have met.
type connTable struct {
	mu    sync.Mutex
	conns []*Conn // newest first
}

// get returns the connection that gRPC describes by p and by a request's URI.
func (t *connTable) get(p *peer.Peer, uri string) *Conn {
	endpoint, _, _ := strings.Cut(withoutScheme(uri), "/")
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.conns {
		if sameAddr(c.local, p.LocalAddr) && sameAddr(c.remote, p.Addr) && c.endpoint == endpoint {
			return c
		}
	}
	c := &Conn{endpoint: endpoint, local: p.LocalAddr, remote: p.Addr}
	t.conns = append([]*Conn{c}, t.conns[:min(len(t.conns), maxConns-1)]...)
	return c
}

// sameAddr compares a socket's addresses as pointers. Each socket has its own,
// so that tells two apart even if the second reuses the port of the first.
func sameAddr(a, b net.Addr) bool {
	switch a.(type) {
	case nil, *net.TCPAddr, *net.UnixAddr:
		return a == b
	}
	return b != nil && a.String() == b.String()
}

func withoutScheme(uri string) string {
	if _, rest, ok := strings.Cut(uri, "://"); ok {
		return rest
	}
	return uri
}
