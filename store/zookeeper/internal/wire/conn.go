package wire

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// ErrNotSent marks the failure of a request that certainly reached no server.
var ErrNotSent = errors.New("the request was not sent")

// ErrLost marks the failure of a request whose connection ended before its reply.
var ErrLost = errors.New("the connection was lost")

// ErrNotResumed means that a server was asked to resume a session, and started another.
var ErrNotResumed = errors.New("the server starts a new session when it is asked to resume one, as ClickHouse Keeper does, so a session cannot be renewed")

// The transaction ids that have a fixed meaning.
const (
	xidEvent = -1
	xidPing  = -2
	xidAuth  = -4
)

// bufferSize is the size of the buffers that a connection keeps.
const bufferSize = 32 << 10

// A Conn is one connection of a session. It pings by itself only when a reply is late,
// so it does not keep the session alive. Its methods are safe for concurrent use.
type Conn struct {
	socket  net.Conn
	session Session
	silence time.Duration
	onEvent func(Event)

	queued  chan struct{} // tells the writer that out has grown
	done    chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex
	xid     int32
	out     encoder // requests that the writer has yet to take
	pending []*Call // oldest first, the order in which a server answers
	err     error
}

// A Call is a request in flight.
type Call struct {
	xid     int32
	op      int32
	results int
	onReply func(Reply)
	wakeUp  bool // sent by wakeServer; only the goroutine that reads uses this

	done  chan struct{}
	reply Reply
	err   error
}

// Open starts a session on socket, or resumes one if it has an ID; then it may
// fail with [SessionExpired] or [ErrNotResumed]. It closes socket if it fails.
//
// The connection fails if the server owes a reply and sends nothing for the time
// of silence. onEvent, if not nil, is called on the goroutine that reads.
func Open(ctx context.Context, socket net.Conn, s Session, silence time.Duration, onEvent func(Event)) (*Conn, error) {
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	s, err := handshake(socket, s)
	interrupted := !stop()
	if interrupted {
		err = ctx.Err()
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	c := &Conn{socket: socket, session: s, silence: silence, onEvent: onEvent, queued: make(chan struct{}, 1), done: make(chan struct{})}
	c.running.Go(func() { c.Fail(c.write()) })
	c.running.Go(func() {
		c.Fail(c.read())
		c.abandonCalls()
	})
	return c, nil
}

func handshake(socket net.Conn, s Session) (Session, error) {
	if s.ID == 0 {
		s.Password = make([]byte, 16)
	}
	millis := min((s.Timeout-1).Milliseconds()+1, math.MaxInt32) // rounded up
	// The last zxid seen is left zero. A server that is behind it would hang up,
	// and so hide a restore from backup.
	const protocol, lastZxid, readOnly = 0, 0, false
	request := encoder(nil).int32(protocol).int64(lastZxid).int32(int32(millis)).int64(s.ID).bytes(s.Password).bool(readOnly)
	if _, err := socket.Write(encoder(nil).bytes(request)); err != nil {
		return s, err
	}
	frame, err := readFrame(socket, nil, 1024)
	if err != nil {
		return s, err
	}
	d := decoder{rest: frame}
	granted := d.session()
	switch {
	case d.err != nil:
		return s, d.err
	case granted.Timeout <= 0:
		return s, SessionExpired
	case granted.ID == 0:
		return s, fmt.Errorf("%w: a session without an id", ErrProtocol)
	case s.ID != 0 && granted.ID != s.ID:
		return s, ErrNotResumed // the new session has no nodes, and expires
	}
	return granted, nil
}

// Session returns the session, with the timeout that the server granted.
func (c *Conn) Session() Session { return c.session }

// Send queues a request without blocking. onReply, if not nil, is called on the
// goroutine that reads, in order with the events, even if nobody waits any more.
func (c *Conn) Send(req Request, onReply func(Reply)) *Call {
	call := &Call{op: req.op, results: req.results, onReply: onReply, done: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		call.err = fmt.Errorf("%w: %w", ErrNotSent, c.err)
		close(call.done)
		return call
	}
	switch req.op {
	case opPing:
		call.xid = xidPing
	case opAuth:
		call.xid = xidAuth
	default:
		c.xid = c.xid%math.MaxInt32 + 1
		call.xid = c.xid
	}
	c.out = append(c.out.int32(int32(requestHeader+len(req.body))).int32(call.xid).int32(req.op), req.body...)
	c.pending = append(c.pending, call)
	if len(c.pending) == 1 {
		c.setDeadlineLocked()
	}
	select {
	case c.queued <- struct{}{}:
	default:
	}
	return call
}

// Wait returns the reply. An error means that none came, whatever the server did.
func (call *Call) Wait(ctx context.Context) (Reply, error) {
	select {
	case <-call.done:
		return call.reply, call.err
	case <-ctx.Done():
		return Reply{}, ctx.Err()
	}
}

// Do sends a request and waits for its reply. It also fails if the reply's own
// code is not OK.
func (c *Conn) Do(ctx context.Context, req Request, onReply func(Reply)) (Reply, error) {
	r, err := c.Send(req, onReply).Wait(ctx)
	if err == nil && r.Code != OK {
		err = r.Code
	}
	return r, err
}

// Done is closed when the connection has failed or is closed.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns why the connection ended, or nil.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Fail ends the connection for a reason, unless it has ended. Callbacks may call it.
func (c *Conn) Fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
		close(c.done)
		c.running.Go(func() { c.socket.Close() }) // with TLS, closing writes, and so may block
	}
}

// Close ends the connection, but not the session, and waits until no callback runs.
func (c *Conn) Close() {
	c.Fail(net.ErrClosed)
	c.running.Wait()
}

func (c *Conn) write() error {
	var buf encoder
	for {
		select {
		case <-c.queued:
		case <-c.done:
			return net.ErrClosed
		}
		if cap(buf) > bufferSize {
			buf = nil
		}
		c.mu.Lock()
		buf, c.out = c.out, buf[:0]
		c.mu.Unlock()
		if len(buf) == 0 {
			continue
		}
		if _, err := c.socket.Write(buf); err != nil {
			return err
		}
	}
}

func (c *Conn) read() error {
	r, buf := bufio.NewReaderSize(deadlineReader{c}, bufferSize), make([]byte, bufferSize)
	for {
		frame, err := readFrame(r, buf, maxReply)
		if err == nil {
			err = c.dispatch(frame)
		}
		if err != nil {
			return err
		}
	}
}

// dispatch hands one message to whoever waits for it.
func (c *Conn) dispatch(frame []byte) error {
	d := decoder{rest: frame}
	xid, reply := d.header()
	if xid == xidEvent {
		ev := d.event()
		if d.err == nil && c.onEvent != nil && ev.Type >= Created && ev.Type <= Changed {
			c.onEvent(ev)
		}
		return d.err
	}
	var call *Call
	c.mu.Lock()
	if len(c.pending) > 0 && c.pending[0].xid == xid {
		call = c.pending[0]
	}
	c.mu.Unlock()
	if call == nil {
		d.fail("a reply to request %d, which is not the oldest in flight", xid)
	} else if reply.Code == OK && (call.op == opMulti || call.op == opMultiRead) {
		reply.Results = d.results(call.results)
	} else if reply.Code == OK && call.op == opEphemerals {
		reply.Paths = d.strings()
	}
	if d.err != nil {
		return d.err
	}
	c.mu.Lock()
	c.pending[0], c.pending = nil, c.pending[1:]
	c.mu.Unlock()
	if call.onReply != nil {
		call.onReply(reply)
	}
	call.reply = reply
	close(call.done)
	return nil
}

func (c *Conn) abandonCalls() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.pending {
		call.err = fmt.Errorf("%w: %w", ErrLost, c.err)
		close(call.done)
	}
	c.pending, c.out = nil, nil
}

// late is how long a server may owe a reply and send nothing before it is pinged.
func (c *Conn) late() time.Duration { return c.silence / 10 }

func (c *Conn) setDeadlineLocked() {
	var deadline time.Time
	if len(c.pending) > 0 {
		deadline = time.Now().Add(c.late())
	}
	_ = c.socket.SetReadDeadline(deadline) // if the socket is broken, reading says so
}

// wakeServer pings a server that owes a reply, since some sleep on a request until another
// comes (ZOOKEEPER-4537). Its own pings do not count as owed, or they would keep the session
// alive. Nor do logins, since the next one's reply could overtake the ping's.
func (c *Conn) wakeServer() {
	c.mu.Lock()
	owed := slices.ContainsFunc(c.pending, func(call *Call) bool { return !call.wakeUp && call.op != opAuth })
	c.mu.Unlock()
	if owed {
		c.Send(Ping(), nil).wakeUp = true
	}
}

// A deadlineReader renews the deadline whenever bytes arrive, so that a large reply
// on a slow link is not taken for silence.
type deadlineReader struct{ c *Conn }

func (r deadlineReader) Read(p []byte) (int, error) {
	r.c.mu.Lock()
	r.c.setDeadlineLocked()
	r.c.mu.Unlock()
	n, err := r.c.socket.Read(p)
	if n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	r.c.wakeServer()
	_ = r.c.socket.SetReadDeadline(time.Now().Add(r.c.silence - r.c.late())) // if the socket is broken, reading says so
	return r.c.socket.Read(p)
}
