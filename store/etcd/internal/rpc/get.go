package rpc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// Get sends a linearizable range request.
func (s *Client) Get(ctx context.Context, req *pb.RangeRequest, opts ...grpc.CallOption) (*pb.RangeResponse, error) {
	return Call(ctx, s, Request[*pb.RangeResponse]{
		Hedge: true,
		Probe: req.Key,
		Try: func(ctx context.Context, a *Attempt) (*pb.RangeResponse, error) {
			return s.KV.Range(ctx, req, a.Options(opts...)...)
		},
	})
}

// ReadTxn sends a transaction that writes nothing.
func (s *Client) ReadTxn(ctx context.Context, req *pb.TxnRequest, probe []byte, opts ...grpc.CallOption) (*pb.TxnResponse, error) {
	return Call(ctx, s, Request[*pb.TxnResponse]{
		Hedge: true,
		Probe: probe,
		Try: func(ctx context.Context, a *Attempt) (*pb.TxnResponse, error) {
			return s.KV.Txn(ctx, req, a.Options(opts...)...)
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
			resp, err := s.KV.Range(ctx, &pb.RangeRequest{Key: key, CountOnly: true}, a.Options()...)
			return Pong{resp, a.Conn}, err
		},
	})
}
