package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/metacache/metacache/internal/fingerprint"
	"github.com/metacache/metacache/store"
)

// An Audit compares what one collection held at a head with the store.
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
	s.Mu.Lock()
	defer s.Mu.Unlock()
	var audits []Audit
	for _, c := range s.collectionsLocked() {
		if a := c.auditLocked(); a != nil {
			audits = append(audits, a)
		}
	}
	return s.Head(), audits
}

type audit[T any] struct {
	*Decoder[T]
	index   *hashIndex  // a copy of the hash index, which Get reads
	view    *View[T]    // a mirror's, which scans read, or nil
	indexes []*Index[T] // a mirror's
	// flaws has the keys on which those structures disagree with each other.
	flaws   map[string]string
	held    []*Entry[T] // yet to be compared; in key order once started
	differs func(key, problem string)
	checked int
}

func (m *Map[T]) auditLocked() Audit {
	a := &audit[T]{Decoder: &m.Decoder, index: m.index.copy(), flaws: map[string]string{}}
	for key, slot := range m.slots { // GetMany and waiting readers answer from these
		if slot.entry == nil {
			continue
		}
		if it := m.Lookup(key); it == nil {
			a.held = append(a.held, slot.entry)
		} else if &it.Entry != slot.entry {
			a.flaws[key] = "Get and GetMany would give different entries"
		}
	}
	return a
}

func (m *Mirror[T]) auditLocked() Audit {
	if v := m.view(); v != nil {
		return &audit[T]{Decoder: &m.Decoder, index: m.index.copy(), view: v, indexes: v.indexes, flaws: map[string]string{}}
	}
	return nil
}

func (a *audit[T]) Start(differs func(key, problem string)) []store.Range {
	a.differs = differs
	if a.view != nil {
		a.held = slices.Collect(a.view.From(""))
		a.checkMirror()
	} else {
		for h := range a.index.headers {
			if a.held = append(a.held, EntryOf[T](h)); a.index.header(h.Key) != h {
				a.flaws[h.Key] = "the map holds an entry that Get does not find"
			}
		}
	}
	slices.SortFunc(a.held, func(x, y *Entry[T]) int { return cmp.Compare(x.Key, y.Key) })
	if a.view != nil {
		return []store.Range{{Key: a.Prefix(), Prefix: true}}
	}
	ranges := make([]store.Range, len(a.held))
	for i, e := range a.held {
		ranges[i].Key = a.Prefix() + e.Key
	}
	return ranges
}

// checkMirror compares the hash index and each secondary index with the tree.
func (a *audit[T]) checkMirror() {
	for _, e := range a.held {
		if a.index.header(e.Key) != &e.Header || a.view.Get(e.Key) != e {
			a.flaws[e.Key] = "Get and a scan would disagree"
		}
	}
	for h := range a.index.headers {
		if a.view.Get(h.Key) == nil && !h.absent {
			a.flaws[h.Key] = "Get and a scan would disagree"
		}
	}
	for _, x := range a.indexes {
		for key := range x.misfiled(a.view) {
			a.flaws[key] = cmp.Or(a.flaws[key], "an index does not have its current entry under just the terms that its function gives")
		}
	}
	for key := range a.flaws {
		if a.view.Get(key) == nil {
			a.held = append(a.held, a.Absence(0, key))
		}
	}
}

func (a *audit[T]) Add(kvs []store.KeyValue) {
	for _, kv := range kvs {
		key, ok := a.Relative(kv.Key)
		if !ok {
			continue
		}
		for len(a.held) > 0 && a.held[0].Key < key {
			a.compare(a.take(), store.KeyValue{})
		}
		if len(a.held) > 0 && a.held[0].Key == key {
			a.compare(a.take(), kv)
		} else {
			a.compare(a.Absence(0, key), kv)
		}
	}
}

func (a *audit[T]) Finish() int {
	for len(a.held) > 0 {
		a.compare(a.take(), store.KeyValue{})
	}
	return a.checked
}

func (a *audit[T]) take() *Entry[T] {
	e := a.held[0]
	a.held = a.held[1:]
	return e
}

// compare takes a zero kv to mean that the store lacks e's key.
func (a *audit[T]) compare(e *Entry[T], kv store.KeyValue) {
	a.checked++
	if problem := cmp.Or(a.difference(e, kv), a.flaws[e.Key]); problem != "" {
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
