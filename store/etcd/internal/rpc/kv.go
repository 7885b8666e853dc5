package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/store"
)

// Get sends a linearizable range request.
func (s *Client) Get(ctx context.Context, req *pb.RangeRequest, opts ...grpc.CallOption) (*pb.RangeResponse, error) {
	return Call(ctx, s, Request[*pb.RangeResponse]{
		Hedge: true,
		Probe: req.Key,
		Try: func(ctx context.Context, a *Attempt) (*pb.RangeResponse, error) {
			return s.KV().Range(ctx, req, a.Options(opts...)...)
		},
	})
}

// ReadTxn sends a transaction that writes nothing.
func (s *Client) ReadTxn(ctx context.Context, req *pb.TxnRequest, probe []byte, opts ...grpc.CallOption) (*pb.TxnResponse, error) {
	return Call(ctx, s, Request[*pb.TxnResponse]{
		Hedge: true,
		Probe: probe,
		Try: func(ctx context.Context, a *Attempt) (*pb.TxnResponse, error) {
			return s.KV().Txn(ctx, req, a.Options(opts...)...)
		},
	})
}

// A Pong is the answer to Ping, and the connection that gave it.
type Pong struct {
	*pb.RangeResponse
	Conn *Conn
}

// Ping makes the cheapest linearizable read, on the connection prefer if that is
// set and answers promptly.
func (s *Client) Ping(ctx context.Context, key []byte, prefer *Conn) (Pong, error) {
	return Call(ctx, s, Request[Pong]{
		Hedge:  true,
		Prefer: prefer,
		Try: func(ctx context.Context, a *Attempt) (Pong, error) {
			resp, err := s.KV().Range(ctx, &pb.RangeRequest{Key: key, CountOnly: true}, a.Options()...)
			return Pong{resp, a.Conn}, err
		},
	})
}

// Bounds returns r as etcd writes a range. Its first key is inside r, so a role
// that may read r may read that key.
func Bounds(r store.Range) (key, end []byte) {
	switch {
	case !r.Prefix:
		return []byte(r.Key), nil
	case r.Key == "":
		return []byte{0}, []byte{0}
	}
	return []byte(r.Key), []byte(clientv3.GetPrefixRangeEnd(r.Key))
}

// KeyValue translates kv, and shares its value.
func KeyValue(kv *mvccpb.KeyValue) store.KeyValue {
	return store.KeyValue{
		Key:      string(kv.Key),
		Value:    kv.Value,
		Created:  store.Revision(kv.CreateRevision),
		Modified: store.Revision(kv.ModRevision),
		Lease:    store.LeaseID(kv.Lease),
	}
}

// Revision returns the store's revision in h, which may be nil.
func Revision(h *pb.ResponseHeader) store.Revision { return store.Revision(h.GetRevision()) }

// GetOp makes get an operation of a transaction.
func GetOp(get *pb.RangeRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: get}}
}
