package state

import (
	"maps"
	"math"
	"strings"

	"github.com/metacache/metacache/store"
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
	s.holders--
	if s.holders > 0 {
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
	h.slots = h.one[:]
	if len(keys) != 1 {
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

// Newest returns the last entry that the map has for key, or nil. While a hold has the key,
// that is so even if the entry was evicted. It may not be published yet.
func (m *Map[T]) Newest(key string) *Entry[T] {
	if it := m.Lookup(key); it != nil {
		return &it.Entry
	}
	m.state.mu.Lock()
	defer m.state.mu.Unlock()
	if s := m.slots[key]; s != nil {
		return s.entry
	}
	return nil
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

func (l *keyLoad[T]) MapID() uint64 { return l.m.audience.ID }

func (l *keyLoad[T]) Over() <-chan struct{} { return l.over }

func (l *keyLoad[T]) Decode(read Point, kv store.KeyValue) Point {
	l.item, l.visibleAt = l.m.item(read.Epoch, &kv, nil), read
	if !l.item.Absent() { // safeguard: absence-waits-for-its-read
		l.visibleAt.Revision = kv.Modified
		l.item.readAhead = uint32(min(read.Revision-kv.Modified, math.MaxUint32))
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

// restartLoadsLocked drops the loads in flight, whose callers then start others.
func (s *State) restartLoadsLocked() {
	for _, c := range s.routes.all() {
		c.restartLoadsLocked()
	}
}

func (m *Map[T]) restartLoadsLocked() {
	for _, s := range m.slots {
		if s.load != nil {
			s.load.endLocked(true)
		}
	}
}
