package state

import (
	"fmt"
	"sync/atomic"

	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/store"
)

// A Mirror holds every key under a prefix twice over: in a hash index for point
// reads, and in a [View] for scans and snapshots. Both show one head.
type Mirror[T any] struct {
	hitPath
	Decoder[T]
	member
	limit int64 // on View.bytes; zero for none
	// failure is set, before the index is emptied, when the mirror is closed or
	// outgrows its limit.
	failure atomic.Pointer[error]

	opening *Opening[T] // nil once open; guarded by State.mu
}

// A mirror is a *Mirror of any type.
type mirror interface {
	// reloadUpdate returns the update that a comparison of the mirror calls for,
	// or nil if the mirror is closed. It needs State.stepping.
	reloadUpdate(comparer) update
	image(h *Head) Image
}

func (m *Mirror[T]) checkSize(bytes int64) error {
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

// At returns the mirror's view in snap, or nil if snap has none.
func (m *Mirror[T]) At(snap Snapshot) *View[T] {
	if snap.state != m.state {
		return nil
	}
	return m.viewIn(snap.views)
}

func (m *Mirror[T]) viewIn(views *feed.Views) *View[T] {
	v, _ := views.Get(m.ID())
	typed, _ := v.(*View[T])
	return typed
}

// view returns the published view, or nil if the mirror is not open or has failed.
func (m *Mirror[T]) view() *View[T] { return m.viewIn(m.state.Head().views) }

// Part implements feed.Source.
func (m *Mirror[T]) Part(t feed.Topic) feed.View {
	if v := m.view(); v != nil {
		return v.part(t)
	}
	return nil
}

// ID tells the mirror from every other that its state has had.
func (m *Mirror[T]) ID() uint64 { return m.audience.ID }

func (m *Mirror[T]) published(h *Head) feed.View {
	v, _ := h.views.Get(m.ID())
	return v
}

// setViewLocked puts v, or no view if it is nil, in a head about to be published.
func (m *Mirror[T]) setViewLocked(next *Head, v *View[T]) {
	next.views = next.views.Copy()
	if v == nil {
		next.views.Delete(m.ID())
	} else {
		next.views.Set(m.ID(), v)
	}
}

// failLocked frees the mirror. A mirror that cannot hold all keys shows none.
func (m *Mirror[T]) failLocked(next *Head, err error) {
	m.failure.CompareAndSwap(nil, &err)
	if mutationChecks > 0 {
		for h := range m.index.headers {
			EntryOf[T](h).checkMutation()
		}
	}
	m.index.Clear()
	m.opening = nil
	m.setViewLocked(next, nil)
	m.audience.DismissLocked(err)
}

// Close frees the mirror and stops its events.
func (m *Mirror[T]) Close() { m.state.detach(m) }

func (m *Mirror[T]) closeLocked(next *Head) {
	m.closed.Store(true)
	m.failLocked(next, store.ErrClosed)
}

func (*Mirror[T]) resetLocked() {}

func (*Mirror[T]) restartLoadsLocked() {}

func (m *Mirror[T]) comparerLocked(since Point) comparer {
	if v := m.view(); v != nil {
		return m.compare(v, since)
	}
	return nil
}

func (m *Mirror[T]) compare(v *View[T], since Point) *comparison[T] {
	return &comparison[T]{
		holdings: m.holdingView(v), since: since,
		check: func(bytes int64) error {
			if err := m.Err(); err != nil {
				return err
			}
			return m.checkSize(bytes)
		},
	}
}

func (m *Mirror[T]) reloadUpdate(read comparer) update {
	c, v := read.(*comparison[T]), m.view()
	switch {
	case v == nil:
		return nil
	case c.err != nil:
		return &mirrorUpdate[T]{m: m, failure: c.err}
	}
	base := v.fork()
	namesDiffer := c.replaceRejected(base)
	u := m.updateWith(base, c.changes)
	u.namesDiffer = namesDiffer
	return u
}

func (m *Mirror[T]) statsLocked() CollectionStats {
	stats := CollectionStats{
		Counts: Counts{Hits: m.hits.Value(), DecodeErrors: m.errors.Load()},
		Prefix: m.Range().Key, Mirror: true, Err: m.Err(),
	}
	if v := m.view(); v != nil {
		stats.Entries, stats.Bytes = v.Len(), v.bytes
		stats.Broken, stats.BrokenKeys = v.broken.len(), firstBroken(&v.broken)
	}
	return stats
}
