package state

import (
	"errors"
	"slices"

	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

// A slice is the part of one collection that the background audit compares in one request.
// It has at most these many keys and, unless it has only one, about these many bytes.
const (
	sliceKeys  = 256
	sliceBytes = 256 << 10
)

// A slice compares its keys with the store, and moves the place that it was taken from.
type slice func(read Reader, found *Findings) error

// A Round is how far the background audit has got. It takes the collections oldest first,
// and each in slices. The zero value is the start.
type Round struct {
	id     uint64 // of the collection that it is in, or is to find the next after
	lastID uint64 // of the newest when the round began; later ones wait for the next
	place  place
}

// A place is how far the audit of one collection has got.
type place struct {
	done   bool
	cursor table.Cursor // in a map

	// In a mirror.
	from  string         // the first key that is left
	began store.Revision // of its first slice
	fit   int            // how many keys of the size of the last slice's would fill one
}

// AuditSlice compares the next slice of a round with the store, as Audit would for StoredBytes,
// and returns the round's next state. A slice of a map has at most maxKeys keys.
func (s *State) AuditSlice(read Reader, r Round, maxKeys int) (*Findings, Round, error) {
	s.mu.Lock()
	found := &Findings{Head: s.Head()}
	all := s.routes.all()
	next := r.nextLocked(all, maxKeys)
	if next == nil {
		r = Round{lastID: s.routes.lastID}
		next = r.nextLocked(all, maxKeys)
	}
	s.mu.Unlock()
	if next == nil { // the cache holds nothing
		return found, r, nil
	}
	err := next(read, found)
	return found, r, err
}

// nextLocked returns the round's next slice, or nil if it has ended.
func (r *Round) nextLocked(all []collection, maxKeys int) slice {
	for _, c := range all {
		id := c.Audience().ID
		if id < r.id || id == r.id && r.place.done {
			continue
		}
		if id > r.lastID { // safeguard: round-ends-despite-new-collections
			break
		}
		if id > r.id {
			r.id, r.place = id, place{}
		}
		if next := c.sliceLocked(&r.place, maxKeys); next != nil {
			return next
		}
	}
	return nil
}

// A sliceOf gathers the held entries of a slice.
type sliceOf[T any] struct {
	entries []*Entry[T]
	bytes   int64
}

// add reports whether there was room for e.
func (s *sliceOf[T]) add(e *Entry[T], maxKeys int) bool {
	if len(s.entries) >= min(maxKeys, sliceKeys) || len(s.entries) > 0 && s.bytes+e.weight() > sliceBytes {
		return false
	}
	s.entries, s.bytes = append(s.entries, e), s.bytes+e.weight()
	return true
}

// singleKeys returns the slice that reads just the keys of entries.
func (d *Decoder[T]) singleKeys(entries ...*Entry[T]) slice {
	return func(read Reader, found *Findings) error {
		a := audit[T]{holdings: d.holding(entries), found: found}
		return a.compareAll(read)
	}
}

func (m *Map[T]) sliceLocked(at *place, maxKeys int) slice {
	var held sliceOf[T]
	for n := range m.index.Resume(&at.cursor) {
		fits := held.add(EntryOf[T](headerOf(n)), maxKeys)
		if !fits {
			break
		}
	}
	if held.entries == nil {
		return nil
	}
	return m.singleKeys(held.entries...)
}

func (m *Mirror[T]) sliceLocked(at *place, _ int) slice {
	v, key := m.view(), m.schema.OnlyKey
	switch {
	case v == nil:
		return nil
	case key == "":
		return func(read Reader, found *Findings) error { return m.auditRange(read, v, at, found) }
	}
	at.done = true
	if e := v.Get(key); e != nil {
		return m.singleKeys(e)
	}
	return m.singleKeys(m.Absence(0, key))
}

// errSliceFull ends a read that has more keys than a slice.
var errSliceFull = errors.New("the slice is full")

// auditRange compares the next keys of v with all that the store has between them, so it
// also finds those that v lacks. The store may have many more, as when a key filter rejects
// most. The slice then ends with the store's first page.
func (m *Mirror[T]) auditRange(read Reader, v *View[T], at *place, found *Findings) error {
	if at.began == 0 {
		at.began, at.fit = found.Head.Revision, sliceKeys
		if !m.TakesAll() { // so the sizes of some values are unknown
			at.fit = sliceKeys / 16
		}
	}
	req := store.ReadRequest{Ranges: []store.Range{m.Range()}, Revision: found.Head.Revision, From: m.Prefix() + at.from}
	var held sliceOf[T]
	for e := range v.From(at.from) {
		fits := held.add(e, sliceKeys)
		if !fits {
			req.To = m.Prefix() + e.Key
			break
		}
	}
	req.FirstPage = at.fit + 1 // so that the page shows whether the range has more

	var kvs []store.KeyValue
	bytes := 0
	err := read(req, func(page store.Page) error {
		for _, kv := range page.KVs {
			if kv.Key < req.From { // from a store that ignores the bounds
				continue
			}
			if req.To != "" && kv.Key >= req.To {
				return errFound
			}
			kvs, bytes = append(kvs, kv), bytes+len(kv.Key)+len(kv.Value)
		}
		if len(kvs) > at.fit || bytes > 2*sliceBytes {
			return errSliceFull
		}
		return nil
	})
	switch {
	case errors.Is(err, errSliceFull):
		req.To = kvs[len(kvs)-1].Key + "\x00"
		held.entries = slices.DeleteFunc(held.entries, func(e *Entry[T]) bool { return e.Key >= m.keyOf(req.To) })
	case err != nil && !errors.Is(err, errFound):
		return err
	}

	a := audit[T]{holdings: m.holding(held.entries), found: found}
	rest := a.merge()
	for _, kv := range kvs {
		a.take(&rest, kv)
	}
	rest.finish(a.missing)

	if at.done = req.To == ""; !at.done {
		at.from = m.keyOf(req.To)
		at.fit = min(max(len(kvs)*sliceBytes/max(bytes, 1), 1), sliceKeys)
		if len(kvs) > 0 && kvs[len(kvs)-1].Created > at.began { // safeguard: round-ends-despite-new-keys
			skipNewKeys(v, at)
		}
	}
	return nil
}

// skipNewKeys moves a place to the next key that v had when the audit came to it. Keys
// may be added faster than they are audited, and would then keep it from the rest for ever.
func skipNewKeys[T any](v *View[T], at *place) {
	for e := range v.From(at.from) {
		if e.Created <= at.began {
			at.from = e.Key
			return
		}
	}
	at.done = true
}
