package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/metacache/metacache/internal/fingerprint"
	"github.com/metacache/metacache/store"
)

// An Audit compares what one collection held at a head with the store, in every
// structure that a read can use.
type Audit interface {
	Prefix() string
	// Start returns what to read, at the head's revision and in this order.
	Start(differs func(key, problem string)) []store.Range
	// Add takes the next keys of that read.
	Add(kvs []store.KeyValue)
	// Finish ends the read, and returns how many keys were compared.
	Finish() int
}

// Audits returns the head, and an Audit of each collection that it publishes.
func (s *State) Audits() (*Head, []Audit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var audits []Audit
	for _, c := range s.routes.all() {
		if a := c.auditLocked(); a != nil {
			audits = append(audits, a)
		}
	}
	return s.Head(), audits
}

type audit[T any] struct {
	*Decoder[T]
	index *hashIndex  // a copy of the hash index, which Get reads
	view  *View[T]    // a mirror's, which scans read, or nil
	held  []*Entry[T] // a map's
	// flaws has the keys on which those structures disagree with each other.
	flaws   map[string]string
	merge   merge[T]
	differs func(key, problem string)
	checked int
}

func (m *Map[T]) auditLocked() Audit {
	a := &audit[T]{Decoder: &m.Decoder, index: m.index.copy(), held: m.heldLocked(), flaws: map[string]string{}}
	for key, slot := range m.slots {
		if it := m.Lookup(key); it != nil && slot.entry != &it.Entry {
			a.flaws[key] = "Get and GetMany would give different entries"
		}
	}
	return a
}

func (m *Mirror[T]) auditLocked() Audit {
	if v := m.view(); v != nil {
		return &audit[T]{Decoder: &m.Decoder, index: m.index.copy(), view: v, flaws: map[string]string{}}
	}
	return nil
}

func (a *audit[T]) Start(differs func(key, problem string)) []store.Range {
	a.differs = differs
	if a.view == nil {
		for h := range a.index.headers {
			if a.index.header(h.Key) != h {
				a.flaws[h.Key] = "the map holds an entry that Get does not find"
			}
		}
		ranges := sortAndName(a.held)
		a.merge = mergeSorted(a.held)
		return ranges
	}
	a.checkMirror()
	a.merge = mergeView(a.view)
	return []store.Range{a.Range()}
}

// checkMirror compares the hash index and each secondary index with the tree.
func (a *audit[T]) checkMirror() {
	const disagree = "Get and a scan would disagree"
	for e := range a.view.tree.Scan {
		if a.index.header(e.Key) != &e.Header || a.view.Get(e.Key) != e {
			a.flaws[e.Key] = disagree
		}
	}
	for h := range a.index.headers {
		if a.view.Get(h.Key) == nil && !h.absent {
			a.flaws[h.Key] = disagree
		}
	}
	for _, p := range a.view.postings {
		a.checkIndex(p)
	}
}

func (a *audit[T]) checkIndex(p *postings[T]) {
	misfiled := func(key string) {
		a.flaws[key] = cmp.Or(a.flaws[key], "an index does not have its current entry under just the terms that its function gives")
	}
	filed := map[*Entry[T]][]string{}
	for term, list := range p.byTerm.Scan {
		for e := range list.all {
			if filed[e] = append(filed[e], term); a.view.Get(e.Key) != e {
				misfiled(e.Key)
			}
		}
	}
	for e := range a.view.tree.Scan {
		if terms, err := p.index.termsOf(e); err != nil || !slices.Equal(terms, filed[e]) {
			misfiled(e.Key)
		}
	}
}

func (a *audit[T]) Add(kvs []store.KeyValue) {
	for _, kv := range kvs {
		if key, ok := a.Relative(kv.Key); ok {
			e := a.merge.seek(key, a.missing)
			if e == nil {
				e = a.Absence(0, key)
			}
			a.compare(e, kv)
		}
	}
}

func (a *audit[T]) Finish() int {
	a.merge.finish(a.missing)
	for key := range a.flaws { // in neither the tree nor the store
		a.missing(a.Absence(0, key))
	}
	return a.checked
}

func (a *audit[T]) missing(e *Entry[T]) { a.compare(e, store.KeyValue{}) }

func (a *audit[T]) compare(e *Entry[T], kv store.KeyValue) {
	a.checked++
	if problem := cmp.Or(a.difference(e, kv), a.flaws[e.Key]); problem != "" {
		delete(a.flaws, e.Key)
		a.differs(e.Key, problem)
	}
}

func (a *audit[T]) difference(e *Entry[T], kv store.KeyValue) string {
	const changed = "the value is not what its bytes decode to: a reader has changed it, or the codec is erratic"
	switch {
	case e.Modified != kv.Modified:
		return fmt.Sprintf("the cache has %s, and the store has %s", version(e.Modified), version(kv.Modified))
	case e.Absent():
	case !e.Is(kv):
		return fmt.Sprintf("both have %s, but not with the same content", version(kv.Modified))
	case e.Err == nil:
		if fresh, err := a.Decode(e.Key, kv.Value); err != nil || fingerprint.Of(&fresh).Sum != fingerprint.Of(&e.Value).Sum {
			return changed
		}
	case e.Undecodable:
		if _, err := a.Contains(e.Key); err != nil {
			break
		}
		if _, err := a.Decode(e.Key, kv.Value); err == nil {
			return changed
		}
	}
	return ""
}

func version(modified store.Revision) string {
	if modified == 0 {
		return "no such key"
	}
	return fmt.Sprint("the version of revision ", modified)
}
