package rpc

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/connectivity"

	"github.com/metacache/metacache/internal/backoff"
)

const (
	// reconnectTick is how often whoever waits for the cluster calls reconnect.
	reconnectTick = 100 * time.Millisecond
	// forgetOutage is how long after the last caller waited an outage counts as over.
	forgetOutage = 10 * time.Second
	// Connections are kept at least this long while their members have no leader,
	// which outlasts an election, or say nothing. The second is longer and grows,
	// since a cluster that is merely overloaded should not be sent handshakes too.
	leaderlessGrace = 2 * time.Second
	silentGrace     = 5 * time.Second
)

// An outage is a time in which calls wait and none is answered. It affects only
// when connections are made, never what a call returns.
type outage struct {
	active     atomic.Bool
	leaderless atomic.Bool // a member has said that it has no leader

	mu       sync.Mutex
	lastSeen time.Time // when a caller last waited
	// These say when to dial again if no member is connected, and when to replace
	// connections whose members have no leader or say nothing.
	redial, replaceLeaderless, replaceSilent schedule
}

// A schedule comes due at growing, jittered intervals, so that a fleet does not act in step.
type schedule struct {
	backoff.Backoff
	next time.Time
}

func (s *schedule) due(now time.Time) bool {
	if now.Before(s.next) {
		return false
	}
	s.next = now.Add(s.Next())
	return true
}

func (s *schedule) postpone(until time.Time) {
	if s.next.Before(until) {
		s.next = until
	}
}

func (o *outage) end() {
	if o.active.Load() {
		o.active.Store(false)
		o.leaderless.Store(false)
	}
}

func (o *outage) note(failure error) {
	if Is(failure, rpctypes.ErrNoLeader) {
		o.leaderless.Store(true)
	}
}

// plan says what is due now, while the client's connection is in the given state.
func (o *outage) plan(state connectivity.State) (redial, replace bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	fresh := !o.active.Swap(true) || now.Sub(o.lastSeen) > forgetOutage
	o.lastSeen = now
	if fresh {
		o.redial = schedule{Backoff: backoff.Backoff{Min: 200 * time.Millisecond, Max: time.Second}}
		o.replaceLeaderless = schedule{Backoff: backoff.Backoff{Min: 2 * leaderlessGrace, Max: 2 * leaderlessGrace}}
		o.replaceSilent = schedule{Backoff: backoff.Backoff{Min: 2 * silentGrace, Max: time.Minute}}
		o.replaceLeaderless.due(now)
		o.replaceSilent.due(now)
	}
	switch {
	case state != connectivity.Ready:
		o.replaceLeaderless.postpone(now.Add(leaderlessGrace))
		o.replaceSilent.postpone(now.Add(silentGrace))
		return state == connectivity.TransientFailure && o.redial.due(now), false
	case o.leaderless.Load():
		replace = o.replaceLeaderless.due(now)
		o.leaderless.Store(!replace)
		return false, replace
	}
	return false, o.replaceSilent.due(now)
}

// reconnect does for a waiting caller what gRPC would do too late, or never.
//
// With no member connected, it cuts short gRPC's wait between attempts to
// connect, which by default grows to two minutes. With connections that are open
// but useless, it has them dialed again: behind a load balancer, that is the
// only way to reach another member.
func (s *Client) reconnect() {
	conn := s.Etcd.ActiveConnection()
	switch redial, replace := s.outage.plan(conn.GetState()); {
	case redial:
		conn.ResetConnectBackoff()
	case replace:
		s.Log.Warn("no connected etcd member serves requests; connecting again", "endpoints", s.Etcd.Endpoints())
		replaceConnections(s.Etcd)
	}
}

// replacing keeps stores that share a client from taking each other's
// temporary endpoints for the real ones.
var replacing sync.Mutex

// replaceConnections makes gRPC dial every endpoint again. Requests and streams
// that are in flight finish on the old connections.
//
// gRPC keeps a healthy connection for as long as its address is listed. So for an
// instant the endpoints are spelled differently, with a zero before the port.
func replaceConnections(client *clientv3.Client) {
	replacing.Lock()
	defer replacing.Unlock()
	endpoints := client.Endpoints()
	respelled := slices.Clone(endpoints)
	for i, e := range endpoints {
		if _, port, err := net.SplitHostPort(withoutScheme(e)); err == nil && !strings.HasPrefix(e, "unix") {
			respelled[i] = strings.TrimSuffix(e, port) + "0" + port
		}
	}
	client.SetEndpoints(respelled...)
	if slices.Equal(client.Endpoints(), respelled) { // or else the client's owner has just set others
		client.SetEndpoints(endpoints...)
	}
}

// AwaitConnection waits until a member is connected, the client is closed or ctx
// ends. It reports whether it had to wait.
func (s *Client) AwaitConnection(ctx context.Context) (waited bool) {
	conn := s.Etcd.ActiveConnection()
	for ; ctx.Err() == nil; waited = true {
		state := conn.GetState()
		if state == connectivity.Ready || state == connectivity.Shutdown {
			break
		}
		conn.Connect()
		s.reconnect()
		tick, cancel := context.WithTimeout(ctx, reconnectTick)
		conn.WaitForStateChange(tick, state)
		cancel()
	}
	return waited
}
