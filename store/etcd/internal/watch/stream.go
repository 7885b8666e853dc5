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
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// A stream is a gRPC stream that carries one watch and nothing else, since
// etcd ignores a progress request while any watch on its stream is behind.
type stream struct {
	grpc    pb.Watch_WatchClient
	conn    *rpc.Conn
	history *rpc.History
	created *pb.ResponseHeader
	ctx     context.Context
	abort   context.CancelCauseFunc // makes receive fail with the cause
	helpers sync.WaitGroup

	fragments    bool
	partial      []*mvccpb.Event // the start of a revision that is split over fragments
	fragmentWork int

	// unanswered counts the progress requests sent since the last response.
	unanswered atomic.Int32
	// overdue is when the store was first seen to have a revision that the
	// stream still owes. Only checkStall uses it.
	overdue time.Time
}

// connect starts a stream at the revision from, or at the member's own
// revision if from is zero. ctx bounds the start only.
func (w *watcher) connect(ctx context.Context, from store.Revision, how delivery) (*stream, error) {
	s := w.source
	key, end := rpc.Bounds(w.prefix)
	create := &pb.WatchCreateRequest{Key: key, RangeEnd: end, StartRevision: int64(from), ProgressNotify: true, Fragment: how.fragments}
	if how.deletionsOnly {
		create.Filters = []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}
	}
	return rpc.Call(ctx, s, rpc.Request[*stream]{
		Hedge:      true,
		Background: from != 0,
		Discard:    (*stream).close,
		Try: func(ctx context.Context, a *rpc.Attempt) (*stream, error) {
			st := &stream{history: a.History, fragments: how.fragments}
			st.ctx, st.abort = context.WithCancelCause(s.ForLogin(w.ctx))
			return st, rpc.WithinAttempt(ctx, st.close, func() (err error) {
				st.grpc, err = pb.NewWatchClient(s.Channel()).Watch(st.ctx, a.Options(grpc.MaxCallRecvMsgSize(how.maxBytes))...)
				if err != nil {
					return err
				}
				st.create(create)
				resp, err := st.receive()
				st.conn, st.created = a.Conn, resp.GetHeader()
				return err
			})
		},
	})
}

// GetHeader implements [rpc.Reply].
func (st *stream) GetHeader() *pb.ResponseHeader { return st.created }

// create asks for a watch. Like requestProgress it has no error to return: a
// send fails only on a broken stream, and then receive says why.
func (st *stream) create(req *pb.WatchCreateRequest) {
	_ = st.grpc.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: req}})
}

func (st *stream) requestProgress() {
	st.unanswered.Add(1)
	_ = st.grpc.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
}

// receive returns the next response, which holds only whole revisions. If that
// cancels a watch, it returns the reason as well.
func (st *stream) receive() (*pb.WatchResponse, error) {
	for {
		resp, err := st.receiveMessage()
		if err != nil || !st.fragments || len(resp.Events) == 0 {
			return resp, err
		}
		ok, err := st.keepWhole(resp)
		if ok || err != nil {
			return resp, err
		}
	}
}

func (st *stream) receiveMessage() (*pb.WatchResponse, error) {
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
		return resp, compactedError{store.Revision(resp.CompactRevision)}
	case resp.Canceled:
		return resp, cancelReason(resp.CancelReason)
	}
	return resp, nil
}

// A compactedError says that a watch needs history from before rev.
type compactedError struct{ rev store.Revision }

func (e compactedError) Error() string {
	return fmt.Sprintf("%v before revision %d", store.ErrCompacted, e.rev)
}

func (e compactedError) Unwrap() []error { return []error{store.ErrCompacted, rpctypes.ErrCompacted} }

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
