package core

import (
	"fmt"
	"sync/atomic"

	"github.com/metacache/metacache/store"
)

// A Mirror holds every key under a prefix twice over: in a hash index for point
// reads, and in a [View] for scans and snapshots. Both show one head.
type Mirror[T any] struct {
	front
	Decoder[T]
	audience
	id    uint64
	limit int64 // on View.bytes; zero for none
	// failure is set, before the index is emptied, when the mirror is closed or
	// outgrows its limit.
	failure atomic.Pointer[error]
	closed  atomic.Bool

	broken brokenSet // guarded by State.Mu

	// Guarded by the turn.
	opening *Opening[T] // nil once open
	indexes []*Index[T]
}

// weight is what an entry counts against its mirror's limit.
func (e *Entry[T]) weight() int64 { return int64(len(e.Key) + e.Size()) }

func (m *Mirror[T]) tooLarge(bytes int64) error {
	if m.limit == 0 || bytes <= m.limit {
		return nil
	}
	return fmt.Errorf("%w: mirror %q outgrew its limit of %d bytes", store.ErrTooLarge, m.Prefix(), m.limit)
}

// Lookup returns key's newest entry, which may not be published yet, or nil.
func (m *Mirror[T]) Lookup(key string) *Entry[T] { return EntryOf[T](m.index.header(key)) }

// Peek returns key's published entry. Nil means that the key is absent, provided
// that Err, called afterwards, returns nil.
func (m *Mirror[T]) Peek(key string) *Entry[T] {
	e := m.Lookup(key)
	if e != nil {
		e, _ = e.Published(m.state)
	}
	return e
}

// Err returns why the mirror can no longer be read, or nil.
func (m *Mirror[T]) Err() error {
	if m.Closed() {
		return store.ErrClosed
	}
	if err := m.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Closed reports whether the mirror, or its state, is closed.
func (m *Mirror[T]) Closed() bool { return m.closed.Load() || m.state.Head().Closed }

// At returns the mirror's view in snap, or nil if snap has none.
func (m *Mirror[T]) At(snap Snapshot) *View[T] {
	if snap.State != m.state {
		return nil
	}
	return m.viewIn(snap.views)
}

func (m *Mirror[T]) viewIn(views *viewSet) *View[T] {
	v, _ := views.Get(m.id)
	typed, _ := v.(*View[T])
	return typed
}

// view returns the published view, or nil if the mirror is not open or has failed.
func (m *Mirror[T]) view() *View[T] { return m.viewIn(m.state.Head().views) }

// setViewLocked puts v, or no view if it is nil, in a head about to be published.
func (m *Mirror[T]) setViewLocked(next *Head, v *View[T]) {
	if next.views = next.views.Copy(); v == nil {
		next.views.Delete(m.id)
	} else {
		next.views.Set(m.id, v)
	}
}

// failLocked frees the mirror. A mirror that cannot hold all keys shows none.
func (m *Mirror[T]) failLocked(next *Head, err error) {
	m.failure.CompareAndSwap(nil, &err)
	if seals > 0 {
		for h := range m.index.headers {
			EntryOf[T](h).checkSeal()
		}
	}
	m.index.Clear()
	m.broken = nil
	for _, x := range m.indexes {
		x.terms = nil
	}
	m.opening, m.indexes = nil, nil
	m.setViewLocked(next, nil)
	m.dismissLocked(err)
}

// Close frees the mirror and stops its events.
func (m *Mirror[T]) Close() { m.state.detach(m) }

func (m *Mirror[T]) closeLocked(next *Head) {
	m.closed.Store(true)
	m.failLocked(next, store.ErrClosed)
}

func (m *Mirror[T]) resetLocked() {
	if m.opening != nil {
		m.opening.void = true
	}
}

func (m *Mirror[T]) statsLocked() CollectionStats {
	stats := CollectionStats{
		Counts: Counts{Hits: m.Hits.Value(), DecodeErrors: m.errors.Load()},
		Prefix: m.Prefix(), Mirror: true, Err: m.Err(),
		Broken: len(m.broken), BrokenKeys: m.broken.first(),
	}
	if v := m.view(); v != nil {
		stats.Entries, stats.Bytes = v.Len(), v.bytes
	}
	return stats
}

func (m *Mirror[T]) viewID() uint64 { return m.id }

func (m *Mirror[T]) published(h *Head) view {
	v, _ := h.views.Get(m.id)
	return v
}
