package etcd

import (
	"context"
	"errors"
	"fmt"
	"iter"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

const (
	// pageBytes bounds the keys and values of a page, unless it has only one key.
	pageBytes = 4 << 20
	// replyBytes is the size of reply that a read aims for. etcd limits replies
	// only by their number of keys, so this is met by estimate.
	replyBytes = 8 << 20
)

// boundedReply refuses a reply for which the estimate was far off, before it
// is received. The read then asks for fewer keys.
var boundedReply = grpc.MaxCallRecvMsgSize(rpc.MaxReply)

// errStopped says that the consumer of a read wants no more pages.
var errStopped = errors.New("read was stopped")

// Read implements [store.Store]. A page holds at most 4 MiB, or one key.
func (s *Store) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return func(yield func(store.Page, error) bool) {
		err := s.invalid
		if err == nil {
			err = req.Validate()
		}
		if err != nil {
			yield(store.Page{}, err)
			return
		}
		err = s.read(ctx, s.namespace.read(req), func(p store.Page) bool { return yield(s.namespace.page(p), nil) })
		if err != nil && !errors.Is(err, errStopped) {
			yield(store.Page{}, fmt.Errorf("etcd: read: %w", err))
		}
	}
}

// A reader is one read under way.
type reader struct {
	store   *Store
	req     store.ReadRequest
	rev     store.Revision // zero until the request or the first reply fixes it
	history *rpc.History   // the one that rev belongs to
	yield   func(store.Page) bool
	yielded bool
}

// read starts again if it meets another history before its first page.
func (s *Store) read(ctx context.Context, req store.ReadRequest, yield func(store.Page) bool) error {
	for {
		r := reader{store: s, req: req, rev: req.Revision, history: s.rpc.History(), yield: yield}
		// The caller may have its revision from a watch of an earlier history.
		if req.Revision != 0 && s.rpc.Stranded() { // safeguard: past-read-waits-for-old-watchers
			return rpc.ErrStranded
		}
		err := r.read(ctx, req.Ranges)
		lacksRevision := errors.Is(err, store.ErrFutureRevision) || errors.Is(err, store.ErrCompacted)
		if lacksRevision && r.history != s.rpc.History() {
			err = rpc.ErrReplaced
		}
		if r.yielded || !errors.Is(err, rpc.ErrReplaced) {
			return err
		}
	}
}

func (r *reader) read(ctx context.Context, ranges []store.Range) error {
	s := r.store
	batch := s.limits.MaxOps
	for len(ranges) > 0 {
		n, err := 1, error(nil)
		if ranges[0].Prefix {
			err = r.scan(ctx, ranges[0])
		} else {
			n = leadingKeys(ranges, batch, s.limits.MaxBytes)
			err = r.getKeys(ctx, ranges[:n])
		}
		if n > 1 && errors.Is(err, store.ErrTooLarge) {
			batch = max(n/8, 1)
			continue
		}
		if err != nil {
			return err
		}
		ranges = ranges[n:]
	}
	if !r.yielded {
		r.yield(store.Page{Revision: r.rev})
	}
	return nil
}

// leadingKeys counts the single keys at the start of ranges that fit in one
// transaction. The first range must be one.
func leadingKeys(ranges []store.Range, maxOps, maxBytes int) int {
	const opBytes = 32
	for n, r := range ranges {
		maxBytes -= len(r.Key) + opBytes
		if n > 0 && (r.Prefix || n == maxOps || maxBytes < 0) {
			return n
		}
	}
	return len(ranges)
}

func (r *reader) request(key, end []byte) *pb.RangeRequest {
	return &pb.RangeRequest{Key: key, RangeEnd: end, Revision: int64(r.rev), KeysOnly: r.req.KeysOnly}
}

// pin fixes the read's revision. A header has the store's current revision,
// which is the one read only if the request named none.
func (r *reader) pin(h *pb.ResponseHeader) {
	if r.rev == 0 {
		r.rev = rpc.Revision(h)
	}
}

// getKeys reads single keys in one round trip.
func (r *reader) getKeys(ctx context.Context, keys []store.Range) error {
	if len(keys) == 1 {
		resp, err := r.store.rpc.Get(ctx, r.request(rpc.Bounds(keys[0])))
		if err != nil {
			return err
		}
		r.pin(resp.Header)
		return r.emit(resp.Kvs)
	}
	req := &pb.TxnRequest{Success: make([]*pb.RequestOp, len(keys))}
	for i, key := range keys {
		req.Success[i] = rpc.GetOp(r.request(rpc.Bounds(key)))
	}
	resp, err := r.store.rpc.ReadTxn(ctx, req, []byte(keys[0].Key), boundedReply)
	if err != nil {
		return err
	}
	r.pin(resp.Header)
	kvs := make([]*mvccpb.KeyValue, 0, len(keys))
	for _, op := range resp.Responses {
		kvs = append(kvs, op.GetResponseRange().GetKvs()...)
	}
	return r.emit(kvs)
}

// emit yields kvs, in as many pages as their size requires.
func (r *reader) emit(kvs []*mvccpb.KeyValue) error {
	if r.history != r.store.rpc.History() {
		return rpc.ErrReplaced
	}
	for len(kvs) > 0 {
		n := 1
		for size := weight(kvs[0]); n < len(kvs); n++ {
			size += weight(kvs[n])
			if size > pageBytes {
				break
			}
		}
		page := store.Page{Revision: r.rev, KVs: make([]store.KeyValue, n)}
		newest := 0
		for i, kv := range kvs[:n] {
			page.KVs[i] = rpc.KeyValue(kv)
			if kv.ModRevision > kvs[newest].ModRevision {
				newest = i
			}
		}
		r.history.SawKey(page.KVs[newest])
		r.yielded = true
		if !r.yield(page) {
			return errStopped
		}
		kvs = kvs[n:]
	}
	return nil
}

// weight is about the size of kv in a reply.
func weight(kv *mvccpb.KeyValue) int { return len(kv.Key) + len(kv.Value) + 32 }
