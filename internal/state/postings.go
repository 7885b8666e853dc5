package state

import (
	"slices"
	"strings"

	"github.com/tidwall/btree"
)

// postings is one index in one view: for each term, the entries that have it.
type postings[T any] struct {
	index  *Index[T]
	byTerm *btree.Map[string, termEntries[T]]
	// generation rises with each fork. A tree of entries from an earlier one is
	// shared, and must be copied before it is changed.
	generation uint64
	// termsByKey has what the index function said of each key in the newest view,
	// since to ask it again about an old entry would trust it to answer the same.
	// All generations share it, and it is guarded by State.stepping.
	termsByKey map[string][]string
}

// termEntries is the entries of one term. Many indexes have one for each term, which
// is not worth a tree.
type termEntries[T any] struct {
	only *Entry[T]
	many *termTree[T]
}

type termTree[T any] struct {
	*btree.BTreeG[*Entry[T]]
	generation uint64
}

// A termChange is the terms that a key had in an index, and those that it has now.
// Both are sorted, and have no repeats.
type termChange struct{ old, cur []string }

func newPostings[T any](x *Index[T]) *postings[T] {
	return &postings[T]{index: x, byTerm: new(btree.Map[string, termEntries[T]]), termsByKey: map[string][]string{}}
}

func (p *postings[T]) fork() *postings[T] {
	return &postings[T]{index: p.index, byTerm: p.byTerm.Copy(), generation: p.generation + 1, termsByKey: p.termsByKey}
}

// move files e under its current terms, in place of its key's old entry.
func (p *postings[T]) move(e *Entry[T], terms termChange) {
	for _, term := range terms.old {
		if !hasTerm(terms.cur, term) {
			p.remove(term, e)
		}
	}
	for _, term := range terms.cur {
		p.add(term, e)
	}
}

func hasTerm(sorted []string, term string) bool {
	_, found := slices.BinarySearch(sorted, term)
	return found
}

func (p *postings[T]) add(term string, e *Entry[T]) {
	switch list, _ := p.byTerm.Get(term); {
	case list.many != nil:
		p.own(term, list.many).Set(e)
	case list.only == nil || list.only.Key == e.Key:
		p.byTerm.Set(term, termEntries[T]{only: e})
	default:
		tree := newTree[T]()
		tree.Set(list.only)
		tree.Set(e)
		p.setTree(term, tree)
	}
}

func (p *postings[T]) remove(term string, e *Entry[T]) {
	if list, _ := p.byTerm.Get(term); list.Len() <= 1 {
		p.byTerm.Delete(term)
	} else {
		p.own(term, list.many).Delete(e)
	}
}

// own returns term's tree as one that may be changed.
func (p *postings[T]) own(term string, tree *termTree[T]) *termTree[T] {
	if tree.generation == p.generation {
		return tree
	}
	return p.setTree(term, tree.Copy())
}

func (p *postings[T]) setTree(term string, tree *btree.BTreeG[*Entry[T]]) *termTree[T] {
	owned := &termTree[T]{tree, p.generation}
	// The term may be part of one entry's value, which the tree may outlive.
	p.byTerm.Set(strings.Clone(term), termEntries[T]{many: owned})
	return owned
}

func (p *postings[T]) remember(key string, terms []string) {
	if len(terms) == 0 {
		delete(p.termsByKey, key)
	} else {
		p.termsByKey[key] = terms
	}
}

func (p *postings[T]) find(term string) termEntries[T] {
	list, _ := p.byTerm.Get(term)
	return list
}

// Len returns the number of entries.
func (l termEntries[T]) Len() int {
	switch {
	case l.many != nil:
		return l.many.Len()
	case l.only != nil:
		return 1
	}
	return 0
}

// all yields the entries in key order.
func (l termEntries[T]) all(yield func(*Entry[T]) bool) {
	if l.many != nil {
		l.many.Scan(yield)
	} else if l.only != nil {
		yield(l.only)
	}
}

func (l termEntries[T]) merge() merge[T] {
	if l.many != nil {
		return mergeTree(l.many.BTreeG)
	}
	return mergeSorted([]*Entry[T]{l.only})
}
