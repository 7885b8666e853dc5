package rpc

import (
	"context"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/internal/backoff"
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
	// KnownCluster keeps the request to connections that have shown the cluster's
	// ID. It is for what changes the store, and for replies that have no header.
	KnownCluster bool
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
	c := &call[T]{Request: req, client: s, start: time.Now()}
	c.ctx, c.end = context.WithCancel(ctx)
	if s.Etcd.Username != "" { // clientv3 may log in, with this context and none of our options
		c.ctx = clientv3.WithRequireLeader(c.ctx)
	}

	c.helpers.Add(1)
	slow := time.AfterFunc(min(s.hedgeDelay(), s.Timeout/2), c.supervise)
	c.retry(&c.first, req.Prefer)
	c.end()
	if !slow.Stop() {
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
	pause := backoff.Backoff{Min: 5 * time.Millisecond, Max: 250 * time.Millisecond}
	if c.Background {
		pause.Max = time.Second
	}
	trust := unlessForeign
	if c.KnownCluster {
		trust = onlyIfKnown
	}
	var (
		declines   int  // since the last attempt that was sent
		unsure     bool // one of those was over the connection's cluster
		identified bool // the connections have been asked for their clusters since
	)
	for ; c.ctx.Err() == nil && !s.Closed(); a = new(Attempt) {
		if s.needsFirstContact() {
			c.identify(nil)
			continue
		}
		*a = Attempt{client: s, route: &c.route, endCall: c.end, prefer: prefer, selective: declines < maxDeclines, trust: trust}
		value, err := c.attempt(a)
		switch {
		case err == nil, s.Closed():
			return
		case c.ctx.Err() != nil:
			if saysWhyUnconnected(err) {
				c.note(err)
			}
			return
		case a.Declined():
			unsure = unsure || a.verdict == wrongCluster
			if declines++; declines < maxDeclines && (!unsure || s.endpoints() > 1) {
				continue
			}
			if unsure {
				c.identify(nil)
				if unsure = false; !identified {
					declines, identified = 0, true
					continue
				}
			} else if declines == maxDeclines {
				continue
			}
		case s.Transient(err):
			if c.note(err); !tokenRefused(err) {
				s.Avoid(a.Conn)
			}
			declines, unsure, identified, prefer = 0, false, false, nil
		case trust == unlessForeign && a.Conn != nil && !s.trusts(a.Conn, onlyIfKnown):
			// An error has no header. Another cluster would say that our revision is in
			// its future, or that our lease is unknown, so ask again where that cannot be.
			s.Avoid(a.Conn)
			c.identify(a.Conn)
			trust = onlyIfKnown
			continue
		default:
			c.answer(value, err)
			return
		}
		if !c.setTrying(time.Time{}) {
			return
		}
		_ = pause.Wait(c.ctx) // the loop's condition sees the error
	}
}

// attempt makes the attempt a. If it returns no error, the call is over.
func (c *call[T]) attempt(a *Attempt) (none T, _ error) {
	s, start := c.client, time.Now()
	if !c.setTrying(start) {
		return none, nil
	}
	value, err := c.Try(c.ctx, a)
	c.setTrying(time.Time{})
	overtaken := a.leave()
	switch {
	case err != nil:
		return value, err
	case s.fromKnownCluster(a.Conn, value.GetHeader()):
		s.observeLatency(time.Since(start))
		if a.Conn != nil && a.Conn.avoidUntil.Load() != nil {
			a.Conn.avoidUntil.Store(nil)
		}
		for _, conn := range overtaken {
			s.Avoid(conn)
		}
		c.answer(value, nil)
	case c.write: // only a proxy that balances single requests can cause this
		c.answer(none, fmt.Errorf("%w: %s passed the write to another cluster, %x: have it lead to one cluster only",
			store.ErrUnknownOutcome, a.Conn, value.GetHeader().GetClusterId()))
	default:
		if c.Discard != nil {
			c.Discard(value)
		}
		a.verdict = wrongCluster
		return none, errDeclined
	}
	return none, nil
}

// identify asks the connections for their clusters, and ends the call if it is refused.
func (c *call[T]) identify(suspect *Conn) {
	switch err := c.client.identify(c.ctx, suspect); {
	case err == nil:
	case c.ctx.Err() != nil, c.client.Transient(err):
		c.note(err)
	default:
		var none T
		c.answer(none, err)
	}
}

// setTrying records when an attempt began, and reports whether there is time for one.
func (c *call[T]) setTrying(since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trying = since
	return !c.overdue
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
	if !stop() && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		endStream()
	}
	return err
}
