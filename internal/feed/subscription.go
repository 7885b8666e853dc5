package feed

import (
	"context"
	"slices"

	"github.com/metacache/metacache/store"
)

// A Subscription queues the changes of some collections for one reader. A step
// only ever appends to the queue or drops it, so it never waits for the reader.
type Subscription struct {
	hub       *Hub
	wake      chan struct{}
	sources   map[*Audience]Source
	topic     Topic
	snapshots bool

	// Guarded by the hub's lock.
	queue  []*Delivery
	weight int64  // of the queue
	views  *Views // of its mirrors, after the last step that was queued
	// behind says that the queue was dropped, or has not begun. After what is left
	// in it comes the difference between taken and the current views.
	behind  bool
	taken   *Views         // of the last delivery; nil before the first
	midStep bool           // the last delivery's midStep
	owed    store.Revision // the oldest revision not delivered yet; zero if none
	err     error
}

// A Delivery is what a subscriber gets at once: a revision, or a jump over several.
type Delivery struct {
	Revision store.Revision
	// After has the views of the subscriber's mirrors, and no others, after the delivery.
	After *Views
	// Jump says that the delivery has no Changes, and is the difference from Before to After.
	Jump bool
	// Before is nil for the first delivery, which is a jump that lists each mirror.
	Before *Views

	sub  *Subscription
	step uint64
	// midStep says that more of the same step follows, and so After may be behind.
	// It is never set for a subscriber that can ask for snapshots.
	midStep bool

	// Most revisions touch one collection.
	from    *Audience
	changes Changes
	others  map[*Audience]Changes
	weight  int64
}

// Covers reports whether the subscriber follows a collection.
func (d *Delivery) Covers(a *Audience) bool { return d.sub.sources[a] != nil }

// Changes returns what the revision did to a collection, or nil.
func (d *Delivery) Changes(a *Audience) Changes {
	if a == d.from {
		return d.changes
	}
	return d.others[a]
}

// Await returns the next delivery, once there is one. An error is final, unless it is ctx's.
func (sub *Subscription) Await(ctx context.Context) (*Delivery, error) {
	for ctx.Err() == nil {
		delivery, err := sub.Next()
		if delivery != nil || err != nil {
			return delivery, err
		}
		select {
		case <-sub.wake:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// Close ends the subscription.
func (sub *Subscription) Close() {
	sub.hub.mu.Lock()
	defer sub.hub.mu.Unlock()
	sub.endLocked(store.ErrClosed)
}

func (sub *Subscription) endLocked(err error) {
	if sub.err != nil {
		return
	}
	sub.err = err
	for a := range sub.sources {
		a.removeLocked(sub)
	}
	delete(sub.hub.subs, sub)
	sub.taken, sub.midStep = nil, false
	sub.fallBehindLocked(0)
}

// Next returns the next delivery, or nil if there is none yet. An error is final.
func (sub *Subscription) Next() (*Delivery, error) {
	sub.hub.mu.Lock()
	defer sub.hub.mu.Unlock()
	var d *Delivery
	switch {
	case sub.err != nil:
		return nil, sub.err
	case len(sub.queue) > 0:
		d, sub.queue[0] = sub.queue[0], nil
		sub.queue = sub.queue[1:]
		sub.weight -= d.weight
	case sub.behind:
		sub.behind, sub.views = false, sub.currentViewsLocked()
		d = &Delivery{Revision: sub.hub.revision(), After: sub.views, Jump: true, Before: sub.taken, sub: sub}
	default:
		return nil, nil
	}
	sub.taken, sub.midStep = d.After, d.midStep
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

// currentViewsLocked picks the subscriber's own views. To keep the cache's whole set would
// keep those of every other mirror alive too.
func (sub *Subscription) currentViewsLocked() *Views {
	views := new(Views)
	for a, src := range sub.sources {
		if v := src.Part(sub.topic); v != nil {
			views.Set(a.ID, v)
		}
	}
	return views
}

// enqueueLocked adds a notice from a step, and reports whether it is
// the first of that step to be queued.
func (sub *Subscription) enqueueLocked(n Notice, weight int64, step uint64) (first bool) {
	if sub.behind {
		if n.Changes != nil {
			sub.wakeLocked(n.Revision)
		}
		return false
	}
	if n.View != nil {
		sub.views = sub.views.Copy()
		sub.views.Set(n.From.ID, n.View)
	}
	if n.Changes == nil {
		return false
	}
	var d *Delivery
	if last := len(sub.queue) - 1; last >= 0 && sub.queue[last].step == step {
		d = sub.queue[last]
	}
	first = d == nil
	if first || d.Revision != n.Revision {
		d = &Delivery{Revision: n.Revision, sub: sub, step: step, midStep: !sub.snapshots, from: n.From, changes: n.Changes}
		sub.queue = append(sub.queue, d)
	} else {
		if d.others == nil {
			d.others = map[*Audience]Changes{}
		}
		d.others[n.From] = n.Changes
	}
	d.After = sub.views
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
	if sub.weight > sub.hub.buffer && sub.queue[0].step != last.step { // safeguard: queue-is-bounded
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
