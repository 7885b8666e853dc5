package rpc

import (
	"context"
	"math"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// maxDeclines is how many members in a row an attempt may decline before it
// settles for one that it would rather avoid.
const maxDeclines = 12

var (
	errDeclined = status.Error(codes.Unavailable, "metacache: passing over this member")

	waitForReady = grpc.WaitForReady(true)
	anySend      = grpc.MaxCallSendMsgSize(math.MaxInt32)
	anyReceive   = grpc.MaxCallRecvMsgSize(math.MaxInt32)
)

// A route tracks which members are working on the attempts of one call.
type route struct {
	health *health

	mu   sync.Mutex
	busy []*Attempt // in the order in which they were sent
}

// An Attempt is one try at a call.
//
// clientv3 deals requests to members in turn, and offers no way to choose. But
// gRPC asks a request's credentials for metadata once it has picked a
// connection and before it sends anything. An attempt poses as credentials to
// learn which member was picked, and to decline it at no cost.
type Attempt struct {
	route     *route
	selective bool   // decline avoided members, or all but prefer if that is set
	prefer    string // a member's address

	Addr     string // the member that took the attempt, if any did
	Declined bool
}

// Options returns the call options that every request of a must carry.
func (a *Attempt) Options(more ...grpc.CallOption) []grpc.CallOption {
	opts := make([]grpc.CallOption, 0, 4+len(more))
	return append(append(opts, waitForReady, anySend, anyReceive, grpc.PerRPCCredentials(a)), more...)
}

// GetRequestMetadata implements gRPC's credentials.PerRPCCredentials.
func (a *Attempt) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	p, ok := peer.FromContext(ctx)
	if !ok || p.Addr == nil {
		return nil, nil
	}
	addr := p.Addr.String()
	unwanted := addr != a.prefer && (a.prefer != "" || a.route.health.avoids(addr))
	if a.Declined = a.selective && unwanted || !a.Take(addr); a.Declined {
		return nil, errDeclined
	}
	return nil, nil
}

// RequireTransportSecurity implements gRPC's credentials.PerRPCCredentials.
func (a *Attempt) RequireTransportSecurity() bool { return false }

// Take notes that the member at addr is working on a, unless it has another
// attempt of the same call already.
func (a *Attempt) Take(addr string) bool {
	r := a.route
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.busy, func(b *Attempt) bool { return b != a && b.Addr == addr }) {
		return false
	}
	if a.Addr == "" {
		r.busy = append(r.busy, a)
	}
	a.Addr = addr
	return true
}

// leave notes that a is over, and returns the members that it overtook.
func (a *Attempt) leave() (overtaken []string) {
	r := a.route
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.busy, a)
	if i < 0 {
		return nil
	}
	for _, b := range r.busy[:i] {
		overtaken = append(overtaken, b.Addr)
	}
	r.busy = slices.Delete(r.busy, i, i+1)
	return overtaken
}

// members returns the addresses of the members that are at work.
func (r *route) members() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	addrs := make([]string, len(r.busy))
	for i, a := range r.busy {
		addrs[i] = a.Addr
	}
	return addrs
}
