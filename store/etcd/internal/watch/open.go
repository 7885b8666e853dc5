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

func reconnectBackoff() backoff.Backoff {
	return backoff.Backoff{Min: 10 * time.Millisecond, Max: 250 * time.Millisecond}
}

// open starts the watch, trying again for as long as the store's timeout.
func (w *watcher) open(ctx context.Context) error {
	s := w.source
	pause := reconnectBackoff()
	for start := time.Now(); ; {
		err := w.begin(ctx)
		if err == nil {
			w.ready = []store.Batch{{Revision: w.rev}}
			if w.cluster != 0 {
				w.ready[0].Cluster = rpc.FormatCluster(w.cluster)
			}
			w.startHelpers()
			return nil
		}
		w.disconnect()
		// A new watch needs no history, so these mean only that it was unlucky.
		unlucky := errors.Is(rpc.Refusal(err), store.ErrCompacted) || errors.Is(err, store.ErrFutureRevision) || rpc.RefusedSize(err) > 0
		switch {
		case ctx.Err() != nil && errors.Is(err, ctx.Err()):
			return err
		case ctx.Err() != nil, s.Closed():
			return s.Unanswered(ctx, nil)
		case !unlucky && !w.recoverable(err):
			return err
		case time.Since(start) < s.Timeout && pause.Wait(ctx) == nil:
		case errors.Is(err, store.ErrUnavailable) && ctx.Err() == nil:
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
	if w.stream, err = w.connect(ctx, 0, plainDelivery); err != nil {
		return err
	}
	w.cluster = w.stream.created.GetClusterId()
	if err := s.CheckVersion(ctx, w.stream.conn, w.stream.created.GetMemberId()); err != nil {
		return err
	}
	if err := s.CheckVersions(ctx); err != nil {
		return err
	}
	if w.rev, err = w.readRevision(ctx); err != nil {
		return err
	}
	if !w.verifies {
		if w.evidence, w.rev, err = s.gather(ctx, w.prefix); err != nil {
			return err
		}
	}
	w.history = history{base: w.rev}
	if w.rev < rpc.Revision(w.stream.created) {
		return fmt.Errorf("%w: its revision went back", store.ErrUnavailable)
	}
	return w.awaitProgress(ctx)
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
	const rounds = 8 // about a second
	st := w.stream
	timeout := time.AfterFunc(w.source.Timeout, func() { w.abandon(st, "does not answer") })
	defer timeout.Stop()
	defer context.AfterFunc(ctx, func() { st.abort(nil) })()

	// etcd refuses a range that ends before it starts.
	refused := &pb.WatchCreateRequest{Key: []byte(w.prefix.Key + "\x02"), RangeEnd: []byte(w.prefix.Key + "\x01")}
	pause := backoff.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}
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
