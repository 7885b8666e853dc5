package driver

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

const (
	// eventGrace is how long an event that is on its way may take before the
	// watcher is asked about it.
	eventGrace = 20 * time.Millisecond
	// askEvery is how often a request for progress is repeated, since it lapses.
	askEvery = time.Second
)

// waiters has the callers that wait for the cache to reach a point, in order of
// those points. So a step wakes only the callers that it satisfies, and costs the
// same however many others wait.
type waiters struct {
	state   *state.State
	want    func(store.Revision) // asks the watcher for progress
	timeout time.Duration

	mu sync.Mutex
	// due has the points that the store has reached. Each has a timer, on
	// which the watcher is asked for progress again.
	due *btree.BTreeG[*waitPoint]
	// future has the others. Only the earliest is asked for, on one timer.
	future *btree.BTreeG[*waitPoint]
	asking *time.Timer
}

// A waitPoint is all callers that wait for one point.
type waitPoint struct {
	state.Point
	done chan struct{}
	err  error // set before done is closed

	// Guarded by waiters.mu.
	callers int
	asked   bool
	timer   *time.Timer // nil for a future point
}

func (ws *waiters) init(state *state.State, want func(store.Revision), timeout time.Duration) {
	earlier := func(a, b *waitPoint) bool {
		return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.Revision, b.Revision)) < 0
	}
	ws.state, ws.want, ws.timeout = state, want, timeout
	ws.due = btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
	ws.future = btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
}

// outcome reports whether h ends the wait for a point, and how.
func outcome(h *state.Head, at state.Point) (over bool, err error) {
	switch {
	case h.Closed:
		return true, store.ErrClosed
	case h.Epoch != at.Epoch:
		return true, store.ErrRestored
	}
	return h.Reached(at.Revision), nil
}

func (ws *waiters) wait(ctx context.Context, at state.Point, kind WaitKind) error {
	if over, err := outcome(ws.state.Head(), at); over {
		return err
	}
	tree := ws.due
	if kind == ForFuture {
		tree = ws.future
	}
	p, ask := ws.join(tree, at, kind)
	if ask {
		ws.want(at.Revision)
	}
	// Each caller has its own timeout, however long others have waited for the point.
	var expired <-chan time.Time
	if kind != ForFuture {
		timeout := time.NewTimer(ws.timeout)
		defer timeout.Stop()
		expired = timeout.C
	}
	select {
	case <-p.done:
		return p.err
	case <-expired:
		ws.leave(tree, p)
		return fmt.Errorf("%w: the watch did not reach revision %d within %v", store.ErrUnavailable, at.Revision, ws.timeout)
	case <-ctx.Done():
		ws.leave(tree, p)
		return ctx.Err()
	}
}

// join adds a caller, and reports whether it must ask the watcher for progress.
func (ws *waiters) join(tree *btree.BTreeG[*waitPoint], at state.Point, kind WaitKind) (p *waitPoint, ask bool) {
	fresh := &waitPoint{Point: at, done: make(chan struct{})}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	// A head is published before wake takes the lock. So either this sees that head,
	// or wake sees this caller.
	if over, err := outcome(ws.state.Head(), at); over {
		fresh.finish(err)
		return fresh, false
	}
	p, found := tree.Get(fresh)
	if !found {
		p = fresh
		tree.Set(p)
		ws.startTimerLocked(p, kind)
	}
	p.callers++
	ask = !p.asked && (kind == ForProgress || kind == ForFuture && p == earliest(tree))
	p.asked = p.asked || ask
	return p, ask
}

func (ws *waiters) startTimerLocked(p *waitPoint, kind WaitKind) {
	switch {
	case kind == ForEvent:
		p.timer = time.AfterFunc(eventGrace, func() { ws.pollProgress(p) })
	case kind == ForProgress:
		p.timer = time.AfterFunc(askEvery, func() { ws.pollProgress(p) })
	case ws.asking == nil:
		ws.asking = time.AfterFunc(askEvery, ws.pollFuture)
	case ws.future.Len() == 1:
		ws.asking.Reset(askEvery)
	}
}

// leave removes a caller that has given up.
func (ws *waiters) leave(tree *btree.BTreeG[*waitPoint], p *waitPoint) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if p.callers--; p.callers == 0 && !p.finished() {
		tree.Delete(p)
		p.finish(nil)
	}
}

// wake ends the waits that the head has settled. It is called after each new head.
func (ws *waiters) wake() {
	ws.mu.Lock()
	h := ws.state.Head()
	for _, tree := range [...]*btree.BTreeG[*waitPoint]{ws.due, ws.future} {
		for p := earliest(tree); p != nil; p = earliest(tree) {
			over, err := outcome(h, p.Point)
			if !over { // safeguard: wake-only-the-satisfied
				break
			}
			tree.PopMin()
			p.finish(err)
		}
	}
	next := earliest(ws.future)
	ask := next != nil && !next.asked
	if ask {
		next.asked = true
	} else if next == nil && ws.asking != nil {
		ws.asking.Stop()
	}
	ws.mu.Unlock()
	if ask {
		ws.want(next.Revision)
	}
}

// pollProgress asks the watcher again about a point that the store has reached.
func (ws *waiters) pollProgress(p *waitPoint) {
	ws.mu.Lock()
	waiting := !p.finished()
	if waiting {
		p.timer.Reset(askEvery)
	}
	ws.mu.Unlock()
	if waiting {
		ws.want(p.Revision)
	}
}

// pollFuture asks the watcher again about the earliest future point.
func (ws *waiters) pollFuture() {
	ws.mu.Lock()
	p := earliest(ws.future)
	if p != nil {
		ws.asking.Reset(askEvery)
	}
	ws.mu.Unlock()
	if p != nil {
		ws.want(p.Revision)
	}
}

// askAgain tells a new watch what is waited for.
func (ws *waiters) askAgain() {
	ws.mu.Lock()
	lastDue, _ := ws.due.Max()
	points := [...]*waitPoint{lastDue, earliest(ws.future)}
	ws.mu.Unlock()
	for _, p := range points {
		if p != nil {
			ws.want(p.Revision)
		}
	}
}

func earliest(tree *btree.BTreeG[*waitPoint]) *waitPoint {
	p, _ := tree.Min()
	return p
}

func (p *waitPoint) finish(err error) {
	if p.timer != nil {
		p.timer.Stop()
	}
	p.err = err
	close(p.done)
}

func (p *waitPoint) finished() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}
