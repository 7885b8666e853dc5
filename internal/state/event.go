package state

import "iter"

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

// Snapshot returns the views of the subscriber's mirrors after the delivery.
func (d *Delivery) Snapshot() Snapshot { return Snapshot{d.Revision, d.sub.state, d.views} }

func (d *Delivery) covers(c collection) bool {
	_, ok := d.sub.cols[c]
	return ok
}

func changesOf[T any](d *Delivery, c collection) changeList[T] {
	found := d.delta
	if c != d.from {
		found = d.others[c]
	}
	list, _ := found.(changeList[T])
	return list
}

// Events yields what d says of the map: nothing if it is not subscribed to.
func (m *Map[T]) Events(d *Delivery) iter.Seq[Event[T]] {
	return func(yield func(Event[T]) bool) {
		switch {
		case !d.jump:
			for _, c := range changesOf[T](d, m) {
				if !c.tell(yield) {
					return
				}
			}
		case !d.covers(m):
		case d.start == nil:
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
func (m *Mirror[T]) Events(d *Delivery) iter.Seq[Event[T]] {
	return func(yield func(Event[T]) bool) {
		if !d.jump {
			for _, c := range changesOf[T](d, m) {
				if !tell(c.old, c.cur, yield) {
					return
				}
			}
			return
		}
		if !d.covers(m) {
			return
		}
		for old, cur := range m.jumpOf(d) {
			if !tell(old, cur, yield) {
				return
			}
		}
		if d.start == nil {
			yield(Event[T]{Kind: Synced})
		}
	}
}

// jumpOf yields the keys that differ across a jump.
func (m *Mirror[T]) jumpOf(d *Delivery) iter.Seq2[*Entry[T], *Entry[T]] {
	var start view
	if d.start != nil {
		start, _ = d.start.Get(m.id)
	}
	end, _ := d.views.Get(m.id)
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
