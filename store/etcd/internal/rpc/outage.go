package rpc

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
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
	maxSilentGrace  = time.Minute
)

// An outage is a time in which calls wait and none is answered. It affects only
// when connections are made, never what a call returns.
type outage struct {
	active     atomic.Bool
	leaderless atomic.Bool // a member has said that it has no leader

	mu       sync.Mutex
	lastSeen time.Time // when a caller last waited
	// connected is since when the present connection has been open, and of no use.
	connected time.Time
	patience  time.Duration // with a silent member
	redial    backoff.Backoff
	nextDial  time.Time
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
	soon := now.Add(rand.N(leaderlessGrace)) // so that a fleet does not act in step
	wasActive := o.active.Swap(true)
	fresh := !wasActive || now.Sub(o.lastSeen) > forgetOutage
	o.lastSeen = now
	if fresh {
		o.connected, o.patience, o.redial = soon, silentGrace, backoff.Reconnect()
	}
	switch useless := now.Sub(o.connected); {
	case state == connectivity.TransientFailure && now.After(o.nextDial):
		o.connected, o.nextDial = now, now.Add(o.redial.Next())
		return true, false
	case state != connectivity.Ready:
		o.connected = now
	case o.leaderless.Load() && useless > leaderlessGrace:
		o.connected = soon
		o.leaderless.Store(false)
		return false, true
	case useless > o.patience:
		o.connected, o.patience = soon, min(2*o.patience, maxSilentGrace)
		return false, true
	}
	return false, false
}

// reconnect does for a waiting caller what gRPC would do too late, or never.
//
// With no member connected, it cuts short gRPC's wait between attempts to
// connect, which by default grows to two minutes. If the connection to a lone endpoint
// is open but useless, it makes another: behind a load balancer, that is the only way
// to reach another member.
func (s *Client) reconnect() {
	channel := s.Channel()
	redial, replace := s.outage.plan(channel.GetState())
	switch {
	case redial:
		channel.ResetConnectBackoff()
	case replace && s.endpoints() == 1:
		go s.keepSpare()
	}
}

// A spare is a gRPC channel of the store's own, which it uses in place of the etcd
// client's. gRPC offers no way to drop a healthy connection, and the client is the caller's.
type spare struct {
	channel   *grpc.ClientConn
	endpoints []string // the client's, when it was dialed
	retire    context.CancelFunc
}

// Channel returns the gRPC channel for the next attempt.
func (s *Client) Channel() *grpc.ClientConn {
	if sp := s.spare.Load(); sp != nil && slices.Equal(sp.endpoints, s.Etcd.Endpoints()) {
		return sp.channel
	}
	return s.Etcd.ActiveConnection()
}

// keepSpare dials a spare with the client's settings, and keeps it open until the client
// is closed or another spare takes its place.
func (s *Client) keepSpare() {
	endpoints := s.Etcd.Endpoints()
	s.Log.Warn("the connected etcd member does not serve requests; connecting again", "endpoint", endpoints[0])
	channel, err := s.Etcd.Dial(endpoints[0])
	if err != nil {
		return // it is tried again while the outage lasts
	}
	defer channel.Close()
	ctx, retire := context.WithCancel(context.Background())
	defer retire()
	old := s.spare.Swap(&spare{channel, endpoints, retire})
	if old != nil {
		time.AfterFunc(2*s.Timeout, old.retire) // its writes have ended by then
	}
	main := s.Etcd.ActiveConnection()
	for state := main.GetState(); state != connectivity.Shutdown && ctx.Err() == nil; state = main.GetState() {
		main.WaitForStateChange(ctx, state)
	}
}

// AwaitConnection waits until a member is connected, the client is closed or ctx
// ends. It reports whether it had to wait.
func (s *Client) AwaitConnection(ctx context.Context) (waited bool) {
	for ; ctx.Err() == nil; waited = true {
		conn := s.Channel()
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
