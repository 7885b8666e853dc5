package state

import (
	"hash/maphash"
	"slices"
	"sync/atomic"

	"github.com/metacache/metacache/internal/budget"
	"github.com/metacache/metacache/internal/cast"
	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/store"
)

// A Map holds some of the keys under a prefix. Every entry in it is the truth
// as of the head: an event replaces it, or it is dropped.
type Map[T any] struct {
	hitPath // of Items
	Decoder[T]
	member
	misses atomic.Uint64
	seed   maphash.Seed // for the budget

	// Guarded by State.mu.
	slots            map[string]*slot[T]
	peakSlots        int // the most that slots has had since it was made
	broken           brokenSet
	bytes            int64
	loads, evictions uint64
}

// An Item is a Map's entry, with what the budget needs to know of it.
type Item[T any] struct {
	uses atomic.Uint32
	// readAhead is how far the store was past Modified when a load read the item.
	readAhead uint32
	ticket    *budget.Ticket // guarded by State.mu; nil outside the index
	Entry[T]                 // last; see ItemOf
}

// ItemOf returns the item that h, from a Map's index, is part of.
func ItemOf[T any](h *Header) *Item[T] { return cast.FromLast[Item[T]](cast.FromFirst[Entry[T]](h)) }

// readAt returns the revision at which the item was last seen to be current.
func (it *Item[T]) readAt() store.Revision { return it.Modified + store.Revision(it.readAhead) }

// maxUses caps Item.uses, so that reading a popular key writes no memory.
const maxUses = 7

// Use counts a read. Racing reads may count as one.
func (it *Item[T]) Use() {
	if n := it.uses.Load(); n < maxUses {
		it.uses.Store(n + 1)
	}
}

// bookkeeping is the memory that an item takes in the index, the budget and
// ristretto, with the slack of their hash tables.
const bookkeeping = 300

// size is what an item is charged. The decoded value is taken to be as large
// as the bytes that it came from, which are kept too.
func (it *Item[T]) size() int64 {
	return bookkeeping + cast.Size[Item[T]]() + int64(len(it.Prefix)+len(it.Key)+2*it.Size()) + int64(it.errorBytes)
}

// NewMap adds an empty map to s.
func NewMap[T any](s *State, schema Schema[T]) (*Map[T], error) {
	m := &Map[T]{Decoder: Decoder[T]{schema: schema, state: s}, seed: maphash.MakeSeed(), slots: map[string]*slot[T]{}}
	m.init()
	s.mu.Lock()
	defer s.mu.Unlock()
	return m, s.attachLocked(m)
}

// item decodes kv, a key of the map.
func (m *Map[T]) item(epoch Epoch, kv *store.KeyValue, filterErr error) *Item[T] {
	it, key := newWithKey[Item[T]](m.keyOf(kv.Key), len(kv.Value))
	m.fill(&it.Entry, epoch, key, kv, filterErr)
	return it
}

// Lookup returns key's newest item, which may not be published yet, or nil.
func (m *Map[T]) Lookup(key string) *Item[T] {
	if h := m.index.header(key); h != nil {
		return ItemOf[T](h)
	}
	return nil
}

// Peek returns key's published entry, or nil if the map has none. It counts a hit
// if there is one and the map is open.
func (m *Map[T]) Peek(key string) *Entry[T] {
	it := m.Lookup(key)
	if it == nil {
		return nil
	}
	it.Use()
	e, h := it.Published(m.state)
	if e == nil || h.Closed {
		return nil
	}
	m.CountHit()
	return e
}

// Keys returns the keys that the map holds, the most used first. It takes no lock, and
// may miss those that come or go meanwhile.
func (m *Map[T]) Keys() []string {
	var byUses [maxUses + 1][]string
	for h := range m.index.headers {
		i := maxUses - ItemOf[T](h).uses.Load()
		byUses[i] = append(byUses[i], h.Key)
	}
	return slices.Concat(byUses[:]...)
}

// CountMiss counts a key that was not in memory.
func (m *Map[T]) CountMiss() { m.misses.Add(1) }

// Invalidate drops key from the index. Its slot, if it has one, carries on.
func (m *Map[T]) Invalidate(key string) {
	m.state.mu.Lock()
	defer m.state.mu.Unlock()
	if it := m.Lookup(key); it != nil {
		m.state.budget.Remove(it.ticket)
		m.dropLocked(it)
	}
}

// Close empties the map and stops its events.
func (m *Map[T]) Close() { m.state.detach(m) }

// Err returns ErrClosed if the map, or its state, is closed.
func (m *Map[T]) Err() error {
	if m.Closed() {
		return store.ErrClosed
	}
	return nil
}

// A budgetOwner is a Map as the budget sees it. The budget calls it under State.mu.
type budgetOwner[T any] struct{ m *Map[T] }

func (o budgetOwner[T]) Evict(key string) {
	o.m.evictions++
	o.m.dropLocked(o.m.Lookup(key))
}

func (o budgetOwner[T]) TakeUses(key string) int { return int(o.m.Lookup(key).uses.Swap(0)) }

// storeLocked makes it the newest item of its key. The caller trims the budget.
func (m *Map[T]) storeLocked(it *Item[T]) {
	if slot := m.slots[it.Key]; slot != nil {
		m.fillSlotLocked(slot, &it.Entry)
	}
	if old := m.Lookup(it.Key); old != nil {
		old.checkMutation()
		it.ticket, old.ticket = old.ticket, nil
		it.uses.Store(old.uses.Load())
		m.bytes -= old.size()
		m.state.budget.Replace(it.ticket, it.Key, it.size())
		replaceBroken(&m.broken, &old.Entry, &it.Entry)
	} else {
		it.ticket = m.state.budget.Add(budgetOwner[T]{m}, it.Key, maphash.String(m.seed, it.Key), it.size())
		replaceBroken(&m.broken, nil, &it.Entry)
	}
	m.bytes += it.size()
	m.index.Put(&it.Node)
}

func (m *Map[T]) dropLocked(it *Item[T]) {
	it.checkMutation()
	replaceBroken(&m.broken, &it.Entry, nil)
	it.ticket = nil
	m.bytes -= it.size()
	m.index.Delete(it.Key) // safeguard: eviction-spares-slots
}

func (m *Map[T]) resetLocked() {
	for h := range m.index.headers {
		it := ItemOf[T](h)
		it.checkMutation()
		m.state.budget.Remove(it.ticket)
		it.ticket = nil
	}
	m.index.Clear()
	m.bytes, m.broken = 0, brokenSet{}
	for _, slot := range m.slots {
		slot.entry = nil
	}
	// A load in flight may have read a value that an event, now lost, replaced.
	m.restartLoadsLocked() // safeguard: reload-drops-loads
}

func (m *Map[T]) closeLocked(*Head) {
	m.closed.Store(true)
	m.resetLocked()
	m.audience.DismissLocked(store.ErrClosed)
}

func (*Map[T]) published(*Head) feed.View { return nil }

// Part implements feed.Source. A map has no views.
func (*Map[T]) Part(feed.Topic) feed.View { return nil }

// heldLocked returns every entry that a read could be given, in no order.
func (m *Map[T]) heldLocked() []*Entry[T] {
	held := make([]*Entry[T], 0, m.index.Len())
	for h := range m.index.headers {
		held = append(held, EntryOf[T](h))
	}
	for key, slot := range m.slots {
		if slot.entry != nil && m.Lookup(key) == nil {
			held = append(held, slot.entry)
		}
	}
	return held
}

func (m *Map[T]) comparerLocked(since Point) comparer {
	if held := m.heldLocked(); len(held) > 0 {
		return &comparison[T]{holdings: m.holding(held), since: since}
	}
	return nil
}

func (m *Map[T]) statsLocked() CollectionStats {
	return CollectionStats{
		Counts: Counts{
			Hits: m.hits.Value(), Misses: m.misses.Load(),
			Loads: m.loads, Evictions: m.evictions, DecodeErrors: m.errors.Load(),
		},
		Prefix: m.Range().Key, Entries: m.index.Len(), Bytes: m.bytes,
		Broken: m.broken.len(), BrokenKeys: firstBroken(&m.broken),
	}
}
