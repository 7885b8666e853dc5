package etcd

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// Lease implements [store.Store]. A TTL is rounded up to whole seconds, and
// raised to the cluster's minimum, which is 2 s by default.
func (s *Store) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	if s.invalid != nil {
		return store.Lease{}, s.invalid
	}
	if err := req.Validate(); err != nil {
		return store.Lease{}, err
	}
	c := &leaseCall{client: s.rpc, req: req}
	verb, try := "grant", c.grant
	switch req.Op {
	case store.Renew:
		verb, try = "renew", c.renew
	case store.Revoke:
		verb, try = "revoke", c.revoke
	}
	reply, err := rpc.Call(ctx, s.rpc, rpc.Request[leaseReply]{Try: try, Hedge: true, Changes: req.Op == store.Grant})
	if err == nil && req.Op == store.Renew && reply.lease.TTL <= 0 {
		err = rpc.Refusal(rpctypes.ErrLeaseNotFound)
	}
	if err != nil {
		return store.Lease{}, fmt.Errorf("etcd: %s lease: %w", verb, err)
	}
	return reply.lease, nil
}

// A leaseCall holds the attempts at a lease request, all safe to repeat.
type leaseCall struct {
	client  *rpc.Client
	req     store.LeaseRequest
	revokes atomic.Int32 // attempts that may have revoked the lease
}

// A leaseReply is a lease, and the response that it came in.
type leaseReply struct {
	rpc.Reply
	lease store.Lease
}

// grant, if repeated, leaves behind a lease that holds no key and expires.
//
// It picks the ID at random. etcd would count up from the time at which the member started,
// and so give IDs again after its clock was set back, or its machine resumed from a snapshot.
func (c *leaseCall) grant(ctx context.Context, a *rpc.Attempt) (leaseReply, error) {
	seconds := int64((c.req.TTL-1)/time.Second) + 1
	resp, err := pb.NewLeaseClient(c.client.Channel()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: 1 + rand.Int64N(math.MaxInt64), TTL: seconds}, a.Options()...)
	return leaseReply{resp, store.Lease{ID: store.LeaseID(resp.GetID()), TTL: time.Duration(resp.GetTTL()) * time.Second}}, err
}

// renew returns no TTL if the lease is gone.
//
// etcd's method is a stream, but with a password clientv3 logs in for each new
// stream, which costs etcd a bcrypt hash and a raft write. On the wire, a stream
// of one request and one response is the same as a unary call, for which
// clientv3 uses the token that it has.
func (c *leaseCall) renew(ctx context.Context, a *rpc.Attempt) (leaseReply, error) {
	resp := new(pb.LeaseKeepAliveResponse)
	err := c.client.Invoke(ctx, a, "/etcdserverpb.Lease/LeaseKeepAlive", &pb.LeaseKeepAliveRequest{ID: int64(c.req.ID)}, resp)
	return leaseReply{resp, store.Lease{ID: c.req.ID, TTL: time.Duration(resp.TTL) * time.Second}}, err
}

func (c *leaseCall) revoke(ctx context.Context, a *rpc.Attempt) (leaseReply, error) {
	req := &pb.LeaseRevokeRequest{ID: int64(c.req.ID)}
	c.revokes.Add(1)
	resp, err := pb.NewLeaseClient(c.client.Channel()).LeaseRevoke(ctx, req, a.Options()...)
	if a.Declined() || rpc.Definite(err, req) {
		// Not finding the lease is success if another attempt may be the cause.
		others := c.revokes.Add(-1)
		if others > 0 && rpc.Is(err, rpctypes.ErrLeaseNotFound) {
			err = nil
		}
	}
	return leaseReply{resp, store.Lease{ID: c.req.ID}}, err
}
