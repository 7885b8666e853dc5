package state

import "github.com/metacache/metacache/store"

// A Load is one read of one key of a map, whatever the map's type.
type Load interface {
	// StoreKey returns the key to read.
	StoreKey() string
	// MapID identifies its map.
	MapID() uint64
	// Over is closed when the load has filled its slot, or has been dropped because
	// an event or a reload came first. It stays open if the load fails.
	Over() <-chan struct{}
	// Decode takes what a read at a point returned: kv has only its Key if the key
	// was absent. It returns the point that the cache must reach before the result
	// can be shown: the value's version or, for an absence, the point of the read.
	Decode(read Point, kv store.KeyValue) (visibleAt Point)

	completeLocked(h *Head)
	failLocked()
}

type keyLoad[T any] struct {
	m     *Map[T]
	slot  *slot[T]
	over  chan struct{}
	since store.Revision // the head's when it started

	// Set by Decode.
	item      *Item[T]
	visibleAt Point
}

func (m *Map[T]) startLoadLocked(s *slot[T]) Load {
	m.loads++
	s.load = &keyLoad[T]{m: m, slot: s, over: make(chan struct{}), since: m.state.Head().Revision}
	s.holders++ // the load outlives waiters that give up
	return s.load
}

func (l *keyLoad[T]) StoreKey() string { return l.m.Prefix() + l.slot.key }

func (l *keyLoad[T]) MapID() uint64 { return l.m.id }

func (l *keyLoad[T]) Over() <-chan struct{} { return l.over }

func (l *keyLoad[T]) Decode(read Point, kv store.KeyValue) Point {
	l.item, l.visibleAt = l.m.item(read.Epoch, &kv, nil), read
	if !l.item.Absent() { // safeguard: absence-waits-for-its-read
		l.visibleAt.Revision = kv.Modified
	}
	return l.visibleAt
}

// CompleteLoads ends loads that were decoded. If a slot is still empty afterwards,
// the next poll starts another load.
func (s *State) CompleteLoads(loads ...Load) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range loads {
		l.completeLocked(s.Head())
	}
}

func (l *keyLoad[T]) completeLocked(h *Head) {
	switch {
	case l.slot.load != l: // safeguard: event-beats-load
		// An event came while the read was in flight, and is at least as current.
		// Or a reload did, and the event may have been lost.
	case h.Epoch != l.visibleAt.Epoch || !h.Reached(l.visibleAt.Revision): // safeguard: load-waits-for-the-cache
		// Shown now, it would be ahead of other keys, or from another history.
		l.endLocked(true)
	case l.item.Modified > l.since:
		// The cache has passed this version and no event brought it, so a
		// restore has taken it out of the store's history.
		l.endLocked(true)
	default:
		l.item.stamp = h.stamp // it is true of this head already, so it needs no step
		l.m.storeLocked(l.item)
		l.m.state.budget.Trim()
	}
}

// FailLoads ends loads without a result. Their waiters are not woken: whoever made
// the read tells them why it failed.
func (s *State) FailLoads(loads ...Load) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range loads {
		l.failLocked()
	}
}

func (l *keyLoad[T]) failLocked() {
	if l.slot.load == l {
		l.endLocked(false)
	}
}

func (l *keyLoad[T]) endLocked(wake bool) {
	l.slot.load = nil
	l.m.releaseSlotLocked(l.slot)
	if wake {
		close(l.over)
	}
}

func (m *Map[T]) restartLoadsLocked() {
	for _, s := range m.slots {
		if s.load != nil {
			s.load.endLocked(true)
		}
	}
}
