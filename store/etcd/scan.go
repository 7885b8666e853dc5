package etcd

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// firstLimit is how many keys a scan asks for before it knows their size.
const firstLimit = 16

// scan reads a prefix.
//
// It begins with a small page, which fixes the revision (a stream tells its
// revision last) and shows how much remains. If that is more than one reply, it
// streams the rest. Pages are the last resort, and are made large, since etcd
// counts all the remaining keys for each.
func (r *reader) scan(ctx context.Context, prefix store.Range) error {
	key, end := rpc.Bounds(prefix)
	for limit := int64(firstLimit); ; {
		req := r.request(key, end)
		req.Limit = limit
		var opts []grpc.CallOption
		if limit > 1 {
			opts = append(opts, boundedReply)
		}
		resp, err := r.store.rpc.Get(ctx, req, opts...)
		if limit > 1 && errors.Is(err, store.ErrTooLarge) {
			limit = max(min(limit/8, firstLimit), 1)
			continue
		}
		if err != nil {
			return err
		}
		r.pin(resp.Header)
		if err := r.emit(resp.Kvs); err != nil || !resp.More {
			return err
		}
		key = after(resp.Kvs)
		fit := keysPerReply(resp.Kvs)
		limit = min(fit, 64*limit) // a small sample is trusted only so far
		if resp.Count-int64(len(resp.Kvs)) <= limit || r.store.noRangeStream.Load() {
			continue
		}
		if key, err = r.stream(ctx, key, end); status.Code(err) != codes.Unimplemented {
			return err
		}
		r.store.noRangeStream.Store(true)
	}
}

// after returns the first key that follows kvs.
func after(kvs []*mvccpb.KeyValue) []byte { return append(slices.Clone(kvs[len(kvs)-1].Key), 0) }

func keysPerReply(sample []*mvccpb.KeyValue) int64 {
	size := 0
	for _, kv := range sample {
		size += weight(kv)
	}
	return int64(max(replyBytes/(size/len(sample)), 1))
}

// A chunk is one message of a range stream, and the stream for the next.
type chunk struct {
	kvs    []*mvccpb.KeyValue
	last   bool
	stream pb.KV_RangeStreamClient
	addr   string
	close  context.CancelFunc
}

// stream reads from key to end, and returns the key at which it stopped. Each
// chunk is a call of its own, so time spent in the consumer does not count, and
// a stream that breaks or stalls is replaced by one that starts where it was.
func (r *reader) stream(ctx context.Context, key, end []byte) ([]byte, error) {
	ctx, closeAll := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer closeAll()
	s := r.store
	var previous atomic.Pointer[chunk] // taken by the first attempt at the next
	for {
		req := r.request(key, end)
		c, err := rpc.Call(ctx, s.rpc, rpc.Request[*chunk]{
			Hedge:   true,
			Probe:   key,
			Discard: func(c *chunk) { c.close() },
			Try: func(attemptCtx context.Context, a *rpc.Attempt) (*chunk, error) {
				if c := previous.Swap(nil); c != nil {
					a.Take(c.addr)
					return c, rpc.WithinAttempt(attemptCtx, c.close, c.receive)
				}
				streamCtx, closeStream := context.WithCancel(ctx)
				c := &chunk{close: closeStream}
				return c, rpc.WithinAttempt(attemptCtx, c.close, func() (err error) {
					if c.stream, err = s.rpc.KV.RangeStream(streamCtx, req, a.Options()...); err != nil {
						return err
					}
					c.addr = a.Addr
					return c.receive()
				})
			},
		})
		if err != nil {
			return key, err
		}
		if err := r.emit(c.kvs); err != nil {
			return key, err
		}
		if c.last {
			return key, nil
		}
		if len(c.kvs) > 0 {
			key = after(c.kvs)
		}
		previous.Store(c)
	}
}

// receive replaces c with the next chunk. The one with a header is not taken
// for the last: etcd checks the caller's permission again after sending it.
func (c *chunk) receive() error {
	resp, err := c.stream.Recv()
	c.kvs, c.last = resp.GetRangeResponse().GetKvs(), errors.Is(err, io.EOF)
	if c.last {
		return nil
	}
	return err
}
