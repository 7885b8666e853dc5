package rpc

import "time"

// maxExtension bounds, in timeouts, how long a probe can keep a call waiting.
const maxExtension = 24

// supervise runs beside a slow call. It reconnects, hedges, and enforces the timeout.
func (c *call[T]) supervise() {
	defer c.helpers.Done()
	s := c.client
	deadline := time.NewTimer(s.Timeout - time.Since(c.start))
	tick := time.NewTicker(reconnectTick)
	defer tick.Stop()
	var hedge <-chan time.Time
	if c.Hedge {
		hedge = time.After(0)
	}
	alive := make(chan struct{})
	if c.Probe != nil {
		c.helpers.Go(func() { c.probeWhileSlow(alive) })
	}
	defer c.end()
	// On a closed client, clientv3 would go on retrying for seconds.
	for gap := s.hedgeDelay(); c.ctx.Err() == nil && !s.Closed(); {
		s.reconnect()
		select {
		case <-c.ctx.Done():
		case <-tick.C:
		case <-alive:
			deadline.Reset(s.Timeout)
		case <-hedge:
			if n := s.endpoints(); n > 1 && len(c.route.conns()) < n {
				c.helpers.Go(func() { c.retry(new(Attempt), nil) })
			}
			hedge = time.After(gap)
			gap *= 2
		case <-deadline.C:
			left := c.expire()
			if left > 0 {
				deadline.Reset(left)
				continue
			}
			for _, conn := range c.route.conns() {
				s.Avoid(conn)
			}
			return
		}
	}
}

// expire forbids further attempts, and returns how long the last may still take.
func (c *call[T]) expire() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.overdue = true
	if !c.write || c.trying.IsZero() {
		return 0
	}
	return c.client.Timeout - time.Since(c.trying)
}

// probeWhileSlow signals alive each time that the cluster answers a probe while
// a member is working on the call.
func (c *call[T]) probeWhileSlow(alive chan<- struct{}) {
	s := c.client
	for time.Since(c.start)/maxExtension < s.Timeout {
		select {
		case <-time.After(s.Timeout / 4):
		case <-c.ctx.Done():
			return
		}
		if len(c.route.conns()) == 0 {
			continue
		}
		if _, err := s.Ping(c.ctx, c.Probe, nil); err != nil {
			continue
		}
		select {
		case alive <- struct{}{}:
		case <-c.ctx.Done():
		}
	}
}
