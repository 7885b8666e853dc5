package core

import (
	"slices"

	"github.com/metacache/metacache/store"
)

// A Subscription queues the changes of some collections for one reader. The
// follower only ever appends to the queue or drops it, so it never waits.
// All but Wake is guarded by State.Mu.
type Subscription struct {
	// Wake is signalled when Next may have something new to return.
	Wake chan struct{}

	state *State
	cols  []collection
	limit int64

	queue  []*Step
	weight int64 // of the queue
	// behind says that the queue was dropped, or has not begun. The next step is
	// then the difference between taken and the head.
	behind bool
	taken  []view         // those of the last step returned; nil before the first
	owed   store.Revision // the oldest not returned yet; zero if none
	err    error
}

// A Step is what a subscriber gets at once: a revision, or a jump over several.
type Step struct {
	Revision store.Revision
	// First marks the step that lists each mirror as it was at the start.
	First bool

	sub    *Subscription
	stamp  Stamp
	weight int64
	views  []view  // by position in sub.cols; nil for a map
	deltas []delta // likewise; nil for a jump
	from   []view  // where a jump starts
}

// A delta is a changes[T] of any type.
type delta interface{ isDelta() }

type changes[T any] []change[T]

func (changes[T]) isDelta() {}

// A change is a key's entry before, if that is known and present, and after.
type change[T any] struct{ old, cur *Entry[T] }

// changeOverhead stands for the memory that a queued change keeps alive besides
// its keys and values: mostly the tree nodes of its view. A posting costs as much.
const changeOverhead = 2048

// An audience is a collection's subscriptions. It is guarded by State.Mu.
type audience struct{ subs []*Subscription }

func (a *audience) listeners() *audience { return a }

func (a *audience) dismissLocked(err error) {
	for _, sub := range slices.Clone(a.subs) {
		sub.endLocked(err)
	}
}

// A Source is a collection that can be subscribed to.
type Source interface {
	collection
	Err() error
}

// Subscribe follows sources. When its queue holds limit bytes, it is dropped.
func (s *State) Subscribe(limit int64, sources ...Source) (*Subscription, error) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	sub := &Subscription{Wake: make(chan struct{}, 1), state: s, limit: limit, behind: true}
	for _, src := range sources {
		if err := src.Err(); err != nil {
			sub.endLocked(err)
			return nil, err
		}
		if !slices.Contains(sub.cols, collection(src)) {
			sub.cols = append(sub.cols, src)
			src.listeners().subs = append(src.listeners().subs, sub)
		}
	}
	s.subs[sub] = struct{}{}
	return sub, nil
}

// Close ends the subscription.
func (sub *Subscription) Close() {
	sub.state.Mu.Lock()
	defer sub.state.Mu.Unlock()
	sub.endLocked(store.ErrClosed)
}

func (sub *Subscription) endLocked(err error) {
	if sub.err != nil {
		return
	}
	sub.err = err
	for _, c := range sub.cols {
		a := c.listeners()
		a.subs = slices.DeleteFunc(a.subs, func(other *Subscription) bool { return other == sub })
	}
	delete(sub.state.subs, sub)
	sub.taken = nil
	sub.fallBehindLocked(0)
}

// Next returns the next step, or nil if there is none yet. An error is final.
func (sub *Subscription) Next() (*Step, error) {
	sub.state.Mu.Lock()
	defer sub.state.Mu.Unlock()
	var step *Step
	switch h := sub.state.Head(); {
	case sub.err != nil:
		return nil, sub.err
	case h.Closed:
		return nil, store.ErrClosed
	case sub.behind:
		step = sub.newStep(h)
		step.First, step.from = sub.taken == nil, sub.taken
		sub.behind = false
	case len(sub.queue) == 0:
		return nil, nil
	default:
		step, sub.queue[0] = sub.queue[0], nil
		sub.queue = sub.queue[1:]
		sub.weight -= step.weight
	}
	if sub.taken, sub.owed = step.views, 0; len(sub.queue) > 0 {
		sub.owed = sub.queue[0].Revision
	}
	return step, nil
}

// newStep keeps only the subscriber's own views: the head would keep alive those
// of every other mirror too.
func (sub *Subscription) newStep(h *Head) *Step {
	step := &Step{Revision: h.Revision, sub: sub, stamp: h.Stamp, views: make([]view, len(sub.cols))}
	for i, c := range sub.cols {
		step.views[i] = c.published(h)
	}
	return step
}

// announceLocked queues the changes that h has just published in c, which
// moved some postings of its indexes.
func announceLocked[T any](a *audience, c collection, h *Head, list changes[T], postings int) {
	if len(a.subs) == 0 || len(list) == 0 {
		return
	}
	weight := int64(postings) * changeOverhead
	for _, ch := range list {
		if weight += changeOverhead + 2*ch.cur.weight(); ch.old != nil {
			weight += 2 * ch.old.weight()
		}
	}
	for _, sub := range a.subs {
		if step := sub.tailLocked(h); step != nil {
			step.deltas[slices.Index(sub.cols, c)] = list
			step.weight += weight
			// A reader that keeps up can take one revision of any size.
			if sub.weight += weight; sub.weight > sub.limit && len(sub.queue) > 1 {
				sub.fallBehindLocked(h.Revision)
			}
		}
	}
}

// tailLocked returns the queued step for h, or nil if sub is behind.
func (sub *Subscription) tailLocked(h *Head) *Step {
	if n := len(sub.queue); n > 0 && sub.queue[n-1].stamp == h.Stamp {
		return sub.queue[n-1]
	}
	if sub.behind {
		sub.wakeLocked(h.Revision)
		return nil
	}
	step := sub.newStep(h)
	step.deltas = make([]delta, len(sub.cols))
	sub.queue = append(sub.queue, step)
	sub.wakeLocked(h.Revision)
	return step
}

func (sub *Subscription) fallBehindLocked(rev store.Revision) {
	sub.behind, sub.queue, sub.weight = true, nil, 0
	sub.wakeLocked(rev)
}

func (sub *Subscription) wakeLocked(rev store.Revision) {
	if sub.owed == 0 {
		sub.owed = rev
	}
	select {
	case sub.Wake <- struct{}{}:
	default:
	}
}
