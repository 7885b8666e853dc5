package watch

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

var errNoProgress = errors.New("the server does not answer progress requests, which etcd's gRPC proxy does not forward: " +
	"connect to the members directly")

// open starts the watch, trying again for as long as the store's timeout.
func (w *watcher) open(ctx context.Context) error {
	s := w.source
	pause := backoff.Resend()
	for start := time.Now(); ; {
		err := w.begin(ctx)
		if err == nil {
			w.ready = []store.Batch{{Revision: w.rev, Cluster: w.history.Cluster()}}
			w.startHelpers()
			return nil
		}
		w.disconnect()
		// A new watch needs no history, so these mean only that it was unlucky.
		unlucky := errors.Is(rpc.Refusal(err), store.ErrCompacted) || errors.Is(err, rpc.ErrReplaced) || rpc.RefusedSize(err) > 0
		switch {
		case ctx.Err() != nil && errors.Is(err, ctx.Err()):
			return err
		case ctx.Err() != nil, s.Closed():
			return s.Unanswered(ctx, nil)
		case !unlucky && !w.recoverable(err):
			return err
		case time.Since(start) < s.Timeout:
			_ = pause.Wait(ctx) // the next attempt sees the error
		case errors.Is(err, store.ErrUnavailable):
			return err
		default:
			return s.Unanswered(ctx, err)
		}
	}
}

// begin makes one attempt to start the watch.
//
// The stream starts at its member's current revision, which spares it the wait
// for etcd's catch-up loop. The read of the revision is linearizable and comes
// later, so the stream carries everything after that revision.
func (w *watcher) begin(ctx context.Context) (err error) {
	s := w.source
	w.stream, err = w.connect(ctx, 0, plainDelivery)
	if err != nil {
		return err
	}
	w.history = w.stream.history
	if err := s.CheckVersions(ctx, w.stream.conn, true); err != nil {
		return err
	}
	w.rev, err = w.readRevision(ctx)
	if err != nil {
		return err
	}
	w.tail = tail{base: w.rev}
	if w.rev < rpc.Revision(w.stream.created) {
		return fmt.Errorf("%w: its revision went back", store.ErrUnavailable)
	}
	if err := w.awaitProgress(ctx); err != nil {
		return err
	}
	w.release, err = s.Follow(w.history, w.end)
	return err
}

// readRevision returns the store's revision. It asks in a transaction, so that a
// server that has only the few kinds that Kubernetes needs is found out now, and
// not at the first write.
func (w *watcher) readRevision(ctx context.Context) (store.Revision, error) {
	key, _ := rpc.Bounds(w.prefix)
	count := rpc.GetOp(&pb.RangeRequest{Key: key, CountOnly: true})
	resp, err := w.source.ReadTxn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{count}}, nil)
	return rpc.Revision(resp.GetHeader()), err
}

// awaitProgress checks that the stream answers progress requests. The events
// that come meanwhile only move the start of the watch.
//
// Silence alone could be a slow link or a frozen member. So each progress
// request is followed by an invalid watch request. A server that keeps refusing
// those, and answers no progress request, is alive and does not support them.
func (w *watcher) awaitProgress(ctx context.Context) error {
	const rounds = 12 // about a second
	st := w.stream
	timeout := time.AfterFunc(w.source.Timeout, func() { w.abandon(st, "does not answer") })
	defer timeout.Stop()
	defer context.AfterFunc(ctx, func() { st.abort(nil) })()

	// etcd refuses a range that ends before it starts.
	refused := &pb.WatchCreateRequest{Key: []byte(w.prefix.Key + "\x02"), RangeEnd: []byte(w.prefix.Key + "\x01")}
	pause := backoff.Resend()
	for round := range rounds {
		if round > 1 { // the first mark may be just behind the first refusal
			_ = pause.Wait(st.ctx) // if the stream has ended, the read says why
		}
		st.requestProgress()
		st.create(refused)
		progress, err := w.readToRefusal()
		if progress || err != nil {
			return err
		}
		timeout.Reset(w.source.Timeout)
	}
	return errNoProgress
}

// readToRefusal reads up to the refusal of a watch, and reports whether a
// progress mark came before it.
func (w *watcher) readToRefusal() (progress bool, err error) {
	for {
		resp, err := w.stream.receive()
		if resp.GetCreated() {
			return progress, nil
		}
		if err != nil {
			return false, err
		}
		progress = progress || isProgress(resp)
		if err := w.accept(resp); err != nil {
			return false, err
		}
		w.ready = nil
	}
}

// startHelpers starts the goroutines that serve Want for as long as the stream lives.
func (w *watcher) startHelpers() {
	st := w.stream
	w.wants.reach(w.rev)
	st.helpers.Go(func() { w.pollProgress(st) })
	st.helpers.Go(func() { w.detectStall(st) })
}

func (w *watcher) disconnect() {
	if w.stream != nil {
		w.stream.close()
		w.stream = nil
	}
}
