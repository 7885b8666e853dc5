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
	view    *View[T]    // a mirror's, or nil
	held    []*Entry[T] // yet to be compared; in key order once started
	differs func(key, problem string)
	checked int
}

func (m *Map[T]) auditLocked() Audit {
	a := &audit[T]{Decoder: &m.Decoder, held: make([]*Entry[T], 0, m.index.len)}
	for h := range m.index.all {
		a.held = append(a.held, EntryOf[T](h))
	}
	return a
}

func (m *Mirror[T]) auditLocked() Audit {
	if v := m.view(); v != nil {
		return &audit[T]{Decoder: &m.Decoder, view: v}
	}
	return nil
}

func (a *audit[T]) Start(differs func(key, problem string)) []store.Range {
	a.differs = differs
	if a.view != nil {
		a.held = slices.Collect(a.view.From(""))
		return []store.Range{{Key: a.Prefix(), Prefix: true}}
	}
	slices.SortFunc(a.held, func(x, y *Entry[T]) int { return cmp.Compare(x.Key, y.Key) })
	ranges := make([]store.Range, len(a.held))
	for i, e := range a.held {
		ranges[i].Key = a.Prefix() + e.Key
	}
	return ranges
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
	switch {
	case e.Modified != kv.Modified:
		a.differs(e.Key, fmt.Sprintf("the cache has %s, and the store has %s", version(e.Modified), version(kv.Modified)))
	case e.Absent():
	case !e.Is(kv):
		a.differs(e.Key, fmt.Sprintf("both have %s, but not with the same content", version(kv.Modified)))
	case e.Err == nil:
		fresh, err := a.Decode(e.Key, kv.Value)
		if err != nil || fingerprint.Of(&fresh).Sum != fingerprint.Of(&e.Value).Sum {
			a.differs(e.Key, "the value is not what its bytes decode to: a reader has changed it, or the codec is erratic")
		}
	}
}

func version(modified store.Revision) string {
	if modified == 0 {
		return "no such key"
	}
	return fmt.Sprint("the version of revision ", modified)
}
