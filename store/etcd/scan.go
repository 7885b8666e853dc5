package etcd

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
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
	key, end := r.bounds(prefix)
	limit := int64(firstLimit)
	if r.req.FirstPage > 0 {
		limit = int64(r.req.FirstPage)
	}
	for {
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
		err = r.emit(resp.Kvs)
		if err != nil || !resp.More {
			return err
		}
		key = after(resp.Kvs)
		fit := keysPerReply(resp.Kvs)
		limit = min(fit, 64*limit) // a small sample is trusted only so far
		if resp.Count-int64(len(resp.Kvs)) <= limit || r.store.noRangeStream.Load() {
			continue
		}
		key, err = r.stream(ctx, key, end)
		switch {
		case status.Code(err) == codes.Unimplemented:
			r.store.noRangeStream.Store(true)
		case errors.Is(err, store.ErrTooLarge): // etcd sized a chunk by the smaller values before it
			limit = firstLimit
		default:
			return err
		}
	}
}

// bounds returns those of a prefix, narrowed as the request asks. etcd finds no key if they cross.
func (r *reader) bounds(prefix store.Range) (key, end []byte) {
	const endless = "\x00" // as the end of a range
	key, end = rpc.Bounds(prefix)
	key = []byte(max(string(key), r.req.From))
	switch to := r.req.To; {
	case to == endless: // which no key is before
		return []byte{1}, []byte{1}
	case to != "" && (string(end) == endless || to < string(end)):
		return key, []byte(to)
	}
	return key, end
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
	stream grpc.ClientStream
	conn   *rpc.Conn
	close  context.CancelFunc
}

// stream reads from key to end, and returns the key at which it stopped. Each
// chunk is a call of its own, so time spent in the consumer does not count, and
// a stream that breaks or stalls is replaced by one that starts where it was.
func (r *reader) stream(ctx context.Context, key, end []byte) ([]byte, error) {
	s := r.store
	ctx, closeAll := context.WithCancel(s.rpc.ForLogin(ctx))
	defer closeAll()
	var previous atomic.Pointer[chunk] // taken by the first attempt at the next
	for {
		req := r.request(key, end)
		c, err := rpc.Call(ctx, s.rpc, rpc.Request[*chunk]{
			Hedge:   true,
			Probe:   key,
			Discard: func(c *chunk) { c.close() },
			Try: func(attemptCtx context.Context, a *rpc.Attempt) (*chunk, error) {
				c := previous.Swap(nil)
				if c != nil {
					a.Take(c.conn)
					return c, rpc.WithinAttempt(attemptCtx, c.close, c.receive)
				}
				streamCtx, closeStream := context.WithCancel(ctx)
				c = &chunk{close: closeStream}
				return c, rpc.WithinAttempt(attemptCtx, c.close, func() (err error) {
					c.stream, err = s.openRangeStream(streamCtx, req, a)
					if err != nil {
						return err
					}
					c.conn = a.Conn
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

// openRangeStream calls etcd 3.7's RangeStream by name, since older clients lack it.
func (s *Store) openRangeStream(ctx context.Context, req *pb.RangeRequest, a *rpc.Attempt) (grpc.ClientStream, error) {
	desc := &grpc.StreamDesc{StreamName: "RangeStream", ServerStreams: true}
	stream, err := s.rpc.Channel().NewStream(ctx, desc, "/etcdserverpb.KV/RangeStream", a.Options(boundedReply)...)
	if err != nil {
		return nil, err
	}
	// After io.EOF from SendMsg, RecvMsg has the reason.
	err = stream.SendMsg(req)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return stream, stream.CloseSend()
}

// GetHeader implements [rpc.Reply]. A chunk does not name its cluster.
func (*chunk) GetHeader() *pb.ResponseHeader { return nil }

// receive replaces c with the next chunk. The one with a header is not taken
// for the last: etcd checks the caller's permission again after sending it.
func (c *chunk) receive() error {
	// Like RangeStreamResponse, which older clients lack, a ResponseOp is encoded
	// as a RangeResponse in field 1.
	resp := new(pb.ResponseOp)
	err := c.stream.RecvMsg(resp)
	c.kvs, c.last = resp.GetResponseRange().GetKvs(), errors.Is(err, io.EOF)
	if c.last {
		return nil
	}
	return err
}
