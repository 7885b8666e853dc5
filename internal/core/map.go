package core

import (
	"hash/maphash"
	"sync/atomic"
	"unsafe"

	"github.com/metacache/metacache/internal/budget"
	"github.com/metacache/metacache/store"
)

var budgetSeed = maphash.MakeSeed()

// A Map holds some of the keys under a prefix. Every entry in it is the truth
// as of the head: an event replaces it, or it is dropped.
type Map[T any] struct {
	front // of Items
	Decoder[T]
	audience
	Misses atomic.Uint64
	closed atomic.Bool

	// Guarded by State.Mu.
	slots            map[string]*Slot[T]
	broken           brokenSet
	bytes            int64
	loads, evictions uint64
}

// An Item is a Map's entry, with what the budget needs to know of it.
type Item[T any] struct {
	uses   atomic.Uint32
	ticket *budget.Ticket // guarded by State.Mu; nil outside the index
	Entry[T]
}

// ItemOf returns the item that h, from a Map's index, is part of.
func ItemOf[T any](h *Header) *Item[T] {
	var it *Item[T]
	return (*Item[T])(unsafe.Add(unsafe.Pointer(h), -int(unsafe.Offsetof(it.Entry))))
}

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
	return bookkeeping + int64(unsafe.Sizeof(*it)) + int64(len(it.Prefix)+len(it.Key)+2*it.Size())
}

// NewMap adds an empty map to s.
func NewMap[T any](s *State, schema Schema[T]) (*Map[T], error) {
	m := &Map[T]{
		Decoder: Decoder[T]{schema: schema, state: s},
		slots:   map[string]*Slot[T]{},
	}
	m.init(s)
	s.turn.Lock()
	defer s.turn.Unlock()
	s.Mu.Lock()
	defer s.Mu.Unlock()
	return m, s.attachLocked(m)
}

// Lookup returns key's newest item, which may not be published yet, or nil.
func (m *Map[T]) Lookup(key string) *Item[T] {
	if e := m.index.header(key); e != nil {
		return ItemOf[T](e)
	}
	return nil
}

// Peek returns key's published entry, or nil if the map has none.
func (m *Map[T]) Peek(key string) (*Entry[T], *Head) {
	it := m.Lookup(key)
	if it == nil {
		return nil, m.state.Head()
	}
	it.Use()
	return it.Published(m.state)
}

// Invalidate drops key from the index. Its slot, if it has one, carries on.
func (m *Map[T]) Invalidate(key string) {
	m.state.Mu.Lock()
	defer m.state.Mu.Unlock()
	if it := m.Lookup(key); it != nil {
		m.state.budget.Remove(it.ticket)
		m.dropLocked(it)
	}
}

// Evict implements budget.Owner.
func (m *Map[T]) Evict(key string) {
	m.evictions++
	m.dropLocked(m.Lookup(key))
}

// TakeUses implements budget.Owner.
func (m *Map[T]) TakeUses(key string) int { return int(m.Lookup(key).uses.Swap(0)) }

// Close empties the map and stops its events.
func (m *Map[T]) Close() { m.state.detach(m) }

// Err returns ErrClosed if the map, or its state, is closed.
func (m *Map[T]) Err() error {
	if m.closed.Load() || m.state.Head().Closed {
		return store.ErrClosed
	}
	return nil
}

// storeLocked makes it the newest item of its key. The caller trims the budget.
func (m *Map[T]) storeLocked(it *Item[T]) {
	if slot := m.slots[it.Key]; slot != nil {
		slot.entry = &it.Entry
	}
	if old := m.Lookup(it.Key); old != nil {
		old.checkSeal()
		it.ticket, old.ticket = old.ticket, nil
		it.uses.Store(old.uses.Load())
		m.bytes -= old.size()
		m.state.budget.Resize(it.ticket, it.size())
	} else {
		it.ticket = m.state.budget.Add(m, it.Key, maphash.String(budgetSeed, it.Key)^uint64(uintptr(unsafe.Pointer(m))), it.size())
	}
	m.bytes += it.size()
	m.index.Put(&it.Node)
	m.broken.note(&it.Header)
}

func (m *Map[T]) dropLocked(it *Item[T]) {
	it.checkSeal()
	delete(m.broken, it.Key)
	it.ticket = nil
	m.bytes -= it.size()
	m.index.Delete(it.Key)
}

func (m *Map[T]) resetLocked() {
	for e := range m.index.headers {
		it := ItemOf[T](e)
		it.checkSeal()
		m.state.budget.Remove(it.ticket)
		it.ticket = nil
	}
	m.index.Clear()
	m.bytes, m.broken = 0, nil
	// A load in flight may have read a value that an event, now lost, replaced.
	for _, slot := range m.slots {
		slot.entry, slot.flight = nil, 0
	}
}

func (m *Map[T]) closeLocked(*Head) {
	m.closed.Store(true)
	m.resetLocked()
	m.dismissLocked(store.ErrClosed)
}

func (*Map[T]) published(*Head) view { return nil }

func (m *Map[T]) statsLocked() CollectionStats {
	return CollectionStats{
		Counts: Counts{
			Hits: m.Hits.Value(), Misses: m.Misses.Load(),
			Loads: m.loads, Evictions: m.evictions, DecodeErrors: m.errors.Load(),
		},
		Prefix: m.Prefix(), Entries: m.index.Len(), Bytes: m.bytes,
		Broken: len(m.broken), BrokenKeys: m.broken.first(),
	}
}
