package watch

import (
	"errors"
	"fmt"
	"math"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// etcd sends a watch that is behind up to 1,000 revisions in one response,
// whatever their size. A stream refuses one above rpc.MaxReply, and this file
// decides how the next stream gets past it.
//
// etcd can split responses into fragments, but takes time that is quadratic in
// the events of each: half a minute for one that is full of deletions. So a
// stream asks for fragments only after a refusal, and only until it has caught up.
const (
	// fewDeletions is the most bytes of deletions that etcd is asked to fragment.
	fewDeletions = 256 << 10
	// maxDeletions is the most bytes of deletions that are taken in one response.
	// They are likely to be one revision, which has to be held whole anyway.
	maxDeletions = 256 << 20
	// maxFragmentWork bounds the sum, over a stream's fragments, of the square of
	// their number of events. It stands for about a second of etcd's time.
	maxFragmentWork = 50_000_000
)

var (
	// errCaughtUp ends a stream that no longer needs fragments.
	errCaughtUp = errors.New("the stream has caught up")
	// errTooFarBehind has the caller read the prefix again, which then costs less.
	errTooFarBehind = fmt.Errorf("%w, in effect: the changes that the watch has missed are too large to send", store.ErrCompacted)
)

// A delivery says how a stream has etcd send its events.
type delivery struct {
	maxBytes      int // of one response
	fragments     bool
	deletionsOnly bool
}

var plainDelivery = delivery{maxBytes: rpc.MaxReply}

// chooseDelivery returns how to resume at from, after a response of size bytes was refused.
func (w *watcher) chooseDelivery(from store.Revision, size int) (delivery, error) {
	deletions, err := w.measureDeletions(from)
	switch {
	case err != nil:
		return delivery{}, err
	case deletions == 0:
		return delivery{maxBytes: math.MaxInt32, fragments: true}, nil // etcd bounds a fragment as it does a request
	case deletions <= maxDeletions && size <= deletions+rpc.MaxReply:
		return delivery{maxBytes: deletions + rpc.MaxReply}, nil
	}
	return delivery{}, errTooFarBehind
}

// measureDeletions watches only the deletions since from. It returns the size of
// the first response that is above fewDeletions, or zero if none is.
func (w *watcher) measureDeletions(from store.Revision) (size int, err error) {
	st, err := w.connect(w.ctx, from, delivery{maxBytes: fewDeletions, deletionsOnly: true})
	if err != nil {
		return 0, err
	}
	defer st.close()
	timeout := time.AfterFunc(w.source.Timeout<<min(w.stalls.Load(), maxDoublings), func() {
		w.stalls.Add(1)
		w.abandon(st, "does not answer")
	})
	defer timeout.Stop()
	st.helpers.Go(st.pollUntilClosed)
	for {
		resp, err := st.receive()
		if size := rpc.RefusedSize(err); size > 0 {
			return size, nil
		}
		if err != nil || isProgress(resp) {
			return 0, err
		}
	}
}

func (st *stream) pollUntilClosed() {
	for pause := backoff.Resend(); pause.Wait(st.ctx) == nil; {
		st.requestProgress()
	}
}

// keepWhole leaves only whole revisions in resp, and reports whether any are
// left. It holds back the last revision of a fragment, which may go on in the next.
func (st *stream) keepWhole(resp *pb.WatchResponse) (bool, error) {
	if resp.Fragment {
		st.fragmentWork += len(resp.Events) * len(resp.Events)
		if st.fragmentWork > maxFragmentWork {
			return false, errTooFarBehind
		}
	}
	events := append(st.partial, resp.Events...)
	whole := len(events)
	for resp.Fragment && whole > 0 && events[whole-1].Kv.ModRevision == events[len(events)-1].Kv.ModRevision {
		whole--
	}
	resp.Events, st.partial = events[:whole], append(events[:0:0], events[whole:]...)
	return whole > 0, nil
}

// caughtUp reports whether the stream asked for fragments and has no more need of them.
func (w *watcher) caughtUp() bool {
	if !w.stream.fragments || w.replay != nil {
		return false
	}
	// Having got further each time keeps a revision that is too large by itself,
	// and is sent again on every reconnect, from making an endless loop.
	goal := max(rpc.Revision(w.stream.created), w.caughtUpAt+1)
	if w.rev < goal {
		w.wants.add(goal) // the store's last writes may be outside the prefix
		return false
	}
	w.caughtUpAt = w.rev
	return true
}
