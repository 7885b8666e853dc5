package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tidwall/btree"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A WaitKind says what is known of the revision that is awaited.
type WaitKind int

const (
	// ForFuture is for a revision that the store may not have reached. The wait has
	// no timeout.
	ForFuture WaitKind = iota
	// ForProgress is for one that the store has reached, perhaps by a change to
	// another prefix. So the watcher is asked to report its progress.
	ForProgress
	// ForEvent is for one that changed this prefix. Its event is on the way, and the
	// watcher is asked only if that is late.
	ForEvent
)

// Wait returns once the cache has reached a point. If the point's epoch ends first,
// it fails with an error for which EpochEnded is true.
func (d *Driver) Wait(ctx context.Context, at state.Point, kind WaitKind) error {
	if h := d.state.Head(); kind == ForFuture && h.Offline && !h.Restored && !h.Closed && h.Revision >= at.Revision {
		return nil // no answer of the store's has to be matched
	}
	return d.waiters.wait(ctx, at, kind)
}

// EpochEnded reports whether Wait failed because its epoch ended.
func EpochEnded(err error) bool {
	return err == store.ErrRestored //nolint:errorlint // a wrapped one is a cause in another error
}

// AwaitDue implements load.Source. A point is due if the store has reached it.
func (d *Driver) AwaitDue(at state.Point, hasEvent bool) error {
	kind := ForProgress
	if hasEvent {
		kind = ForEvent
	}
	err := d.Wait(context.Background(), at, kind)
	if EpochEnded(err) {
		return nil
	}
	return err
}

// CurrentEpoch returns the current epoch, once the cache's entries belong to it. It fails
// at once if the store is refused.
func (d *Driver) CurrentEpoch(ctx context.Context) (state.Epoch, error) {
	for {
		epoch := d.state.Head().Epoch
		err := d.Wait(ctx, state.Point{Epoch: epoch}, ForProgress)
		if errors.Is(err, store.ErrUnavailable) && d.state.Head().Offline {
			return epoch, fmt.Errorf("%w: %w", store.ErrUnavailable, d.staleError())
		}
		if !EpochEnded(err) {
			return epoch, err
		}
	}
}

// AwaitServing returns nil if reads that promise freshness may answer from memory.
// After a restore it waits for the reload, since what is held is known to be false.
func (d *Driver) AwaitServing(ctx context.Context) error {
	if h := d.state.Head(); !h.Restored || h.Stale {
		return d.WhyNotServing(h)
	}
	_, err := d.CurrentEpoch(ctx)
	return err
}

// WhyNotServing returns why Get cannot answer at once from what h publishes, or nil.
func (d *Driver) WhyNotServing(h *state.Head) error {
	switch {
	case h.Closed:
		return store.ErrClosed
	case h.Stale:
		return d.staleError()
	case h.Restored:
		return fmt.Errorf("%w: it is reloading: %w", follow.ErrStale, store.ErrRestored)
	}
	return nil
}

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

func (ws *waiters) init(s *state.State, want func(store.Revision), timeout time.Duration) {
	earlier := func(a, b *waitPoint) bool {
		return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.Revision, b.Revision)) < 0
	}
	ws.state, ws.want, ws.timeout = s, want, timeout
	ws.due = btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
	ws.future = btree.NewBTreeGOptions(earlier, btree.Options{NoLocks: true})
}

// outcome reports whether h ends the wait for a point, and how.
func outcome(h *state.Head, at state.Point, due bool) (over bool, err error) {
	switch {
	case h.Closed:
		return true, store.ErrClosed
	case h.Epoch != at.Epoch:
		return true, store.ErrRestored
	case h.Refusal != nil && due:
		return true, h.Refusal
	}
	return h.Reached(at.Revision), nil
}

func (ws *waiters) wait(ctx context.Context, at state.Point, kind WaitKind) error {
	if over, err := outcome(ws.state.Head(), at, kind != ForFuture); over {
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
	if over, err := outcome(ws.state.Head(), at, kind != ForFuture); over {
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
	p.callers--
	if p.callers == 0 && !p.finished() {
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
			over, err := outcome(h, p.Point, tree == ws.due)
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
