package rpc

import (
	"context"
	"math"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// MaxReply bounds a reply that could otherwise be of any size, since etcd limits
// replies only by their number of keys or revisions. gRPC refuses a larger one
// at its first bytes, and the caller then asks for less.
const MaxReply = 24 << 20

var (
	errDeclined = status.Error(codes.Unavailable, "metacache: passing over this member")

	waitForReady = grpc.WaitForReady(true)
	anySend      = grpc.MaxCallSendMsgSize(math.MaxInt32)
	anyReceive   = grpc.MaxCallRecvMsgSize(math.MaxInt32)

	// With this header, a member that has no leader refuses a request at once, and
	// ends its streams. Without it, it would hold requests and report progress.
	requireLeader = map[string]string{rpctypes.MetadataRequireLeaderKey: rpctypes.MetadataHasLeader}
)

// A route tracks which connections carry the attempts of one call.
type route struct {
	mu    sync.Mutex
	busy  []*Attempt  // in the order in which they were sent
	first [1]*Attempt // backs busy while there is only one
}

// An Attempt is one try at a call.
//
// clientv3 deals requests to members in turn, and offers no way to choose. But
// gRPC asks a request's credentials for metadata once it has picked a
// connection and before it sends anything. An attempt poses as credentials to
// learn which connection was picked, and to decline it with nothing sent.
type Attempt struct {
	// Conn is the connection that took the attempt, if any did.
	Conn *Conn
	// History is the one that the connection must continue. If it is nil, any will do.
	History *History

	client    *Client
	route     *route
	prefer    *Conn
	selective bool               // decline avoided connections, or all but prefer if that is set
	spent     bool               // decline every connection: the request must not be sent again
	declined  bool               // the last connection that gRPC picked
	unchecked *Conn              // that connection, if it would do once it has been checked
	options   [7]grpc.CallOption // backs the result of Options
}

// Options returns the call options that the request of a must carry.
func (a *Attempt) Options(more ...grpc.CallOption) []grpc.CallOption {
	return append(append(a.options[:0], waitForReady, anySend, anyReceive, grpc.PerRPCCredentials(a)), more...)
}

// Declined reports whether a failed because it declined its connection.
func (a *Attempt) Declined() bool { return a.declined }

// GetRequestMetadata implements gRPC's credentials.PerRPCCredentials.
func (a *Attempt) GetRequestMetadata(ctx context.Context, uri ...string) (map[string]string, error) {
	p, ok := peer.FromContext(ctx)
	if !ok || len(uri) == 0 {
		return requireLeader, nil
	}
	c := a.client.conns.get(p, uri[0])
	a.declined = !a.accept(c)
	if a.declined {
		return nil, errDeclined
	}
	return requireLeader, nil
}

// accept reports whether a may travel on c, and if so takes c.
func (a *Attempt) accept(c *Conn) bool {
	if a.spent || a.selective && c != a.prefer && (a.prefer != nil || c.avoided()) {
		return false
	}
	if h := a.History; h != nil && c.history.Load() != h { // safeguard: connection-is-checked-first
		// The first reply from a lone endpoint begins the history. There is nothing to compare it with.
		if h.cluster.Load() != 0 || a.client.endpoints() > 1 {
			a.unchecked = c
			return false
		}
		c.admit(h)
	}
	return a.Take(c)
}

// RequireTransportSecurity implements gRPC's credentials.PerRPCCredentials.
func (a *Attempt) RequireTransportSecurity() bool { return false }

// Take notes that c carries a, unless it has another attempt of the same call.
func (a *Attempt) Take(c *Conn) bool {
	r := a.route
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.busy, func(b *Attempt) bool { return b != a && b.Conn == c }) {
		return false
	}
	if r.busy == nil {
		r.busy = r.first[:0]
	}
	if !slices.Contains(r.busy, a) {
		r.busy = append(r.busy, a)
	}
	a.Conn = c
	return true
}

// leave notes that a is over. It returns the connections of the attempts that
// were sent before a and are still in flight.
func (a *Attempt) leave() (overtaken []*Conn) {
	r := a.route
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.busy, a)
	if i < 0 {
		return nil
	}
	for _, b := range r.busy[:i] {
		overtaken = append(overtaken, b.Conn)
	}
	r.busy = slices.Delete(r.busy, i, i+1)
	return overtaken
}

// conns returns the connections that have an attempt in flight.
func (r *route) conns() []*Conn {
	r.mu.Lock()
	defer r.mu.Unlock()
	conns := make([]*Conn, len(r.busy))
	for i, a := range r.busy {
		conns[i] = a.Conn
	}
	return conns
}
