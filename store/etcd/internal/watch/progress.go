package watch

import (
	"fmt"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

const (
	// maxUnanswered is how many progress requests a silent stream is sent before
	// new wants stop hurrying them. Their answers would crowd out its events.
	maxUnanswered = 8
	// stallAfter is how long a want waits before the stream's member is checked.
	stallAfter = 250 * time.Millisecond
)

// prompt requests progress while anything is wanted. It has to repeat itself:
// etcd ignores a request while the watch is catching up, and a member that lags
// answers with too low a revision.
func (w *watcher) prompt(st *stream) {
	pause := backoff.Backoff{Min: 2 * time.Millisecond, Max: 400 * time.Millisecond}
	again := time.NewTimer(0)
	defer again.Stop()
	for armed := true; ; {
		select {
		case <-st.ctx.Done():
			return
		case <-again.C:
		case <-w.wants.prompt:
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

// guard abandons st if it fails to reach a wanted revision that the store has
// reached. It checks ever less often while the store has not.
func (w *watcher) guard(st *stream) {
	for gap := stallAfter; ; {
		if want, _ := w.wants.lowest(); want == 0 {
			select {
			case <-w.wants.guard:
				gap = stallAfter
			case <-st.ctx.Done():
				return
			}
		}
		// Wants that keep coming shorten the wait once, and cannot prolong it.
		due, fresh := time.After(gap), w.wants.guard
		if gap == stallAfter {
			fresh = nil
		}
		select {
		case <-due:
			w.check(st)
			gap = min(2*gap, 8*stallAfter)
		case <-fresh:
			gap = stallAfter
		case <-st.ctx.Done():
			return
		}
	}
}

// check abandons st if another stream is likely to do better.
//
// A silent stream may be carrying a huge response, which a new one would have
// to start again. So while its member answers linearizable reads, and is thus
// neither frozen, cut off nor lagging, the stream gets the store's whole
// timeout. Each move that brings nothing doubles the patience for the next.
func (w *watcher) check(st *stream) {
	s := w.store
	since, doubling := w.waiting.Load(), min(w.moves.Load(), 6)
	want, reached := w.wants.lowest()
	if want == 0 || since == nil || time.Since(*since) < stallAfter<<doubling {
		return
	}
	key, _ := rpc.Bounds(w.prefix)
	stalled := func() bool { return w.waiting.Load() == since }

	now, err := s.Ping(st.ctx, key, "")
	switch {
	case err != nil:
		return
	case now.Revision < reached:
		w.abandon(st, "is ahead of the store")
		return
	case now.Revision < want:
		st.overdue = time.Time{}
		return
	}
	if st.overdue.Before(*since) {
		st.overdue = time.Now()
	}
	if now.Addr != st.addr && stalled() {
		if now, err = s.Ping(st.ctx, key, st.addr); err != nil {
			return
		}
	}
	if stalled() && (now.Addr != st.addr || time.Since(st.overdue)>>doubling > s.Timeout) {
		w.moves.Add(1)
		w.abandon(st, fmt.Sprintf("has not reached revision %d, though the store has", want))
	}
}

// abandon breaks st, and steers the next stream to another member.
func (w *watcher) abandon(st *stream, why string) {
	w.store.Suspect(st.addr)
	st.abort(fmt.Errorf("%w: the stream from %s %s", store.ErrUnavailable, st.addr, why))
}
