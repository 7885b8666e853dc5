package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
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
	c := &leaseCall{client: pb.NewLeaseClient(s.rpc.Etcd.ActiveConnection()), req: req}
	verb, try := "grant", c.grant
	switch req.Op {
	case store.Renew:
		verb, try = "renew", c.renew
	case store.Revoke:
		verb, try = "revoke", c.revoke
	}
	lease, err := rpc.Call(ctx, s.rpc, rpc.Request[store.Lease]{Try: try, Hedge: true})
	if err != nil {
		return store.Lease{}, fmt.Errorf("etcd: %s lease: %w", verb, err)
	}
	return lease, nil
}

// A leaseCall holds the attempts at a lease request, all safe to repeat.
type leaseCall struct {
	client  pb.LeaseClient
	req     store.LeaseRequest
	revokes atomic.Int32 // attempts that may have revoked the lease
}

// grant, if repeated, leaves behind a lease that holds no key and expires.
func (c *leaseCall) grant(ctx context.Context, a *rpc.Attempt) (store.Lease, error) {
	seconds := int64((c.req.TTL-1)/time.Second) + 1
	resp, err := c.client.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: seconds}, a.Options()...)
	return store.Lease{ID: store.LeaseID(resp.GetID()), TTL: time.Duration(resp.GetTTL()) * time.Second}, err
}

func (c *leaseCall) renew(ctx context.Context, a *rpc.Attempt) (store.Lease, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.client.LeaseKeepAlive(ctx, a.Options()...)
	if err != nil {
		return store.Lease{}, err
	}
	// After io.EOF from Send, Recv has the reason.
	if err := stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(c.req.ID)}); err != nil && !errors.Is(err, io.EOF) {
		return store.Lease{}, err
	}
	resp, err := stream.Recv()
	switch {
	case err != nil:
		return store.Lease{}, err
	case resp.TTL <= 0:
		return store.Lease{}, rpctypes.ErrLeaseNotFound
	}
	return store.Lease{ID: c.req.ID, TTL: time.Duration(resp.TTL) * time.Second}, nil
}

func (c *leaseCall) revoke(ctx context.Context, a *rpc.Attempt) (store.Lease, error) {
	c.revokes.Add(1)
	_, err := c.client.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: int64(c.req.ID)}, a.Options()...)
	if a.Declined || rpc.Definite(err) {
		// Not finding the lease is success if another attempt may be the cause.
		if others := c.revokes.Add(-1); others > 0 && rpc.Is(err, rpctypes.ErrLeaseNotFound) {
			err = nil
		}
	}
	return store.Lease{ID: c.req.ID}, err
}
