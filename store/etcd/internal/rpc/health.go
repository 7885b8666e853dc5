package rpc

import (
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/connectivity"
)

const (
	// A call gets help after a few times the usual latency, within these bounds.
	minHedgeDelay = 100 * time.Millisecond
	maxHedgeDelay = 500 * time.Millisecond
	// avoidFor is how long calls avoid a member that failed one.
	avoidFor = 5 * time.Second
	// redialEvery is how often waiting calls make gRPC try to connect.
	redialEvery = 200 * time.Millisecond
)

// health is what a store's calls have learned about the cluster. It affects
// only where and when requests are sent, never what they return.
type health struct {
	latency atomic.Int64 // a moving average, in nanoseconds
	avoided sync.Map     // a member's address → the time.Time until which to avoid it

	mu         sync.Mutex
	lastRedial time.Time
}

func (h *health) observe(latency time.Duration) {
	old := h.latency.Load()
	h.latency.Store(old + (int64(latency)-old)/8) // a lost update is harmless
}

// hedgeDelay is how long a call waits before it tries another member too.
func (h *health) hedgeDelay() time.Duration {
	return min(max(4*time.Duration(h.latency.Load()), minHedgeDelay), maxHedgeDelay)
}

func (h *health) avoids(addr string) bool {
	until, ok := h.avoided.Load(addr)
	if ok && time.Now().After(until.(time.Time)) {
		h.avoided.CompareAndDelete(addr, until)
		return false
	}
	return ok
}

// Avoid makes calls prefer other members to the one at addr, for a while.
func (s *Client) Avoid(addr string) {
	if addr != "" && len(s.Etcd.Endpoints()) > 1 {
		s.health.avoided.Store(addr, time.Now().Add(avoidFor))
	}
}

// redial cuts short gRPC's wait between attempts to connect, which by default
// grows to two minutes, if no member is connected.
func (s *Client) redial() {
	conn := s.Etcd.ActiveConnection()
	if conn.GetState() != connectivity.TransientFailure {
		return
	}
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	if time.Since(s.health.lastRedial) >= redialEvery {
		s.health.lastRedial = time.Now()
		conn.ResetConnectBackoff()
	}
}
