package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/metacache/metacache/internal/fingerprint"
	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

const (
	// auditChunk is how many keys of a map go in one read.
	auditChunk = 1024
	// maxDifferences is how many an audit describes.
	maxDifferences = 100
)

// A Depth says how much an audit compares.
type Depth int

const (
	// StoredBytes compares each key's version and bytes. It looks at no decoded value, which
	// a faulty reader might be changing, and runs no codec or index function.
	StoredBytes Depth = iota
	// Everything also decodes each value again, and checks every structure that a read can use.
	Everything
)

// Findings are what an audit found.
type Findings struct {
	Head                *Head // whose entries it compared
	Checked, Mismatched int
	Differences         []Difference // the first of them
	// Restored says that lost events cannot explain them: the store has another history.
	Restored bool
	// flawed has the entries that have the store's bytes, and are wrong all the same.
	flawed map[*Header]bool
}

// A Difference is a key on which a collection and the store disagree.
type Difference struct{ Prefix, Key, Problem string }

// Audit compares what each collection holds with the store at the head's revision, in the
// order of the collections' prefixes.
func (s *State) Audit(read Reader, depth Depth) (*Findings, error) {
	s.mu.Lock()
	found := &Findings{Head: s.Head(), flawed: map[*Header]bool{}}
	var auditors []auditor
	for _, c := range s.routes.all() {
		if a := c.auditorLocked(depth); a != nil {
			auditors = append(auditors, a)
		}
	}
	s.mu.Unlock()
	slices.SortStableFunc(auditors, func(a, b auditor) int { return cmp.Compare(a.Prefix(), b.Prefix()) })
	for _, a := range auditors {
		if err := a.run(read, found); err != nil {
			return nil, err
		}
	}
	switch now := s.Head(); {
	case now.Closed:
		return nil, store.ErrClosed
	case found.Head.Restored || now.Epoch != found.Head.Epoch:
		return nil, store.ErrRestored
	}
	return found, nil
}

// Distrust has the next reload replace the entries that an audit found to be wrong, even
// though they have the store's bytes.
func (s *State) Distrust(found *Findings) { s.flawed.Store(&found.flawed) }

// isFlawed reports whether e is waiting for that reload.
func (e *Entry[T]) isFlawed() bool {
	flawed := e.State.flawed.Load()
	return flawed != nil && (*flawed)[&e.Header]
}

// An auditor is an audit of any type.
type auditor interface {
	Prefix() string
	run(read Reader, found *Findings) error
}

// An audit compares one collection's entries with the store.
type audit[T any] struct {
	holdings[T]
	index *table.Table // a copy of the hash table, which Get reads; nil unless Everything is compared
	// flaws has the keys on which the collection's structures disagree with each other.
	flaws map[string]string
	found *Findings
	// outdated is the newest entry whose key the store has changed or deleted, unknown to the cache.
	outdated *Entry[T]
}

func newAudit[T any](held holdings[T], index *table.Table, depth Depth) *audit[T] {
	if depth == StoredBytes {
		return &audit[T]{holdings: held}
	}
	return &audit[T]{holdings: held, index: index.Clone(), flaws: map[string]string{}}
}

func (m *Map[T]) auditorLocked(depth Depth) auditor {
	a := newAudit(m.holding(m.heldLocked()), &m.index.Table, depth)
	for key, slot := range m.slots {
		if it := m.Lookup(key); depth == Everything && it != nil && slot.entry != &it.Entry {
			a.flaws[key] = "Get and GetMany would give different entries"
		}
	}
	return a
}

func (m *Mirror[T]) auditorLocked(depth Depth) auditor {
	if v := m.view(); v != nil {
		return newAudit(m.holdingView(v), &m.index.Table, depth)
	}
	return nil
}

func (a *audit[T]) run(read Reader, found *Findings) error {
	a.found = found
	switch {
	case a.index == nil:
	case a.view != nil:
		a.checkMirror()
	default:
		a.checkMap()
	}
	if err := a.compareAll(read); err != nil {
		return err
	}
	for key := range a.flaws { // in neither the tree nor the store
		a.missing(a.Absence(0, key))
	}
	return a.checkHistory(read)
}

func (a *audit[T]) compareAll(read Reader) error {
	held := a.merge()
	add := func(page store.Page) error {
		for _, kv := range page.KVs {
			a.take(&held, kv)
		}
		return nil
	}
	for ranges := range slices.Chunk(a.ranges(), auditChunk) {
		if err := read(store.ReadRequest{Ranges: ranges, Revision: a.found.Head.Revision}, add); err != nil {
			return err
		}
	}
	held.finish(a.missing)
	return nil
}

// take compares the store's next key, and the held entries before it.
func (a *audit[T]) take(held *merge[T], kv store.KeyValue) {
	if key, ok := a.Relative(kv.Key); ok {
		a.compare(cmp.Or(held.seek(key, a.missing), a.Absence(0, key)), kv)
	}
}

// checkHistory asks whether the store ever had the newest outdated entry, since a restore
// loses the newest. If that part of its history is compacted, a lost event is assumed.
func (a *audit[T]) checkHistory(read Reader) error {
	e := a.outdated
	if e == nil || a.found.Restored {
		return nil
	}
	req := store.ReadRequest{Ranges: []store.Range{{Key: e.Prefix + e.Key}}, Revision: e.Modified}
	answer, err := askPast(read, req, func(kv *store.KeyValue) (bool, error) { return e.Is(*kv), nil })
	a.found.Restored = answer == lacked // safeguard: audit-checks-the-past
	return err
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

// compare takes the collection's entry of a key, and the store's version. Either may be an absence.
func (a *audit[T]) compare(e *Entry[T], kv store.KeyValue) {
	a.found.Checked++
	var problem string
	switch {
	case e.Modified != kv.Modified:
		problem = fmt.Sprintf("the cache has %s, and the store has %s", version(e.Modified), version(kv.Modified))
		a.explain(e, kv)
	case !e.Absent() && !e.Is(kv):
		problem = fmt.Sprintf("both have %s, but not with the same content", version(kv.Modified))
		a.explain(e, kv)
	case a.index == nil:
		return
	default:
		problem = cmp.Or(a.checkValue(e, kv.Value), a.flaws[e.Key])
		if problem == "" {
			return
		}
		a.found.flawed[&e.Header] = true
	}
	delete(a.flaws, e.Key)
	a.found.Mismatched++
	if len(a.found.Differences) < maxDifferences {
		a.found.Differences = append(a.found.Differences, Difference{a.Prefix(), e.Key, problem})
	}
}

// explain notes what an entry that is not the store's version says of the store's history.
// A lost event can only leave the cache behind.
func (a *audit[T]) explain(e *Entry[T], kv store.KeyValue) {
	switch {
	case e.Absent():
	case kv.Modified != 0 && kv.Modified <= e.Modified:
		a.found.Restored = true // safeguard: contradiction-proves-a-restore
	case a.outdated == nil || e.Modified > a.outdated.Modified:
		a.outdated = e
	}
}

// checkValue decodes e's bytes again, and returns the problem if that gives another result.
func (a *audit[T]) checkValue(e *Entry[T], stored []byte) string {
	const changed = "the value is not what its bytes decode to: a reader has changed it, or the codec is erratic"
	switch {
	case e.Absent():
	case e.Err == nil:
		if fresh, err := a.Decode(e.Key, stored); err != nil || fingerprint.Of(&fresh).Sum != fingerprint.Of(&e.Value).Sum {
			return changed
		}
	case e.Undecodable:
		if _, err := a.Contains(e.Key); err != nil {
			break
		}
		if _, err := a.Decode(e.Key, stored); err == nil {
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
