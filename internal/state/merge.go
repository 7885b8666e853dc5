package state

import "github.com/tidwall/btree"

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
	iter := tree.Iter()
	m := merge[T]{next: func() *Entry[T] {
		if iter.Next() {
			return iter.Item()
		}
		return nil
	}}
	if iter.First() {
		m.at = iter.Item()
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
