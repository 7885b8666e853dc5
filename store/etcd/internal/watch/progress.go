package watch

import (
	"fmt"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

const (
	// A new want normally sends a progress request at once. After maxUnanswered
	// requests with no response it waits for the back-off instead: the stream is
	// slow, and the answers would only delay its events.
	maxUnanswered = 8
	// stallAfter is how long a want waits before the stream's member is checked.
	stallAfter = 250 * time.Millisecond
	// maxDoublings is how often the time allowed to a stream may double.
	maxDoublings = 6
)

// pollProgress sends progress requests while a revision is wanted. One is not enough:
// etcd ignores a request while the watch is catching up, and a member that lags
// answers with too low a revision.
func (w *watcher) pollProgress(st *stream) {
	pause := backoff.Backoff{Min: 2 * time.Millisecond, Max: 400 * time.Millisecond}
	again := time.NewTimer(0)
	defer again.Stop()
	for armed := true; ; {
		select {
		case <-st.ctx.Done():
			return
		case <-again.C:
		case <-w.wants.wakePoller:
			if armed && st.unanswered.Load() >= maxUnanswered {
				continue
			}
			pause.Reset()
		}
		want, _ := w.wants.lowest()
		if armed = want != 0; armed {
			st.requestProgress()
			again.Reset(pause.Next())
		}
	}
}

// detectStall calls checkStall for as long as a revision is wanted, at growing
// intervals, since the wanted revision may be far in the store's future.
func (w *watcher) detectStall(st *stream) {
	for gap := stallAfter; ; {
		if want, _ := w.wants.lowest(); want == 0 {
			select {
			case <-w.wants.wakeDetector:
				gap = stallAfter
			case <-st.ctx.Done():
				return
			}
		}
		// A new want resets a long interval to the shortest. The shortest is never
		// restarted, or a steady flow of wants would put the check off for ever.
		due, fresh := time.After(gap), w.wants.wakeDetector
		if gap == stallAfter {
			fresh = nil
		}
		select {
		case <-due:
			w.checkStall(st)
			gap = min(2*gap, 8*stallAfter)
		case <-fresh:
			gap = stallAfter
		case <-st.ctx.Done():
			return
		}
	}
}

// checkStall abandons st if it has not reached a wanted revision that the store
// has, and another stream is likely to do better.
//
// A silent stream may be carrying a huge response, which a new one would have
// to start again. So while its member answers linearizable reads, and is thus
// neither frozen, cut off nor lagging, the stream gets the store's whole
// timeout. That time doubles with each stream in a row that is abandoned.
func (w *watcher) checkStall(st *stream) {
	s := w.source
	since, doubling := w.waiting.Load(), min(w.stalls.Load(), maxDoublings)
	want, reached := w.wants.lowest()
	if want == 0 || since == nil || time.Since(*since) < stallAfter<<doubling {
		return
	}
	key, _ := rpc.Bounds(w.prefix)
	stalled := func() bool { return w.waiting.Load() == since }

	now, err := s.Ping(st.ctx, key, nil)
	switch {
	case err != nil:
		return
	case now.Header.GetClusterId() != st.created.GetClusterId():
		w.abandon(st, "belongs to a cluster that has been replaced")
		return
	case rpc.Revision(now.Header) < reached:
		w.abandon(st, "is ahead of the store")
		return
	case rpc.Revision(now.Header) < want:
		st.overdue = time.Time{}
		return
	}
	if st.overdue.Before(*since) {
		st.overdue = time.Now()
	}
	if now.Conn != st.conn && stalled() {
		if now, err = s.Ping(st.ctx, key, st.conn); err != nil {
			return
		}
	}
	if stalled() && (now.Conn != st.conn || time.Since(st.overdue)>>doubling > s.Timeout) {
		w.stalls.Add(1)
		w.abandon(st, fmt.Sprintf("has not reached revision %d, though the store has", want))
	}
}

// abandon breaks st, and steers the next stream to another member.
func (w *watcher) abandon(st *stream, why string) {
	w.source.Avoid(st.conn)
	st.abort(fmt.Errorf("%w: the stream from %s %s", store.ErrUnavailable, st.conn, why))
}
