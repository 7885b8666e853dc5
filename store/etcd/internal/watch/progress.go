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
	// firstRepeat is how soon a progress request is repeated. A member that lags usually
	// does so by less, and a Sync waits meanwhile.
	firstRepeat = 2 * time.Millisecond
	// stallAfter is how long a want waits before the stream's member is checked.
	stallAfter = 250 * time.Millisecond
	// maxDoublings is how often the time allowed to a stream may double.
	maxDoublings = 6
)

// pollProgress sends progress requests while a revision is wanted. One is not enough:
// etcd ignores a request while the watch is catching up, and a member that lags
// answers with too low a revision.
func (w *watcher) pollProgress(st *stream) {
	pause := backoff.Resend()
	pause.Min = firstRepeat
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
		armed = want != 0
		if armed {
			st.requestProgress()
			again.Reset(pause.Next())
		}
	}
}

// detectStall calls checkStall at intervals, for as long as a revision is wanted.
func (w *watcher) detectStall(st *stream) {
	for st.ctx.Err() == nil {
		due, wanted := time.After(stallAfter), w.wants.wakeDetector
		if want, _ := w.wants.lowest(); want == 0 {
			due = nil
		} else {
			wanted = nil
		}
		select {
		case <-due:
			w.checkStall(st)
		case <-wanted:
		case <-st.ctx.Done():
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
		now, err = s.Ping(st.ctx, key, st.conn)
		if err != nil {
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
