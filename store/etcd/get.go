package etcd

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/store"
)

// get sends a linearizable range request.
func (s *Store) get(ctx context.Context, req *pb.RangeRequest, opts ...grpc.CallOption) (*pb.RangeResponse, error) {
	return ask(ctx, s, request[*pb.RangeResponse]{
		hedge: true,
		probe: req.Key,
		try: func(ctx context.Context, a *attempt) (*pb.RangeResponse, error) {
			return s.kv.Range(ctx, req, a.options(opts...)...)
		},
	})
}

// readTxn sends a transaction that writes nothing.
func (s *Store) readTxn(ctx context.Context, req *pb.TxnRequest, probe []byte, opts ...grpc.CallOption) (*pb.TxnResponse, error) {
	return ask(ctx, s, request[*pb.TxnResponse]{
		hedge: true,
		probe: probe,
		try: func(ctx context.Context, a *attempt) (*pb.TxnResponse, error) {
			return s.kv.Txn(ctx, req, a.options(opts...)...)
		},
	})
}

// A pong is the store's revision, and the address of the member that gave it.
type pong struct {
	rev  store.Revision
	addr string
}

// ping makes the cheapest linearizable read, at the member prefer if it is set
// and answers promptly.
func (s *Store) ping(ctx context.Context, key []byte, prefer string) (pong, error) {
	return ask(ctx, s, request[pong]{
		hedge:  true,
		prefer: prefer,
		try: func(ctx context.Context, a *attempt) (pong, error) {
			resp, err := s.kv.Range(ctx, &pb.RangeRequest{Key: key, CountOnly: true}, a.options()...)
			return pong{revision(resp.GetHeader()), a.addr}, err
		},
	})
}
