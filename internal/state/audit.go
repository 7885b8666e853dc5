package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/metacache/metacache/internal/fingerprint"
	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

// auditChunk is how many keys of a map go in one read.
const auditChunk = 1024

// Audit compares what each collection holds with the store at the head's revision, in every
// structure that a read can use. It calls differs for each key on which they disagree, in
// the order of the collections' prefixes, and returns how many keys it compared.
func (s *State) Audit(read Reader, differs func(prefix, key, problem string)) (rev store.Revision, checked int, _ error) {
	s.mu.Lock()
	h := s.Head()
	var auditors []auditor
	for _, c := range s.routes.all() {
		if a := c.auditorLocked(); a != nil {
			auditors = append(auditors, a)
		}
	}
	s.mu.Unlock()
	slices.SortStableFunc(auditors, func(a, b auditor) int { return cmp.Compare(a.Prefix(), b.Prefix()) })
	for _, a := range auditors {
		n, err := a.run(read, h.Revision, func(key, problem string) { differs(a.Prefix(), key, problem) })
		if err != nil {
			return 0, 0, err
		}
		checked += n
	}
	switch now := s.Head(); {
	case now.Closed:
		return 0, 0, store.ErrClosed
	case h.Restored || now.Epoch != h.Epoch:
		return 0, 0, store.ErrRestored
	}
	return h.Revision, checked, nil
}

// An auditor is an audit of any type.
type auditor interface {
	Prefix() string
	run(read Reader, rev store.Revision, differs func(key, problem string)) (checked int, err error)
}

type audit[T any] struct {
	holdings[T]
	index *table.Table // a copy of the hash table, which Get reads
	// flaws has the keys on which the collection's structures disagree with each other.
	flaws   map[string]string
	differs func(key, problem string)
	checked int
}

func (m *Map[T]) auditorLocked() auditor {
	a := &audit[T]{holdings: m.holding(m.heldLocked()), index: m.index.Clone(), flaws: map[string]string{}}
	for key, slot := range m.slots {
		if it := m.Lookup(key); it != nil && slot.entry != &it.Entry {
			a.flaws[key] = "Get and GetMany would give different entries"
		}
	}
	return a
}

func (m *Mirror[T]) auditorLocked() auditor {
	if v := m.view(); v != nil {
		return &audit[T]{holdings: m.holdingView(v), index: m.index.Clone(), flaws: map[string]string{}}
	}
	return nil
}

func (a *audit[T]) run(read Reader, rev store.Revision, differs func(key, problem string)) (int, error) {
	a.differs = differs
	if a.view != nil {
		a.checkMirror()
	} else {
		a.checkMap()
	}
	held := a.merge()
	add := func(page store.Page) error {
		for _, kv := range page.KVs {
			if key, ok := a.Relative(kv.Key); ok {
				a.compare(cmp.Or(held.seek(key, a.missing), a.Absence(0, key)), kv)
			}
		}
		return nil
	}
	for ranges := range slices.Chunk(a.ranges(), auditChunk) {
		if err := read(store.ReadRequest{Ranges: ranges, Revision: rev}, add); err != nil {
			return 0, err
		}
	}
	held.finish(a.missing)
	for key := range a.flaws { // in neither the tree nor the store
		a.missing(a.Absence(0, key))
	}
	return a.checked, nil
}

func (a *audit[T]) checkMap() {
	for n := range a.index.All {
		if a.index.Get(n.Key) != n {
			a.flaws[n.Key] = "the map holds an entry that Get does not find"
		}
	}
}

// checkMirror compares the hash index and each secondary index with the tree.
func (a *audit[T]) checkMirror() {
	const disagree = "Get and a scan would disagree"
	for e := range a.view.tree.Scan {
		if a.index.Get(e.Key) != &e.Node || a.view.Get(e.Key) != e {
			a.flaws[e.Key] = disagree
		}
	}
	for n := range a.index.All {
		if a.view.Get(n.Key) == nil && !headerOf(n).absent {
			a.flaws[n.Key] = disagree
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
			filed[e] = append(filed[e], term)
			if a.view.Get(e.Key) != e {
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
