package rpc

import (
	"context"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/internal/backoff"
)

// maxExtension bounds, in timeouts, how long a probe can keep a call waiting.
const maxExtension = 24

// A Request is something to ask of the cluster.
type Request[T any] struct {
	// Try makes one attempt, and is called again after a transient error.
	Try func(context.Context, *Attempt) (T, error)
	// Hedge lets attempts on different members overlap. The first answer wins.
	Hedge bool
	// Discard, if set, releases an answer that came second.
	Discard func(T)
	// Probe, if set, is a key that the caller may read. While a read of it
	// succeeds, the request is slow rather than lost, and does not time out.
	Probe []byte
	// FinishAttempt gives an attempt that is in flight when the call times out a
	// full timeout of its own. Writes need it: cancelling a retry would make the
	// outcome unknown, though the cluster may only have been refusing the write.
	FinishAttempt bool
	// Prefer, if set, is the address of the member to try first.
	Prefer string
}

// A call is a request under way. Its first attempt runs on the caller's
// goroutine, and it starts no other unless that is slow.
type call[T any] struct {
	Request[T]
	store   *Client
	route   route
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

// Call makes attempts at req until one is answered, ctx ends, or the store's
// timeout passes. Its errors are those of the contract.
func Call[T any](ctx context.Context, s *Client, req Request[T]) (T, error) {
	c := &call[T]{Request: req, store: s, route: route{health: &s.health}}
	// A member with no leader then refuses at once, and does not hold the request.
	c.ctx, c.end = context.WithCancel(clientv3.WithRequireLeader(ctx))
	start := time.Now()

	c.helpers.Add(1)
	slow := time.AfterFunc(min(s.health.hedgeDelay(), s.Timeout/2), func() {
		defer c.helpers.Done()
		c.supervise(start)
	})
	c.retry(req.Prefer)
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

// retry makes one attempt after another, until the call ends.
func (c *call[T]) retry(prefer string) {
	s := c.store
	pause := backoff.Backoff{Min: 5 * time.Millisecond, Max: 250 * time.Millisecond}
	for declines := 0; c.ctx.Err() == nil && s.Etcd.Ctx().Err() == nil; {
		a := &Attempt{route: &c.route, selective: declines < maxDeclines, prefer: prefer}
		start := time.Now()
		if !c.setTrying(start) {
			return
		}
		value, err := c.Try(c.ctx, a)
		more := c.setTrying(time.Time{})
		overtaken := a.leave()
		switch {
		case err == nil:
			s.health.observe(time.Since(start))
			s.health.avoided.Delete(a.Addr)
			for _, addr := range overtaken {
				s.Avoid(addr)
			}
			c.answer(value, nil)
			return
		case s.Etcd.Ctx().Err() != nil:
			c.end()
			return
		case c.ctx.Err() != nil:
			if strings.Contains(err.Error(), "balancer error") { // says why gRPC cannot connect
				c.note(err)
			}
			return
		case a.Declined:
			if declines++; declines <= maxDeclines {
				continue
			}
		case !s.Transient(err):
			c.answer(value, err)
			return
		default:
			c.note(err)
			s.Avoid(a.Addr)
			declines, prefer = 0, ""
		}
		if more {
			_ = pause.Wait(c.ctx) // the loop's condition sees the error
		}
	}
}

// setTrying records when an attempt began, and reports whether there is time for one.
func (c *call[T]) setTrying(since time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trying = since
	return !c.overdue
}

// expire forbids further attempts, and returns how long the last may still take.
func (c *call[T]) expire() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.overdue = true; !c.FinishAttempt || c.trying.IsZero() {
		return 0
	}
	return c.store.Timeout - time.Since(c.trying)
}

func (c *call[T]) answer(value T, err error) {
	c.mu.Lock()
	first := !c.answered
	if first {
		c.answered, c.value, c.err = true, value, err
	}
	c.mu.Unlock()
	c.end()
	if !first && err == nil && c.Discard != nil {
		c.Discard(value)
	}
}

func (c *call[T]) note(failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.answered {
		c.err = failure
	}
}

// supervise runs beside a slow call. It redials, hedges, and enforces the timeout.
func (c *call[T]) supervise(start time.Time) {
	s := c.store
	deadline := time.NewTimer(s.Timeout - time.Since(start))
	redial := time.NewTicker(redialEvery / 2)
	defer redial.Stop()
	var hedge <-chan time.Time
	if c.Hedge {
		hedge = time.After(0)
	}
	alive := make(chan struct{})
	if c.Probe != nil {
		c.helpers.Go(func() { c.probeWhileSlow(start, alive) })
	}
	for gap := s.health.hedgeDelay(); ; {
		s.redial()
		select {
		case <-c.ctx.Done():
			return
		case <-s.Etcd.Ctx().Done(): // clientv3 would go on retrying for seconds
			c.end()
			return
		case <-redial.C:
		case <-alive:
			deadline.Reset(s.Timeout)
		case <-hedge:
			if n := len(s.Etcd.Endpoints()); n > 1 && len(c.route.members()) < n {
				c.helpers.Go(func() { c.retry("") })
			}
			hedge = time.After(gap)
			gap *= 2
		case <-deadline.C:
			if left := c.expire(); left > 0 {
				deadline.Reset(left)
				continue
			}
			for _, addr := range c.route.members() {
				s.Avoid(addr)
			}
			c.end()
			return
		}
	}
}

// probeWhileSlow signals alive each time that the cluster answers a probe while a
// member is working on the call.
func (c *call[T]) probeWhileSlow(start time.Time, alive chan<- struct{}) {
	s := c.store
	for time.Since(start)/maxExtension < s.Timeout {
		select {
		case <-time.After(s.Timeout / 4):
		case <-c.ctx.Done():
			return
		}
		if len(c.route.members()) == 0 {
			continue
		}
		if _, err := s.Ping(c.ctx, c.Probe, ""); err != nil {
			continue
		}
		select {
		case alive <- struct{}{}:
		case <-c.ctx.Done():
		}
	}
}

// WithinAttempt runs step, which starts or reads a stream that outlives the attempt
// whose context is ctx. If ctx ends first or step fails, it ends the stream.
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
