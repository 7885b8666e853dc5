package member

import (
	"errors"
	"net"
	"sync"
	"time"
)

// A port holds a loopback address across restarts, so that no other process
// can take it. It hands connections to its tenant, and closes them if it has none.
type port struct {
	listener net.Listener
	done     chan struct{}

	mu     sync.Mutex
	tenant *tenant
}

func openPort() (*port, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &port{listener: l, done: make(chan struct{})}
	go p.accept()
	return p, nil
}

func (p *port) addr() string { return p.listener.Addr().String() }

func (p *port) accept() {
	defer close(p.done)
	for {
		conn, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of file descriptors, most likely
			time.Sleep(10 * time.Millisecond)
			continue
		}
		p.mu.Lock()
		t := p.tenant
		p.mu.Unlock()
		if t == nil {
			conn.Close()
			continue
		}
		select {
		case t.conns <- conn:
		case <-t.closed:
			conn.Close()
		}
	}
}

// listen returns a listener whose Close leaves the port bound.
func (p *port) listen() net.Listener {
	t := &tenant{addr: p.listener.Addr(), conns: make(chan net.Conn), closed: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tenant = t
	return t
}

// close frees the address. The tenant must be closed first.
func (p *port) close() {
	p.listener.Close()
	<-p.done
}

type tenant struct {
	addr   net.Addr
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (t *tenant) Accept() (net.Conn, error) {
	select {
	case conn := <-t.conns:
		return conn, nil
	case <-t.closed:
		return nil, net.ErrClosed
	}
}

func (t *tenant) Close() error {
	t.once.Do(func() { close(t.closed) })
	return nil
}

func (t *tenant) Addr() net.Addr { return t.addr }
