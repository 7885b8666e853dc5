// Package watch follows a prefix of etcd, over one gRPC stream after another.
package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// A watcher follows a prefix over one stream after another.
//
// Next reads the stream itself, and reconnects too. So an event crosses no
// goroutine of ours, and a watcher that nobody reads holds only what gRPC's
// flow control lets through.
type watcher struct {
	source   *rpc.Client
	verifies bool // see store.WatchRequest
	prefix   store.Range
	history  *rpc.History
	release  func()          // lets writes go to the history that follows; see rpc.Client.Follow
	ctx      context.Context // ends at Close, or with history
	end      context.CancelCauseFunc
	wants    *wants

	// waiting is when Next began to wait for the stream to bring a new
	// revision, or nil while it is not waiting.
	waiting atomic.Pointer[time.Time]
	// stalls counts the streams given up as stalled since the last new revision.
	stalls atomic.Int32

	mu     sync.Mutex     // held throughout Next
	stream *stream        // nil between connections
	rev    store.Revision // every change up to it is yielded or in ready
	ready  []store.Batch
	err    error

	// A new stream has to continue the old one, so it is checked against tail.
	tail    tail
	replay  *replay // set until the stream has got back to rev
	resumed bool    // it has, and no batch has said so yet

	pause       backoff.Backoff // between reconnects, since the last new revision
	interrupted bool            // an interruption is logged, and its end is not
	caughtUpAt  store.Revision  // where a stream last stopped asking for fragments
}

// Open starts a watch. ctx bounds the opening only.
func Open(ctx context.Context, s *rpc.Client, req store.WatchRequest) (store.Watcher, error) {
	w := &watcher{source: s, verifies: req.Verifies, prefix: store.Range{Key: req.Prefix, Prefix: true}, wants: newWants(), pause: backoff.Resend()}
	w.ctx, w.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := w.open(ctx); err != nil {
		w.end(err)
		return nil, w.describe(err)
	}
	return w, nil
}

func (w *watcher) describe(err error) error {
	return fmt.Errorf("etcd: watch %q: %w", w.prefix.Key, err)
}

func (w *watcher) Next() (store.Batch, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.err == nil {
		var err error
		switch {
		case w.ended() != nil:
			err = w.ended()
		case len(w.ready) > 0:
			b := w.ready[0]
			w.ready[0] = store.Batch{}
			w.ready = w.ready[1:]
			return b, nil
		default:
			err = w.advance()
			err = cmp.Or(w.ended(), err)
		}
		if err != nil {
			w.err = w.describe(err)
			w.disconnect()
		}
	}
	// A caller that verifies holds state, which its other goroutines may be using to plan
	// writes. Only its Close says that it has acted on the error.
	if !w.verifies {
		w.release()
	}
	return store.Batch{}, w.err
}

// ended returns why the watcher was closed or its history has ended, or nil. The
// watcher's context learns of the second a moment later, and a new stream may be faster.
func (w *watcher) ended() error { return cmp.Or(context.Cause(w.ctx), w.history.Err()) }

func (w *watcher) Want(rev store.Revision) { w.wants.add(rev) }

func (w *watcher) Close() {
	w.end(store.ErrClosed)
	w.release()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.disconnect()
	w.ready = nil
}

// advance reads until a batch is ready, reconnecting as often as it takes.
func (w *watcher) advance() error {
	defer w.waiting.Store(nil)
	for before := w.rev; len(w.ready) == 0; {
		w.waiting.Store(new(time.Now()))
		if err := w.receiveBatch(); err != nil {
			if err := w.resume(err); err != nil {
				return err
			}
		}
		if w.rev > before {
			w.stalls.Store(0)
			w.pause.Reset()
		}
	}
	return nil
}

// receiveBatch reads the stream until a batch is ready.
func (w *watcher) receiveBatch() error {
	for len(w.ready) == 0 {
		if w.caughtUp() {
			return errCaughtUp
		}
		resp, err := w.stream.receive()
		if err == nil {
			err = w.accept(resp)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// accept queues what resp adds to the history.
func (w *watcher) accept(resp *pb.WatchResponse) (err error) {
	// The header of any other response may be ahead of the events sent so far.
	if isProgress(resp) {
		err = w.acceptRevision(rpc.Revision(resp.Header), nil)
	}
	for events := resp.Events; len(events) > 0 && err == nil; {
		rev, n := events[0].Kv.ModRevision, 1
		for n < len(events) && events[n].Kv.ModRevision == rev {
			n++
		}
		err = w.acceptRevision(store.Revision(rev), events[:n])
		events = events[n:]
	}
	w.wants.reach(w.rev)
	return err
}

// acceptRevision takes the events of rev, or a progress mark if there are none.
// What is at or before w.rev is a repeat, or comes from a member that lags.
func (w *watcher) acceptRevision(rev store.Revision, events []*mvccpb.Event) error {
	if r := w.replay; r != nil {
		if rev <= r.end && len(events) > 0 {
			if err := r.match(recordOf(events)); err != nil {
				return err
			}
		}
		if rev >= r.end {
			if err := w.finishReplay(); err != nil {
				return err
			}
		}
	}
	if rev <= w.rev {
		return nil
	}
	b := store.Batch{Revision: rev}
	if len(events) > 0 {
		b = netBatch(events)
		w.tail.add(recordOf(events))
	}
	w.history.SawRevision(rev)
	if i := slices.IndexFunc(b.Events, func(ev store.Event) bool { return !ev.Deleted }); i >= 0 {
		w.history.SawKey(b.Events[i].KeyValue)
	}
	b.Resumed, w.resumed = w.resumed, false
	w.rev, w.ready = rev, append(w.ready, b)
	return nil
}

// recoverable reports whether a new stream may get past err.
func (w *watcher) recoverable(err error) bool {
	return errors.Is(err, store.ErrUnavailable) || w.source.Transient(err)
}
