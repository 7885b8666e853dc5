package state

import (
	"iter"

	"github.com/metacache/metacache/internal/feed"
)

// A Kind says what an Event reports.
type Kind int

// The kinds of event. Package cache documents them.
const (
	Created Kind = iota + 1
	Updated
	Deleted
	Synced
	Missed
)

// An Event is one thing that a delivery says of one collection.
type Event[T any] struct {
	Kind     Kind
	Key      string
	Old, New *Entry[T] // nil where there is none; either may be broken
}

// Subscribe follows a topic of some collections; see feed.Hub.Subscribe.
func (s *State) Subscribe(topic feed.Topic, snapshots bool, sources ...feed.Source) (*feed.Subscription, error) {
	return s.feeds.Subscribe(topic, snapshots, sources...)
}

// HasSubscribers reports whether any collection has one.
func (s *State) HasSubscribers() bool { return s.feeds.HasSubscribers() }

// SnapshotAfter returns the views of a subscriber's mirrors after a delivery.
func (s *State) SnapshotAfter(d *feed.Delivery) Snapshot { return Snapshot{d.Revision, s, d.After} }

func changesOf[T any](d *feed.Delivery, c collection) changeList[T] {
	list, _ := d.Changes(c.Audience()).(changeList[T])
	return list
}

// Events yields what d says of the map: nothing if it is not subscribed to.
func (m *Map[T]) Events(d *feed.Delivery) iter.Seq[Event[T]] {
	return func(yield func(Event[T]) bool) {
		switch {
		case !d.Jump:
			for _, c := range changesOf[T](d, m) {
				if !c.tell(yield) {
					return
				}
			}
		case !d.Covers(m.Audience()):
		case d.Before == nil:
			yield(Event[T]{Kind: Synced})
		default:
			yield(Event[T]{Kind: Missed})
		}
	}
}

// tell yields the events of a map's change. Without an old entry, the map cannot
// know whether a key that is created was also deleted.
func (c change[T]) tell(yield func(Event[T]) bool) bool {
	switch {
	case c.old != nil:
		return tell(c.old, c.cur, yield)
	case c.cur.Absent():
		return yield(Event[T]{Kind: Deleted, Key: c.cur.Key})
	case c.created:
		return yield(Event[T]{Kind: Created, Key: c.cur.Key, New: c.cur})
	}
	return yield(Event[T]{Kind: Updated, Key: c.cur.Key, New: c.cur})
}

// Events yields what d says of the mirror: nothing if it is not subscribed to.
// A jump is worked out here, on the subscriber's goroutine.
func (m *Mirror[T]) Events(d *feed.Delivery) iter.Seq[Event[T]] {
	return func(yield func(Event[T]) bool) {
		if !d.Jump {
			for _, c := range changesOf[T](d, m) {
				if !tell(c.old, c.cur, yield) {
					return
				}
			}
			return
		}
		if !d.Covers(m.Audience()) {
			return
		}
		for old, cur := range m.jumpOf(d) {
			if !tell(old, cur, yield) {
				return
			}
		}
		if d.Before == nil {
			yield(Event[T]{Kind: Synced})
		}
	}
}

// jumpOf yields the keys that differ across a jump.
func (m *Mirror[T]) jumpOf(d *feed.Delivery) iter.Seq2[*Entry[T], *Entry[T]] {
	var start feed.View
	if d.Before != nil {
		start, _ = d.Before.Get(m.ID())
	}
	end, _ := d.After.Get(m.ID())
	if part, ok := end.(termEntries[T]); ok {
		from, _ := start.(termEntries[T])
		return diff(from.merge(), part.all)
	}
	from, _ := start.(*View[T])
	return diffViews(from, end.(*View[T]))
}

// tell yields the events that take a key from old, which is nil if it was absent, to cur.
func tell[T any](old, cur *Entry[T], yield func(Event[T]) bool) bool {
	switch gone := cur == nil || cur.Absent(); {
	case gone:
		return old == nil || yield(Event[T]{Kind: Deleted, Key: old.Key, Old: old})
	case old == nil:
		return yield(Event[T]{Kind: Created, Key: cur.Key, New: cur})
	case old.Created != cur.Created: // safeguard: re-creation-is-no-update
		return tell(old, nil, yield) && tell(nil, cur, yield)
	}
	// After a restore this reports even a key that is as it was, since guards
	// made from the subscriber's old entry no longer hold.
	return yield(Event[T]{Kind: Updated, Key: cur.Key, Old: old, New: cur})
}
