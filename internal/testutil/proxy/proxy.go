// Package proxy is a loopback TCP proxy that injects network faults in tests.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

// A Proxy forwards connections to a target. Faults add up until Heal, and each
// applies to all bytes sent after its method returns. Its methods are safe for
// concurrent use.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	target  string
	faults  faults
	closed  bool
	links   map[*link]struct{}
	changed chan struct{} // closed and replaced when faults change
}

type faults struct {
	cut, blackhole, dropReplies bool
	delay                       time.Duration
}

// New starts a proxy to target, a host:port, on a free loopback port.
func New(target string) (*Proxy, error) {
	if _, _, err := net.SplitHostPort(target); err != nil {
		return nil, fmt.Errorf("proxy: target: %w", err)
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("proxy: %w", err)
	}
	p := &Proxy{listener: l, target: target, links: map[*link]struct{}{}, changed: make(chan struct{})}
	p.running.Go(p.accept)
	return p, nil
}

// Addr returns the proxy's host:port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut drops every connection, and closes new ones at once. It keeps the port.
func (p *Proxy) Cut() {
	p.change(func() {
		p.faults.cut = true
		p.dropAllLocked()
	})
}

// Blackhole holds all bytes, in both directions, until Heal delivers them.
func (p *Proxy) Blackhole() { p.change(func() { p.faults.blackhole = true }) }

// DropReplies lets requests pass and discards what the target sends.
func (p *Proxy) DropReplies() { p.change(func() { p.faults.dropReplies = true }) }

// Delay adds d to the latency of each direction.
func (p *Proxy) Delay(d time.Duration) { p.change(func() { p.faults.delay = d }) }

// Heal ends all faults. After DropReplies it drops every connection, since any
// may have a gap in its stream.
func (p *Proxy) Heal() {
	p.change(func() {
		if p.faults.dropReplies {
			p.dropAllLocked()
		}
		p.faults = faults{}
	})
}

// Switch drops every connection and sends new ones to target. Faults stay.
func (p *Proxy) Switch(target string) {
	p.change(func() {
		p.target = target
		p.dropAllLocked()
	})
}

// Redirect sends new connections to target, and leaves the open ones alone, as a
// load balancer does.
func (p *Proxy) Redirect(target string) { p.change(func() { p.target = target }) }

// Close drops every connection, frees the port, and waits for the proxy's
// goroutines. It may be called more than once.
func (p *Proxy) Close() {
	p.listener.Close()
	p.change(func() {
		p.closed = true
		p.dropAllLocked()
	})
	p.running.Wait()
}

func (p *Proxy) change(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fn()
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *Proxy) dropAllLocked() {
	for l := range p.links {
		l.drop()
	}
}

func (p *Proxy) accept() {
	for {
		conn, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of file descriptors, most likely
			time.Sleep(10 * time.Millisecond)
			continue
		}
		p.admit(conn)
	}
}

func (p *Proxy) admit(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.faults.cut || p.closed {
		client.Close()
		return
	}
	l := &link{proxy: p, client: client, target: p.target}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	p.links[l] = struct{}{}
	p.running.Go(func() {
		l.run()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, l)
	})
}
