package core

import (
	"iter"
	"sync"

	"github.com/tidwall/btree"

	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

// A View is a mirror's contents at one revision. It is immutable, and shares
// all but the changed paths of its trees with the views before and after.
type View[T any] struct {
	tree     *btree.BTreeG[*Entry[T]]
	postings []*btree.BTreeG[posting[T]] // by Index.position
	indexes  []*Index[T]                 // likewise
	bytes    int64
	pivots   *sync.Pool // of *Entry[T], to search the tree without allocating
}

// A view is a *View of any type.
type view interface{ Len() int }

// A viewSet holds the view of each open mirror, by its id. It is never changed
// once published.
type viewSet = btree.Map[uint64, view]

var treeOptions = btree.Options{NoLocks: true}

func newView[T any]() *View[T] {
	return &View[T]{
		tree:   btree.NewBTreeGOptions(func(a, b *Entry[T]) bool { return a.Key < b.Key }, treeOptions),
		pivots: &sync.Pool{New: func() any { return new(Entry[T]) }},
	}
}

// fork returns a copy of v to be changed. It needs the turn.
func (v *View[T]) fork() *View[T] {
	next := &View[T]{tree: v.tree.Copy(), indexes: v.indexes, bytes: v.bytes, pivots: v.pivots}
	for _, p := range v.postings {
		next.postings = append(next.postings, p.Copy())
	}
	return next
}

// Len returns the number of keys.
func (v *View[T]) Len() int { return v.tree.Len() }

// Get returns key's entry, or nil.
func (v *View[T]) Get(key string) *Entry[T] {
	pivot := v.pivots.Get().(*Entry[T])
	pivot.Key = key
	e, _ := v.tree.Get(pivot)
	pivot.Key = ""
	v.pivots.Put(pivot)
	return e
}

// From yields the entries from key on, in order.
func (v *View[T]) From(key string) iter.Seq[*Entry[T]] {
	return func(yield func(*Entry[T]) bool) {
		v.tree.Ascend(&Entry[T]{Header: Header{Node: table.Node{Key: key}}}, yield)
	}
}

// diff yields, in key order, the keys whose entries are not the same in both
// views. A side that lacks the key is nil, and a nil from is empty.
func diff[T any](from, to *View[T]) iter.Seq2[*Entry[T], *Entry[T]] {
	return func(yield func(old, cur *Entry[T]) bool) {
		if from == to {
			return
		}
		olds := newCursor(from)
		for cur := range to.tree.Scan {
			for olds.at != nil && olds.at.Key < cur.Key {
				if !yield(olds.take(), nil) {
					return
				}
			}
			var old *Entry[T]
			if olds.at != nil && olds.at.Key == cur.Key {
				old = olds.take()
			}
			if old != cur && !yield(old, cur) {
				return
			}
		}
		for olds.at != nil {
			if !yield(olds.take(), nil) {
				return
			}
		}
	}
}

// A cursor steps through a view in key order.
type cursor[T any] struct {
	iter btree.IterG[*Entry[T]]
	at   *Entry[T] // nil at the end
}

func newCursor[T any](v *View[T]) *cursor[T] {
	c := &cursor[T]{}
	if v != nil {
		if c.iter = v.tree.Iter(); c.iter.First() {
			c.at = c.iter.Item()
		}
	}
	return c
}

func (c *cursor[T]) take() *Entry[T] {
	e := c.at
	if c.at = nil; c.iter.Next() {
		c.at = c.iter.Item()
	}
	return e
}

// A Snapshot is the views of a state's mirrors at one revision.
type Snapshot struct {
	State    *State
	Revision store.Revision
	views    *viewSet
}

// Snapshot returns the views that h publishes.
func (s *State) Snapshot(h *Head) Snapshot {
	if h.Closed {
		return Snapshot{s, h.Revision, new(viewSet)}
	}
	return Snapshot{s, h.Revision, h.views}
}
