package state

import (
	"slices"

	"github.com/metacache/metacache/store"
)

// A Subscription queues the changes of some collections for one reader. A step
// only ever appends to the queue or drops it, so it never waits for the reader.
type Subscription struct {
	state     *State
	wake      chan struct{}
	cols      map[collection]struct{}
	topic     Topic
	snapshots bool

	// Guarded by State.mu.
	queue  []*Delivery
	weight int64    // of the queue
	views  *viewSet // of its mirrors, after the last step that was queued
	// behind says that the queue was dropped, or has not begun. After what is left
	// in it comes the difference between taken and the head.
	behind  bool
	taken   *viewSet       // of the last delivery; nil before the first
	midStep bool           // the last delivery's midStep
	owed    store.Revision // the oldest revision not delivered yet; zero if none
	err     error
}

// A Delivery is what a subscriber gets at once: a revision, or a jump over several.
type Delivery struct {
	Revision store.Revision

	sub   *Subscription
	stamp stamp
	views *viewSet // of the subscriber's mirrors, and no others, after it
	// midStep says that more of the same step follows, and so views may be behind.
	// It is never set for a subscriber that can ask for snapshots.
	midStep bool

	// For a revision. Most touch one collection.
	from   collection
	delta  delta
	others map[collection]delta
	weight int64

	// For a jump.
	jump  bool
	start *viewSet // nil for the first delivery, which lists each mirror
}

// A Source is a collection that can be subscribed to.
type Source interface {
	collection
	Err() error
}

// Subscribe follows a topic of sources. snapshots says whether the subscriber may call
// Delivery.Snapshot, for which a view must be built after every revision.
func (s *State) Subscribe(topic Topic, snapshots bool, sources ...Source) (*Subscription, error) {
	sub := &Subscription{state: s, wake: make(chan struct{}, 1), cols: map[collection]struct{}{}, topic: topic, snapshots: snapshots, behind: true}
	for _, src := range sources {
		sub.cols[src] = struct{}{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, src := range sources {
		if err := src.Err(); err != nil {
			return nil, err
		}
	}
	for c := range sub.cols {
		c.base().addLocked(sub)
	}
	s.subs[sub] = struct{}{}
	return sub, nil
}

// HasSubscribers reports whether any collection has one.
func (s *State) HasSubscribers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.subs) > 0
}

// Wake is signalled when Next may have something new to return.
func (sub *Subscription) Wake() <-chan struct{} { return sub.wake }

// Close ends the subscription.
func (sub *Subscription) Close() {
	sub.state.mu.Lock()
	defer sub.state.mu.Unlock()
	sub.endLocked(store.ErrClosed)
}

func (sub *Subscription) endLocked(err error) {
	if sub.err != nil {
		return
	}
	sub.err = err
	for c := range sub.cols {
		c.base().removeLocked(sub)
	}
	delete(sub.state.subs, sub)
	sub.taken, sub.midStep = nil, false
	sub.fallBehindLocked(0)
}

// Next returns the next delivery, or nil if there is none yet. An error is final.
func (sub *Subscription) Next() (*Delivery, error) {
	sub.state.mu.Lock()
	defer sub.state.mu.Unlock()
	var d *Delivery
	switch h := sub.state.Head(); {
	case sub.err != nil:
		return nil, sub.err
	case h.Closed:
		return nil, store.ErrClosed
	case len(sub.queue) > 0:
		d, sub.queue[0] = sub.queue[0], nil
		sub.queue = sub.queue[1:]
		sub.weight -= d.weight
	case sub.behind:
		sub.behind, sub.views = false, sub.viewsIn(h)
		d = &Delivery{Revision: h.Revision, sub: sub, views: sub.views, jump: true, start: sub.taken}
	default:
		return nil, nil
	}
	sub.taken, sub.midStep = d.views, d.midStep
	switch {
	case len(sub.queue) > 0:
		sub.owed = sub.queue[0].Revision
	case sub.behind:
		sub.owed = d.Revision + 1
	default:
		sub.owed = 0
	}
	return d, nil
}

// viewsIn picks the subscriber's own views: the head's set would keep alive those
// of every other mirror too.
func (sub *Subscription) viewsIn(h *Head) *viewSet {
	views := new(viewSet)
	for c := range sub.cols {
		if v := c.published(h); v != nil {
			views.Set(c.base().id, c.(mirror).part(v, sub.topic))
		}
	}
	return views
}

// enqueueLocked adds a notice from the step with a stamp, and reports whether it is
// the first of that step to be queued.
func (sub *Subscription) enqueueLocked(n notice, weight int64, step stamp) (first bool) {
	if sub.behind {
		if n.changes != nil {
			sub.wakeLocked(n.revision)
		}
		return false
	}
	if n.view != nil {
		sub.views = sub.views.Copy()
		sub.views.Set(n.from.base().id, n.view)
	}
	if n.changes == nil {
		return false
	}
	var d *Delivery
	if last := len(sub.queue) - 1; last >= 0 && sub.queue[last].stamp == step {
		d = sub.queue[last]
	}
	first = d == nil
	if first || d.Revision != n.revision {
		d = &Delivery{Revision: n.revision, sub: sub, stamp: step, midStep: !sub.snapshots, from: n.from, delta: n.changes}
		sub.queue = append(sub.queue, d)
	} else {
		if d.others == nil {
			d.others = map[collection]delta{}
		}
		d.others[n.from] = n.changes
	}
	d.views = sub.views
	d.weight += weight
	sub.weight += weight
	return first
}

// finishStepLocked wakes the subscriber once all of a step is queued, and drops its
// queue if that is over the limit.
func (sub *Subscription) finishStepLocked() {
	last := sub.queue[len(sub.queue)-1]
	last.midStep = false
	sub.wakeLocked(sub.queue[0].Revision)
	// A subscriber with nothing older in its queue has kept up, so it can take one step
	// of any weight. It has had no chance to read the step's first revisions yet.
	if sub.weight > sub.state.config.SubscriberBuffer && sub.queue[0].stamp != last.stamp { // safeguard: queue-is-bounded
		sub.fallBehindLocked(sub.owed)
	}
}

// fallBehindLocked drops the queue. A subscriber in the middle of a step keeps the
// rest of that step, since a jump can start only from views that were built.
func (sub *Subscription) fallBehindLocked(rev store.Revision) {
	var kept []*Delivery
	if sub.midStep { // safeguard: subscriber-finishes-its-step
		kept = slices.Clone(sub.queue[:1+slices.IndexFunc(sub.queue, func(d *Delivery) bool { return !d.midStep })])
	}
	sub.behind, sub.queue, sub.weight, sub.views = true, kept, 0, nil
	for _, d := range kept {
		sub.weight += d.weight
	}
	sub.wakeLocked(rev)
}

func (sub *Subscription) wakeLocked(rev store.Revision) {
	if sub.owed == 0 {
		sub.owed = rev
	}
	select {
	case sub.wake <- struct{}{}:
	default:
	}
}
