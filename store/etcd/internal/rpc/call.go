package rpc

import (
	"context"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/recheck"
	"github.com/metacache/metacache/store"
)

// maxDeclines is how many connections in a row a call may decline before it
// settles for one that it would rather avoid.
const maxDeclines = 12

// A Reply is an answer from etcd. Its header, if any, says which cluster gave it.
type Reply interface{ GetHeader() *pb.ResponseHeader }

// A Request is something to ask of the cluster.
type Request[T Reply] struct {
	// Try makes one attempt, and is called again after a transient error.
	Try func(context.Context, *Attempt) (T, error)
	// Hedge lets attempts on different members overlap. The first answer wins.
	Hedge bool
	// Discard, if set, releases an answer that is not used.
	Discard func(T)
	// Probe, if set, is a key that the caller may read. While a read of it
	// succeeds, the request is slow rather than lost, and does not time out.
	Probe []byte
	// Prefer, if set, is the connection to try first.
	Prefer *Conn
	// Changes says that the request changes the store. It is then sent only to the
	// history in which the call began, and not while a watcher of an earlier one is open.
	Changes bool
	// Background spaces retries further apart, for what a whole fleet asks at once.
	Background bool

	// write is set by Write. Such a request is not sent again once it has a reply.
	// And an attempt that is in flight when the call times out gets a full timeout
	// of its own: cancelling a retry would make the outcome unknown, though the
	// cluster may only have been refusing the write.
	write bool
}

// A call is a request under way. Its first attempt runs on the caller's
// goroutine, and it starts no other goroutine unless that is slow.
type call[T Reply] struct {
	Request[T]
	client  *Client
	began   *History
	route   route
	first   Attempt // saves an allocation
	start   time.Time
	ctx     context.Context // ends with the call
	end     context.CancelFunc
	helpers sync.WaitGroup

	mu       sync.Mutex
	answered bool
	value    T
	err      error     // the answer's, or else the last failure
	trying   time.Time // when the attempt under way began; zero between attempts
	overdue  bool      // the timeout has passed, so no attempt may begin
}

// Call makes attempts at req until one is answered, ctx ends, or the client's
// timeout passes. Its errors are those of package store.
func Call[T Reply](ctx context.Context, s *Client, req Request[T]) (T, error) {
	c := &call[T]{Request: req, client: s, began: s.History(), start: time.Now()}
	if req.Changes && s.Stranded() { // safeguard: writes-wait-for-old-watchers
		return c.value, ErrStranded
	}
	if err := recheck.Err(ctx); err != nil { // safeguard: delayed-write-is-not-sent
		return c.value, err
	}
	c.ctx, c.end = context.WithCancel(s.ForLogin(ctx))

	c.helpers.Add(1)
	slow := time.AfterFunc(min(s.hedgeDelay(), s.Timeout/2), c.supervise)
	c.retry(&c.first, req.Prefer)
	c.end()
	supervised := !slow.Stop()
	if supervised {
		c.helpers.Wait()
	}

	switch {
	case !c.answered:
		return c.value, s.Unanswered(ctx, c.err)
	case c.err != nil:
		return c.value, Refusal(c.err)
	}
	return c.value, nil
}

// retry makes one attempt after another, starting with a, until the call ends.
func (c *call[T]) retry(a *Attempt, prefer *Conn) {
	s := c.client
	pause := backoff.Resend()
	if c.Background {
		pause = backoff.Reconnect()
	}
	declines := 0 // since the last attempt that was sent
	for ; c.ctx.Err() == nil && !s.Closed(); a = new(Attempt) {
		*a = Attempt{History: s.History(), client: s, route: &c.route, prefer: prefer, selective: declines < maxDeclines}
		if c.Changes && a.History != c.began { // safeguard: write-stays-in-its-history
			c.fail(ErrReplaced)
			return
		}
		err := c.attempt(a)
		switch {
		case err == nil, s.Closed():
			return
		case c.ctx.Err() != nil:
			if saysWhyUnconnected(err) {
				c.note(err)
			}
			return
		case a.unchecked != nil:
			c.check(a.unchecked)
			if a.unchecked.history.Load() == s.History() {
				continue
			}
		case a.Declined():
			declines++
			if declines <= maxDeclines {
				continue
			}
		case s.Transient(err):
			c.note(err)
			if !tokenRefused(err) {
				s.Avoid(a.Conn)
			}
			declines, prefer = 0, nil
		default:
			c.fail(err)
			return
		}
		inTime := c.setTrying(time.Time{})
		if !inTime {
			return
		}
		_ = pause.Wait(c.ctx) // the loop's condition sees the error
	}
}

// attempt makes the attempt a. If it returns no error, the call is over.
func (c *call[T]) attempt(a *Attempt) error {
	s, start := c.client, time.Now()
	inTime := c.setTrying(start)
	if !inTime {
		return nil
	}
	value, err := c.Try(c.ctx, a)
	c.setTrying(time.Time{})
	overtaken := a.leave()
	if err != nil {
		return err
	}
	header := value.GetHeader()
	if header != nil && a.History.cluster.Load() == 0 {
		a.History.cluster.CompareAndSwap(0, clusterOf(header))
	}
	switch {
	case header == nil || a.Conn == nil || clusterOf(header) == a.History.cluster.Load():
		a.History.SawRevision(Revision(header))
		s.observeLatency(time.Since(start))
		if a.Conn != nil && a.Conn.avoided() {
			a.Conn.avoidUntil.Store(nil)
		}
		for _, conn := range overtaken {
			s.Avoid(conn)
		}
		c.answer(value, nil)
		return nil
	// Only a proxy that balances single requests can take a checked connection elsewhere.
	case c.write:
		c.fail(fmt.Errorf("%w: %s passed the write to another cluster, %x: have it lead to one cluster only",
			store.ErrUnknownOutcome, a.Conn, clusterOf(header)))
	case c.Discard != nil:
		c.Discard(value)
	}
	a.Conn.history.Store(nil)
	return errOnlyForeign
}

// check has the connections checked, and ends the call if that is refused.
func (c *call[T]) check(met *Conn) {
	err := c.client.checkConns(c.ctx, met)
	switch {
	case err == nil:
	case c.ctx.Err() != nil, c.client.Transient(err), saysWhyUnconnected(err):
		c.note(err)
	default:
		c.fail(err)
	}
}

// setTrying records when an attempt began, and reports whether there is time for one.
func (c *call[T]) setTrying(since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trying = since
	return !c.overdue
}

func (c *call[T]) fail(err error) {
	var none T
	c.answer(none, err)
}

func (c *call[T]) answer(value T, err error) {
	c.mu.Lock()
	first := !c.answered
	if first {
		c.answered, c.value, c.err = true, value, err
	}
	c.mu.Unlock()
	c.end()
	c.client.outage.end()
	if !first && err == nil && c.Discard != nil {
		c.Discard(value)
	}
}

// note records why an attempt failed, in case none succeeds.
func (c *call[T]) note(failure error) {
	c.client.outage.note(failure)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.answered {
		c.err = failure
	}
}

// WithinAttempt runs step, which starts or reads a stream that outlives the
// attempt whose context is ctx. If ctx ends first or step fails, it ends the stream.
func WithinAttempt(ctx context.Context, endStream context.CancelFunc, step func() error) error {
	stop := context.AfterFunc(ctx, endStream)
	err := step()
	ended := !stop()
	if ended && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		endStream()
	}
	return err
}
