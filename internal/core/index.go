package core

import (
	"iter"
	"slices"
	"sync"

	"github.com/tidwall/btree"
)

// An Index finds a mirror's entries by the terms that a function gives them.
type Index[T any] struct {
	fn       func(*Entry[T]) []string
	calling  sync.Mutex // keeps an audit's calls of fn apart from the follower's
	position int        // in View.postings
	// terms holds what fn said of each key, since to ask it again about an old
	// entry would trust it to answer the same. It is guarded by the turn.
	terms map[string][]string
}

type posting[T any] struct {
	term  string
	entry *Entry[T]
}

func lessPosting[T any](a, b posting[T]) bool {
	if a.term != b.term {
		return a.term < b.term
	}
	return a.entry.Key < b.entry.Key
}

func (x *Index[T]) termsOf(e *Entry[T]) ([]string, error) {
	if e.Err != nil {
		return nil, nil
	}
	x.calling.Lock()
	defer x.calling.Unlock()
	return protect("index function", func() ([]string, error) { return slices.Clone(x.fn(e)), nil })
}

// repost replaces the postings of e's key.
func (x *Index[T]) repost(postings *btree.BTreeG[posting[T]], e *Entry[T], terms []string) {
	for _, term := range x.terms[e.Key] {
		postings.Delete(posting[T]{term, e})
	}
	for _, term := range terms {
		postings.Set(posting[T]{term, e})
	}
}

func (x *Index[T]) remember(key string, terms []string) {
	if len(terms) == 0 {
		delete(x.terms, key)
	} else {
		x.terms[key] = terms
	}
}

// Find yields the entries of v that have term, in key order. ok is false if v is
// older than the index.
func (x *Index[T]) Find(v *View[T], term string) (entries iter.Seq[*Entry[T]], ok bool) {
	return func(yield func(*Entry[T]) bool) {
		v.postings[x.position].Ascend(posting[T]{term, &Entry[T]{}}, func(p posting[T]) bool {
			return p.term == term && yield(p.entry)
		})
	}, x.position < len(v.postings)
}

// misfiled yields the keys that Find would get wrong in v. It may yield one twice.
func (x *Index[T]) misfiled(v *View[T]) iter.Seq[string] {
	return func(yield func(string) bool) {
		postings := v.postings[x.position]
		filed := map[*Entry[T]]int{} // under how many terms
		for p := range postings.Scan {
			if filed[p.entry]++; v.Get(p.entry.Key) != p.entry && !yield(p.entry.Key) {
				return
			}
		}
		for e := range v.tree.Scan {
			terms, err := x.termsOf(e)
			slices.Sort(terms)
			terms = slices.Compact(terms)
			missing := slices.ContainsFunc(terms, func(term string) bool {
				p, _ := postings.Get(posting[T]{term, e})
				return p.entry != e
			})
			if (err != nil || missing || filed[e] != len(terms)) && !yield(e.Key) {
				return
			}
		}
	}
}

// AddIndex indexes the mirror by fn. It builds the index from a view while the
// cache moves on, and takes the turn only to catch up.
func (m *Mirror[T]) AddIndex(fn func(*Entry[T]) []string) (*Index[T], error) {
	x := &Index[T]{fn: fn, terms: map[string][]string{}}
	postings := btree.NewBTreeGOptions(lessPosting[T], treeOptions)
	panics := map[string]error{}
	var indexed *View[T]
	catchUp := func() bool {
		view := m.view()
		if view == nil {
			return false
		}
		for old, cur := range diff(indexed, view) {
			if cur == nil {
				cur = m.Absence(old.Epoch, old.Key)
			}
			terms, err := x.termsOf(cur)
			if delete(panics, cur.Key); err != nil {
				panics[cur.Key] = err
			}
			x.repost(postings, cur, terms)
			x.remember(cur.Key, terms)
		}
		indexed = view
		return true
	}
	catchUp()
	s := m.state
	s.turn.Lock()
	defer s.turn.Unlock()
	if !catchUp() {
		return nil, m.Err()
	}

	var spoiled []*Entry[T]
	for key, err := range panics {
		e := indexed.Get(key).clone()
		m.spoil(e, err)
		spoiled = append(spoiled, e)
	}
	base := indexed.fork()
	x.position = len(m.indexes)
	base.postings, m.indexes = append(base.postings, postings), append(m.indexes, x)
	base.indexes = slices.Clip(m.indexes)
	u := m.update(base, spoiled)
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.advanceLocked(*s.Head(), []update{u})
	return x, nil
}

// spoil is Decoder.spoil for an entry whose value may be all that it has of its bytes.
func (m *Mirror[T]) spoil(e *Entry[T], cause error) {
	if whole := m.Whole(e); whole != nil {
		e.stored = whole.stored
	}
	m.Decoder.spoil(e, cause)
}
