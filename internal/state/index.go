package state

import (
	"iter"
	"slices"
	"sync"
)

// An Index finds a mirror's entries by the terms that a function gives them.
type Index[T any] struct {
	fn       func(*Entry[T]) []string
	calling  sync.Mutex // keeps an audit's calls of fn apart from those of a step
	position int        // in View.postings
}

// termsOf returns e's terms, sorted and with no repeats.
func (x *Index[T]) termsOf(e *Entry[T]) ([]string, error) {
	if e.Err != nil {
		return nil, nil
	}
	x.calling.Lock()
	defer x.calling.Unlock()
	terms, err := protect("index function", func() ([]string, error) { return slices.Clone(x.fn(e)), nil })
	slices.Sort(terms)
	return slices.Compact(terms), err
}

// In reports whether v has the index, which it lacks if it is older.
func (x *Index[T]) In(v *View[T]) bool { return x.position < len(v.postings) }

// Find yields the entries of v that have term, in key order.
func (x *Index[T]) Find(v *View[T], term string) iter.Seq[*Entry[T]] {
	return v.postings[x.position].find(term).all
}

// Count returns how many entries of v have term.
func (x *Index[T]) Count(v *View[T], term string) int { return v.postings[x.position].find(term).Len() }

// Terms yields the terms that some entry of v has, in order.
func (x *Index[T]) Terms(v *View[T]) iter.Seq[string] {
	return func(yield func(string) bool) {
		v.postings[x.position].byTerm.Scan(func(term string, _ termEntries[T]) bool { return yield(term) })
	}
}

// AddIndex indexes the mirror by fn. It builds the index from a view while the
// cache moves on, and holds the cache up only to add what changed meanwhile.
func (m *Mirror[T]) AddIndex(fn func(*Entry[T]) []string) (*Index[T], error) {
	x := &Index[T]{fn: fn}
	p := newPostings(x)
	panics := map[string]error{}
	var indexed *View[T]
	catchUp := func() bool {
		view := m.view()
		if view == nil {
			return false
		}
		for old, cur := range diffViews(indexed, view) {
			if cur == nil {
				cur = m.Absence(old.Epoch, old.Key)
			}
			terms, err := x.termsOf(cur)
			delete(panics, cur.Key)
			if err != nil {
				panics[cur.Key] = err
			}
			p.move(cur, termChange{p.termsByKey[cur.Key], terms})
			p.remember(cur.Key, terms)
		}
		indexed = view
		return true
	}
	catchUp()
	s := m.state
	s.stepping.Lock()
	defer s.stepping.Unlock()
	open := catchUp()
	if !open {
		return nil, m.Err()
	}

	var broken []*Entry[T]
	for key, err := range panics {
		e := indexed.Get(key).clone()
		m.markBroken(e, err)
		broken = append(broken, e)
	}
	base := indexed.fork()
	x.position, base.postings = len(base.postings), append(base.postings, p)
	u := m.updateWith(base, broken)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advanceLocked(*s.Head(), []update{u})
	return x, nil
}

// markBroken is Decoder.markBroken for an entry whose value may be all that it has
// of its bytes.
func (m *Mirror[T]) markBroken(e *Entry[T], cause error) {
	if whole := m.Whole(e); whole != nil {
		e.stored = whole.stored
	}
	m.Decoder.markBroken(e, cause)
}
