package core

import (
	"strings"

	"github.com/metacache/metacache/store"
)

// A Slot is the registration of a key that somebody is loading, writing or
// waiting for. While it lasts, every event for the key fills it, whatever the
// index keeps or evicts. So a slot that is still empty when its load returns
// proves that the key has not changed since before the load began.
//
// All of its fields are guarded by State.Mu.
type Slot[T any] struct {
	Key    string
	refs   int
	entry  *Entry[T] // published and current; nil if not known
	flight Flight    // the load that may fill it; zero if none
	since  store.Revision
}

// A Flight names one load of one key.
type Flight uint64

// EntryLocked returns the key's current entry, or nil if it must be loaded.
func (s *Slot[T]) EntryLocked() *Entry[T] { return s.entry }

// RegisterLocked returns key's slot, to be released later.
func (m *Map[T]) RegisterLocked(key string) *Slot[T] {
	slot := m.slots[key]
	if slot == nil {
		slot = &Slot[T]{Key: strings.Clone(key)}
		if it := m.Lookup(key); it != nil {
			slot.entry = &it.Entry
		}
		m.slots[slot.Key] = slot
	}
	slot.refs++
	return slot
}

// ReleaseLocked undoes one RegisterLocked.
func (m *Map[T]) ReleaseLocked(slot *Slot[T]) {
	if slot.refs--; slot.refs == 0 {
		delete(m.slots, slot.Key)
	}
}

// JoinLocked returns the flight that will fill an empty slot. If it is a new
// one, the caller must read the key, linearizably, and then call Land once.
func (m *Map[T]) JoinLocked(slot *Slot[T]) (flight Flight, isNew bool) {
	if slot.flight != 0 {
		return slot.flight, false
	}
	m.loads++
	m.state.flights++
	slot.flight, slot.since = m.state.flights, m.state.Head().Revision
	slot.refs++ // the flight outlives waiters that give up
	return slot.flight, true
}

// A Loaded is what a load read.
type Loaded[T any] struct {
	// Due is the point that the cache must reach before the result can land:
	// the value's version or, for an absence, the revision of the read.
	Due  Mark
	item *Item[T]
}

// Loaded decodes what a read at a point returned for a key: kv has only its Key
// if the key was absent.
func (m *Map[T]) Loaded(read Mark, kv store.KeyValue) Loaded[T] {
	l := Loaded[T]{Due: read, item: new(Item[T])}
	m.fill(&l.item.Entry, read.Epoch, kv)
	if !l.item.Absent() {
		l.Due.Revision = kv.Modified
	}
	return l
}

// Land ends a flight, with the zero Loaded if its read failed. Filling the slot
// and closing the flight to joiners are one step. If the slot is still empty
// afterwards, its waiters start another flight.
func (m *Map[T]) Land(slot *Slot[T], flight Flight, l Loaded[T]) {
	m.state.Mu.Lock()
	defer m.state.Mu.Unlock()
	defer m.ReleaseLocked(slot)
	if slot.flight != flight {
		return // voided by a reload
	}
	slot.flight = 0
	h := m.state.Head()
	switch {
	case l.item == nil:
	case slot.entry != nil:
		// An event came while the load was out, and is at least as current.
	case h.Epoch != l.Due.Epoch || !h.Reached(l.Due.Revision):
		// Shown now, it would be ahead of other keys, or from another history.
	case l.item.Modified > slot.since:
		// The cache has passed this version and no event brought it, so a
		// restore has taken it out of the store's history.
	default:
		l.item.Stamp = h.Stamp
		m.storeLocked(l.item)
		m.state.budget.Trim()
	}
}
