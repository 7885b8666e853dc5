package state

import (
	"iter"
	"sync"

	"github.com/tidwall/btree"

	"github.com/metacache/metacache/internal/cast"
	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/store"
)

// A View is a mirror's contents at one revision. Once published it never changes,
// and it shares all but the changed paths of its trees with the views around it.
type View[T any] struct {
	tree     *btree.BTreeG[*Entry[T]]
	postings []*postings[T] // by Index.position
	broken   brokenSet
	// rejected has the keys in the mirror's range that do not belong to it, if there are
	// checkpoints. The next run may have another filter.
	rejected keySet[struct{}]
	bytes    int64
	pivots   *sync.Pool
}

// A pivot is an entry to search a tree for, kept so as not to allocate one.
type pivot[T any] struct {
	Entry[T]
	key []byte // a copy, so that the caller's need not be on the heap
}

func newTree[T any]() *btree.BTreeG[*Entry[T]] {
	return btree.NewBTreeGOptions(func(a, b *Entry[T]) bool { return a.Key < b.Key }, btree.Options{NoLocks: true})
}

func newView[T any]() *View[T] {
	return &View[T]{tree: newTree[T](), pivots: &sync.Pool{New: func() any { return new(pivot[T]) }}}
}

// fork returns a copy of v to be changed. It needs State.stepping.
func (v *View[T]) fork() *View[T] {
	next := &View[T]{tree: v.tree.Copy(), broken: v.broken.fork(), rejected: v.rejected.fork(), bytes: v.bytes, pivots: v.pivots}
	for _, p := range v.postings {
		next.postings = append(next.postings, p.fork())
	}
	return next
}

// put makes e, which may be an absence, its key's entry, and returns the one that it
// replaces, or nil. It leaves the indexes to the caller.
func (v *View[T]) put(e *Entry[T]) *Entry[T] { return v.change(e, v.tree.Set) }

// load is put that is quick for keys that come in order.
func (v *View[T]) load(e *Entry[T]) { v.change(e, v.tree.Load) }

func (v *View[T]) change(e *Entry[T], set func(*Entry[T]) (*Entry[T], bool)) (old *Entry[T]) {
	if e.Absent() {
		old, _ = v.tree.Delete(e)
	} else {
		old, _ = set(e)
		v.bytes += e.weight()
	}
	if old != nil {
		v.bytes -= old.weight()
	}
	replaceBroken(&v.broken, old, e)
	return old
}

// Len returns the number of keys.
func (v *View[T]) Len() int { return v.tree.Len() }

// Get returns key's entry, or nil.
func (v *View[T]) Get(key string) *Entry[T] {
	p := v.pivots.Get().(*pivot[T])
	p.key = append(p.key[:0], key...)
	p.Key = cast.String(p.key)
	e, _ := v.tree.Get(&p.Entry)
	v.pivots.Put(p)
	return e
}

// Broken returns the number of keys whose values are broken.
func (v *View[T]) Broken() int { return v.broken.len() }

// From yields the entries from key on, in order.
func (v *View[T]) From(key string) iter.Seq[*Entry[T]] {
	return func(yield func(*Entry[T]) bool) { v.tree.Ascend(newEntry[T](key), yield) }
}

// diff yields, in key order, the keys whose entries are not the same among olds and
// curs. A side that lacks the key is nil.
func diff[T any](olds merge[T], curs iter.Seq[*Entry[T]]) iter.Seq2[*Entry[T], *Entry[T]] {
	return func(yield func(old, cur *Entry[T]) bool) {
		more := true
		gone := func(old *Entry[T]) { more = more && yield(old, nil) }
		for cur := range curs {
			if old := olds.seek(cur.Key, gone); !more || old != cur && !yield(old, cur) {
				return
			}
		}
		olds.finish(gone)
	}
}

// diffViews is diff of two views. A nil from is empty.
func diffViews[T any](from, to *View[T]) iter.Seq2[*Entry[T], *Entry[T]] {
	if from == to {
		return func(func(old, cur *Entry[T]) bool) {}
	}
	return diff(mergeView(from), to.tree.Scan)
}

// A Snapshot is the views of a state's mirrors at one revision.
type Snapshot struct {
	Revision store.Revision
	state    *State
	views    *feed.Views
}

// Snapshot returns the views that h publishes.
func (s *State) Snapshot(h *Head) Snapshot {
	if h.Closed {
		return Snapshot{h.Revision, s, new(feed.Views)}
	}
	return Snapshot{h.Revision, s, h.views}
}
