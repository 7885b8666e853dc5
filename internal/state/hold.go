package state

import (
	"maps"
	"strings"
)

// A slot is a key that somebody is loading, writing or waiting for. While it lasts,
// every event for the key fills it, whatever the index keeps or evicts. So a slot
// that is still empty when its load returns proves that the key has not changed
// since before the load began.
//
// Its fields are guarded by State.mu.
type slot[T any] struct {
	key     string
	holders int         // how many holds have it, plus one while it has a load
	entry   *Entry[T]   // current; nil if not known
	load    *keyLoad[T] // the load that may fill it; nil if there is an entry
}

// keptSlots is how many slots a map keeps room for when it no longer has them.
const keptSlots = 1024

func (m *Map[T]) acquireSlotLocked(key string) *slot[T] {
	s := m.slots[key]
	if s == nil {
		s = &slot[T]{key: strings.Clone(key)}
		if it := m.Lookup(key); it != nil {
			s.entry = &it.Entry
		}
		m.slots[s.key] = s
		m.peakSlots = max(m.peakSlots, len(m.slots))
	}
	s.holders++
	return s
}

func (m *Map[T]) releaseSlotLocked(s *slot[T]) {
	if s.holders--; s.holders > 0 {
		return
	}
	delete(m.slots, s.key)
	// A Go map never shrinks, so one huge hold would cost memory, outside the budget, for good.
	if m.peakSlots > keptSlots && len(m.slots) < m.peakSlots/8 {
		smaller := make(map[string]*slot[T], len(m.slots))
		maps.Copy(smaller, m.slots)
		m.slots, m.peakSlots = smaller, len(smaller)
	}
}

// fillSlotLocked gives s its current entry. A load that is still in flight can
// bring nothing newer, so it is dropped and its waiters are woken.
func (m *Map[T]) fillSlotLocked(s *slot[T], e *Entry[T]) {
	s.entry = e
	if s.load != nil {
		s.load.endLocked(true) // safeguard: event-ends-a-load
	}
}

// A Hold is one caller's interest in some keys of a map. While it lasts, neither
// eviction nor a stream of changes can take back the entries that it has gathered.
// One goroutine at a time uses it.
type Hold[T any] struct {
	m     *Map[T]
	slots []*slot[T]
	one   [1]*slot[T] // to back slots

	// slots[:filled] have entries, and slots[:requested] have entries or loads. A reload
	// empties every slot, so both start again when Head.Reloads differs from reloads.
	filled, requested int
	reloads           uint64
}

// Acquire makes events for keys fill the map, until the hold is released.
func (m *Map[T]) Acquire(keys ...string) *Hold[T] {
	h := &Hold[T]{m: m}
	if h.slots = h.one[:]; len(keys) != 1 {
		h.slots = make([]*slot[T], len(keys))
	}
	m.state.mu.Lock()
	defer m.state.mu.Unlock()
	for i, key := range keys {
		h.slots[i] = m.acquireSlotLocked(key)
	}
	return h
}

// Release ends the hold. Loads that it started go on.
func (h *Hold[T]) Release() {
	h.m.state.mu.Lock()
	defer h.m.state.mu.Unlock()
	for _, s := range h.slots {
		h.m.releaseSlotLocked(s)
	}
}

// A Poll is what a hold has, or lacks.
type Poll[T any] struct {
	// Entries has those of all the keys, as of one revision, or else is nil.
	Entries []*Entry[T]
	// Started has new loads. The caller must read their keys, linearizably, and
	// complete them.
	Started []Load
	// Awaited is the load of the first key that has no entry. The caller polls again
	// when it is over. It is nil if there are Entries, and can be nil if window is zero.
	Awaited Load
}

// Poll returns the keys' entries, or else starts loads for the first keys that lack
// them. It considers only window keys, from the first one that lacks an entry.
func (h *Hold[T]) Poll(window int) (p Poll[T], err error) {
	m := h.m
	m.state.mu.Lock()
	defer m.state.mu.Unlock()
	if err := m.Err(); err != nil {
		return p, err
	}
	if reloads := m.state.Head().Reloads; reloads != h.reloads {
		h.filled, h.requested, h.reloads = 0, 0, reloads
	}
	for h.filled < len(h.slots) && h.slots[h.filled].entry != nil {
		h.filled++
	}
	if h.filled == len(h.slots) {
		p.Entries = make([]*Entry[T], len(h.slots))
		for i, s := range h.slots {
			p.Entries[i] = s.entry
		}
		return p, nil
	}
	first := h.slots[h.filled]
	if first.load == nil { // it has had none, or one that failed
		h.requested = h.filled
	}
	for ; h.requested < min(h.filled+window, len(h.slots)); h.requested++ {
		if s := h.slots[h.requested]; s.entry == nil && s.load == nil {
			p.Started = append(p.Started, m.startLoadLocked(s))
		}
	}
	if first.load != nil {
		p.Awaited = first.load
	}
	return p, nil
}
