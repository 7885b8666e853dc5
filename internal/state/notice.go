package state

import "github.com/metacache/metacache/store"

// A change is what one revision did to one key.
type change[T any] struct {
	old      *Entry[T] // nil if the key was absent, or a map did not hold it
	cur      *Entry[T] // may be an absence; nil if the key has left a topic
	revision store.Revision
	terms    []termChange // for each of a mirror's indexes
	created  bool         // the revision made the key's incarnation
	replaced bool         // the same step has a later change to the key
}

type changeList[T any] []change[T]

// A delta is a changeList of any type.
type delta interface{ weight() int64 }

// changeOverhead stands for the memory that a queued change keeps alive besides
// its keys and values: mostly the tree nodes of its view. A term costs as much.
const changeOverhead = 2048

// weight is what the changes count against a subscriber's buffer.
func (list changeList[T]) weight() (weight int64) {
	for _, c := range list {
		weight += changeOverhead
		for _, e := range [...]*Entry[T]{c.old, c.cur} {
			if e != nil {
				weight += 2 * e.weight()
			}
		}
		for _, terms := range c.terms {
			weight += int64(len(terms.old)+len(terms.cur)) * changeOverhead
		}
	}
	return weight
}

// A notice tells a collection's subscribers what one revision did to it.
type notice struct {
	from     collection
	topic    Topic
	revision store.Revision
	changes  delta // nil if only the view is new
	view     view  // the mirror's after the revision; nil if that was not built
}

// appendNotices adds a notice for each revision among changes.
func appendNotices[T any](notices []notice, from collection, topic Topic, changes changeList[T], views map[store.Revision]view) []notice {
	for len(changes) > 0 {
		rev, n := changes[0].revision, 1
		for n < len(changes) && changes[n].revision == rev {
			n++
		}
		own := changes[:n]
		if n < cap(changes) { // a queued revision must not keep the whole step alive
			own = append(make(changeList[T], 0, n), own...)
		}
		notices, changes = append(notices, notice{from, topic, rev, own, views[rev]}), changes[n:]
	}
	return notices
}

// An audience is a collection's subscriptions. It is guarded by State.mu.
type audience struct {
	byTopic      map[Topic]map[*Subscription]struct{}
	snapshotters int // how many can ask for a snapshot after each revision
}

func (a *audience) followsLocked(t Topic) bool { return a.byTopic[t] != nil }

func (a *audience) addLocked(sub *Subscription) {
	if a.byTopic == nil {
		a.byTopic = map[Topic]map[*Subscription]struct{}{}
	}
	if a.byTopic[sub.topic] == nil {
		a.byTopic[sub.topic] = map[*Subscription]struct{}{}
	}
	if a.byTopic[sub.topic][sub] = struct{}{}; sub.snapshots {
		a.snapshotters++
	}
}

func (a *audience) removeLocked(sub *Subscription) {
	if delete(a.byTopic[sub.topic], sub); len(a.byTopic[sub.topic]) == 0 {
		delete(a.byTopic, sub.topic)
	}
	if sub.snapshots {
		a.snapshotters--
	}
}

func (a *audience) dismissLocked(err error) {
	for _, subs := range a.byTopic {
		for sub := range subs {
			sub.endLocked(err)
		}
	}
}

// announceLocked queues the notices of a step, which are in order of revision.
func (s *State) announceLocked(notices []notice) {
	var told []*Subscription
	stamp := s.Head().stamp
	for _, n := range notices {
		var weight int64
		if n.changes != nil {
			weight = n.changes.weight()
		}
		for sub := range n.from.base().byTopic[n.topic] {
			if sub.enqueueLocked(n, weight, stamp) {
				told = append(told, sub)
			}
		}
	}
	for _, sub := range told {
		sub.finishStepLocked()
	}
}
