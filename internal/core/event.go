package core

import (
	"iter"
	"slices"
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

// An Event is one thing that a step did to one collection.
type Event[T any] struct {
	Kind     Kind
	Key      string
	Old, New *Entry[T] // nil where there is none; either may be broken
}

// Snapshot returns the views of the subscriber's mirrors after the step.
func (st *Step) Snapshot() Snapshot {
	snap := Snapshot{st.sub.state, st.Revision, new(viewSet)}
	for i, v := range st.views {
		if v != nil {
			snap.views.Set(st.sub.cols[i].(mirror).viewID(), v)
		}
	}
	return snap
}

// Events yields what st did to the map: nothing if it is not subscribed to.
func (m *Map[T]) Events(st *Step) iter.Seq[Event[T]] {
	return func(yield func(Event[T]) bool) {
		i := slices.Index(st.sub.cols, collection(m))
		switch {
		case i < 0:
		case st.First:
			yield(Event[T]{Kind: Synced})
		case st.deltas == nil:
			yield(Event[T]{Kind: Missed})
		default:
			list, _ := st.deltas[i].(changes[T])
			for _, c := range list {
				if c.old != nil { // the map held the key, so it knows what a mirror would
					if !narrate(c.old, c.cur, yield) {
						return
					}
					continue
				}
				ev := Event[T]{Kind: Updated, Key: c.cur.Key, New: c.cur}
				if c.cur.Absent() {
					ev.Kind, ev.New = Deleted, nil
				} else if c.cur.Created == c.cur.Modified {
					ev.Kind = Created
				}
				if !yield(ev) {
					return
				}
			}
		}
	}
}

// Events yields what st did to the mirror: nothing if it is not subscribed to.
// A jump is worked out here, on the subscriber's goroutine.
func (m *Mirror[T]) Events(st *Step) iter.Seq[Event[T]] {
	return func(yield func(Event[T]) bool) {
		i := slices.Index(st.sub.cols, collection(m))
		if i < 0 {
			return
		}
		if st.deltas != nil {
			list, _ := st.deltas[i].(changes[T])
			for _, c := range list {
				if !narrate(c.old, c.cur, yield) {
					return
				}
			}
			return
		}
		var from *View[T]
		if !st.First {
			from = st.from[i].(*View[T])
		}
		for old, cur := range diff(from, st.views[i].(*View[T])) {
			if !narrate(old, cur, yield) {
				return
			}
		}
		if st.First {
			yield(Event[T]{Kind: Synced})
		}
	}
}

// narrate yields the events that take a key from old to cur.
func narrate[T any](old, cur *Entry[T], yield func(Event[T]) bool) bool {
	switch gone := cur == nil || cur.Absent(); {
	case gone:
		return old == nil || yield(Event[T]{Kind: Deleted, Key: old.Key, Old: old})
	case old == nil:
		return yield(Event[T]{Kind: Created, Key: cur.Key, New: cur})
	case old.Created != cur.Created:
		return narrate(old, nil, yield) && narrate(nil, cur, yield)
	}
	// After a restore this reports even a key that is as it was, since guards
	// made from the subscriber's old entry no longer hold.
	return yield(Event[T]{Kind: Updated, Key: cur.Key, Old: old, New: cur})
}
