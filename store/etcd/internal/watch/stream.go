package watch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// A stream is a gRPC stream that carries one watch and nothing else, since
// etcd ignores a progress request while any watch on its stream is behind.
type stream struct {
	grpc    pb.Watch_WatchClient
	addr    string
	created *pb.ResponseHeader
	ctx     context.Context
	abort   context.CancelCauseFunc // makes receive fail with the cause
	helpers sync.WaitGroup

	// unanswered counts the progress requests sent since the last response.
	unanswered atomic.Int32
	// overdue is when the store was first seen to have a revision that the
	// stream still owes. Only checkStall uses it.
	overdue time.Time
}

// connect starts a stream at the revision from, or at the member's own
// revision if from is zero. ctx bounds the start only.
func (w *watcher) connect(ctx context.Context, from store.Revision) (*stream, error) {
	s := w.store
	key, end := rpc.Bounds(w.prefix)
	create := &pb.WatchCreateRequest{Key: key, RangeEnd: end, StartRevision: int64(from), ProgressNotify: true}
	return rpc.Call(ctx, s.Client, rpc.Request[*stream]{
		Hedge:   true,
		Discard: (*stream).close,
		Try: func(ctx context.Context, a *rpc.Attempt) (*stream, error) {
			st := &stream{}
			// Without a leader, a member would go on reporting progress.
			st.ctx, st.abort = context.WithCancelCause(clientv3.WithRequireLeader(w.ctx))
			return st, rpc.WithinAttempt(ctx, st.close, func() (err error) {
				if st.grpc, err = pb.NewWatchClient(s.Etcd.ActiveConnection()).Watch(st.ctx, a.Options()...); err != nil {
					return err
				}
				st.addr = a.Addr
				st.create(create)
				resp, err := st.receive()
				st.created = resp.GetHeader()
				return err
			})
		},
	})
}

// create asks for a watch. Like requestProgress it has no error to return: a
// send fails only on a broken stream, and then receive says why.
func (st *stream) create(req *pb.WatchCreateRequest) {
	_ = st.grpc.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: req}})
}

func (st *stream) requestProgress() {
	st.unanswered.Add(1)
	_ = st.grpc.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
}

// receive returns the next response. If that cancels a watch, it returns the
// reason as well.
func (st *stream) receive() (*pb.WatchResponse, error) {
	resp, err := st.grpc.Recv()
	if err != nil {
		if cause := context.Cause(st.ctx); errors.Is(cause, store.ErrUnavailable) {
			return nil, cause
		}
		return nil, err
	}
	st.unanswered.Store(0)
	switch {
	case resp.CompactRevision != 0:
		return resp, rpctypes.ErrCompacted
	case resp.Canceled:
		return resp, cancelReason(resp.CancelReason)
	}
	return resp, nil
}

// cancelReason recovers the error whose text etcd gave for ending a watch.
func cancelReason(reason string) error {
	if _, desc, ok := strings.Cut(reason, "desc = "); ok {
		reason = desc
	}
	if known, ok := errors.AsType[rpctypes.EtcdError](rpctypes.Error(errors.New(reason))); ok {
		return known
	}
	return fmt.Errorf("the server ended the watch (%s): %w", reason, io.EOF)
}

func isProgress(resp *pb.WatchResponse) bool {
	return len(resp.Events) == 0 && !resp.Created && !resp.Canceled
}

func (st *stream) close() {
	st.abort(nil)
	st.helpers.Wait()
}
