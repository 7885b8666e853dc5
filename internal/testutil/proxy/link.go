package proxy

import (
	"bytes"
	"context"
	"net"
	"sync"
	"time"
)

// A link is one proxied connection.
type link struct {
	proxy  *Proxy
	client net.Conn
	target string
	ctx    context.Context
	cancel context.CancelFunc
}

// A chunk is the result of one read. With no data it is the end of the stream.
type chunk struct {
	data []byte
	at   time.Time
}

// drop ends l. No byte passes once it has returned, but for those under way.
func (l *link) drop() {
	l.cancel()
	l.client.Close()
}

func (l *link) run() {
	defer l.drop()
	server, err := new(net.Dialer).DialContext(l.ctx, "tcp", l.target)
	if err != nil {
		return
	}
	// The queues let delayed chunks overlap, so a delay does not limit bandwidth.
	requests, replies := make(chan chunk, 256), make(chan chunk, 256)
	var wg sync.WaitGroup
	wg.Go(func() { l.read(l.client, requests) })
	wg.Go(func() { l.read(server, replies) })
	wg.Go(func() { l.write(server, requests, false) })
	wg.Go(func() { l.write(l.client, replies, true) })
	<-l.ctx.Done()
	server.Close()
	wg.Wait()
}

func (l *link) read(from net.Conn, queue chan<- chunk) {
	buf := make([]byte, 64<<10)
	for {
		n, _ := from.Read(buf) // a TCP read returns bytes or an error, not both
		select {
		case queue <- chunk{bytes.Clone(buf[:n]), time.Now()}:
		case <-l.ctx.Done():
			return
		}
		if n == 0 {
			return
		}
	}
}

func (l *link) write(to net.Conn, queue <-chan chunk, reply bool) {
	defer l.drop()
	for {
		select {
		case c := <-queue:
			pass := l.hold(c, reply)
			if len(c.data) == 0 {
				return
			}
			if !pass {
				continue
			}
			if _, err := to.Write(c.data); err != nil {
				return
			}
		case <-l.ctx.Done():
			return
		}
	}
}

// hold waits for as long as the faults require, and reports whether c passes.
func (l *link) hold(c chunk, reply bool) bool {
	for l.ctx.Err() == nil {
		l.proxy.mu.Lock()
		f, changed := l.proxy.faults, l.proxy.changed
		l.proxy.mu.Unlock()
		if reply && f.dropReplies {
			return false
		}
		var due <-chan time.Time
		if !f.blackhole {
			wait := f.delay - time.Since(c.at)
			if wait <= 0 {
				return l.ctx.Err() == nil
			}
			due = time.After(wait)
		}
		select {
		case <-due:
		case <-changed:
		case <-l.ctx.Done():
		}
	}
	return false
}
