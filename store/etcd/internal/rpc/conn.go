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

	cluster    atomic.Uint64 // the ID in its last reply, or zero before the first
	avoidUntil atomic.Pointer[time.Time]
	notEtcd    atomic.Bool // it has been logged for lacking etcd's API
}

// String returns the host and port of the endpoint that c was dialed for.
func (c *Conn) String() string {
	if c == nil {
		return "an unknown member"
	}
	return c.endpoint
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
	mu    sync.Mutex              // held to add one
	conns atomic.Pointer[[]*Conn] // newest first; never changed in place
}

// get returns the connection that gRPC describes by p and by a request's URI.
func (t *connTable) get(p *peer.Peer, uri string) *Conn {
	endpoint, _, _ := strings.Cut(withoutScheme(uri), "/")
	if c := t.find(p, endpoint); c != nil {
		return c
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.find(p, endpoint); c != nil {
		return c
	}
	conns := []*Conn{{endpoint: endpoint, local: p.LocalAddr, remote: p.Addr}}
	if old := t.conns.Load(); old != nil {
		conns = append(conns, (*old)[:min(len(*old), maxConns-1)]...)
	}
	t.conns.Store(&conns)
	return conns[0]
}

func (t *connTable) find(p *peer.Peer, endpoint string) *Conn {
	if conns := t.conns.Load(); conns != nil {
		for _, c := range *conns {
			if sameAddr(c.local, p.LocalAddr) && sameAddr(c.remote, p.Addr) && c.endpoint == endpoint {
				return c
			}
		}
	}
	return nil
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
