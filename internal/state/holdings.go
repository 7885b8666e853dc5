package state

import (
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/metacache/metacache/store"
)

// holdings are the entries that one collection held at one moment, to be set beside the store.
type holdings[T any] struct {
	*Decoder[T]
	count  int
	view   *View[T]           // a mirror's
	sorted func() []*Entry[T] // a map's
}

func (d *Decoder[T]) holdingView(v *View[T]) holdings[T] {
	return holdings[T]{Decoder: d, count: v.Len(), view: v}
}

// holding puts off sorting the entries, since it is called under State.mu.
func (d *Decoder[T]) holding(entries []*Entry[T]) holdings[T] {
	return holdings[T]{Decoder: d, count: len(entries), sorted: sync.OnceValue(func() []*Entry[T] {
		slices.SortFunc(entries, func(a, b *Entry[T]) int { return strings.Compare(a.Key, b.Key) })
		return entries
	})}
}

// ranges returns what to read from the store, so that its keys come in the order of merge.
func (h holdings[T]) ranges() []store.Range {
	if h.view != nil {
		return []store.Range{h.Range()}
	}
	ranges := make([]store.Range, h.count)
	for i, e := range h.sorted() {
		ranges[i].Key = e.Prefix + e.Key
	}
	return ranges
}

// get returns key's entry, or nil.
func (h holdings[T]) get(key string) *Entry[T] {
	if h.view != nil {
		return h.view.Get(key)
	}
	i, found := slices.BinarySearchFunc(h.sorted(), key, func(e *Entry[T], key string) int { return strings.Compare(e.Key, key) })
	if !found {
		return nil
	}
	return h.sorted()[i]
}

func (h holdings[T]) merge() merge[T] {
	if h.view != nil {
		return mergeView(h.view)
	}
	return mergeSorted(h.sorted())
}

// A merge walks held entries, in key order, beside other keys that come in that
// order: the store's, or those of another view.
type merge[T any] struct {
	next func() *Entry[T] // returns nil at the end
	at   *Entry[T]
}

func mergeView[T any](v *View[T]) merge[T] {
	if v == nil {
		return merge[T]{}
	}
	return mergeTree(v.tree)
}

func mergeTree[T any](tree *btree.BTreeG[*Entry[T]]) merge[T] {
	cursor := tree.Iter()
	m := merge[T]{next: func() *Entry[T] {
		if cursor.Next() {
			return cursor.Item()
		}
		return nil
	}}
	if cursor.First() {
		m.at = cursor.Item()
	}
	return m
}

func mergeSorted[T any](entries []*Entry[T]) merge[T] {
	m := merge[T]{next: func() (e *Entry[T]) {
		if len(entries) > 0 {
			e, entries = entries[0], entries[1:]
		}
		return e
	}}
	m.at = m.next()
	return m
}

// seek returns key's entry, or nil if none is held. First it gives passed each entry
// that comes before key, which the other side therefore lacks.
func (m *merge[T]) seek(key string, passed func(*Entry[T])) (held *Entry[T]) {
	for ; m.at != nil && m.at.Key < key; m.at = m.next() {
		passed(m.at)
	}
	if m.at != nil && m.at.Key == key {
		held, m.at = m.at, m.next()
	}
	return held
}

// finish gives passed each entry that is left.
func (m *merge[T]) finish(passed func(*Entry[T])) {
	for ; m.at != nil; m.at = m.next() {
		passed(m.at)
	}
}
