package state

import (
	"fmt"
	"sync/atomic"

	"github.com/metacache/metacache/internal/cast"
	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

// An Entry is one version of a key, or its absence. Once it is published, only
// prev ever changes. Other packages read its fields and never write them.
type Entry[T any] struct {
	Header   // first; see EntryOf
	Value  T // next, since a hit reads it too

	// prev is the published entry that this one replaces, for as long as this
	// one is not published itself.
	prev atomic.Pointer[Entry[T]]

	Created  store.Revision
	Modified store.Revision
	Lease    store.LeaseID
	print    valuePrint
	stored
}

// A Header is the part of an entry that does not depend on its type.
type Header struct {
	table.Node // its Key is relative to Origin.Prefix
	stamp      stamp
	*Origin
}

// EntryOf returns the entry that begins with h, or nil if h is.
func EntryOf[T any](h *Header) *Entry[T] { return cast.FromFirst[Entry[T]](h) }

// newEntry returns an entry with only its key set, as for a search.
func newEntry[T any](key string) *Entry[T] {
	e := new(Entry[T])
	e.Key = key
	return e
}

// clone returns an unpublished copy of e.
func (e *Entry[T]) clone() *Entry[T] {
	return &Entry[T]{
		Header: Header{Node: e.Node, Origin: e.Origin}, Value: e.Value,
		Created: e.Created, Modified: e.Modified, Lease: e.Lease, print: e.print, stored: e.stored,
	}
}

// weight is what an entry counts against its mirror's limit.
func (e *Entry[T]) weight() int64 { return int64(len(e.Key) + e.Size()) }

// An Origin is what many entries have in common.
type Origin struct {
	// Err is nil for a value, store.ErrNotFound for an absence, and otherwise
	// says why the value cannot be used.
	Err    error
	absent bool
	// Undecodable says that Err is not just an index function's.
	Undecodable bool
	// errorBytes is about what a broken entry's own origin and error take.
	errorBytes int32
	State      *State
	Epoch      Epoch
	Prefix     string
}

// Absent reports whether e says that its key does not exist.
func (e *Entry[T]) Absent() bool { return e.absent }

func (e *Entry[T]) broken() bool { return e != nil && e.Err != nil && !e.absent }

// Published returns e if it is published, and otherwise the entry that it
// replaces, which may be nil. The head that it judged by comes with it.
func (e *Entry[T]) Published(s *State) (*Entry[T], *Head) {
	// prev is cleared after e is published, so it must be loaded first: a nil
	// loaded after the head could be from either side of that.
	prev := e.prev.Load()
	s.interleave()
	h := s.Head()
	if e.stamp <= h.stamp {
		return e, h
	}
	return prev, h
}

// protect calls user code, and turns its panic into an error.
func protect[T any](what string, fn func() (T, error)) (v T, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%s panicked: %v", what, r)
		}
	}()
	return fn()
}

// maxPinned is the largest value that is allocated together with its key. Whoever
// keeps such a key keeps its value alive too.
const maxPinned = 512

// newWithKey returns a new E, and key or a copy of it. A short key of a small value is
// copied in front of the E, so that comparing it costs no cache miss of its own.
func newWithKey[E any](key string, valueSize int) (*E, string) {
	if cast.Size[E]() > 2*maxPinned || valueSize > maxPinned {
		return new(E), key
	}
	switch n := len(key); {
	case n <= 16:
		both := new(keyed[[16]byte, E])
		return &both.entry, copyKey(both.key[:], key)
	case n <= 32:
		both := new(keyed[[32]byte, E])
		return &both.entry, copyKey(both.key[:], key)
	case n <= 48:
		both := new(keyed[[48]byte, E])
		return &both.entry, copyKey(both.key[:], key)
	case n <= 64:
		both := new(keyed[[64]byte, E])
		return &both.entry, copyKey(both.key[:], key)
	}
	return new(E), key
}

type keyed[K, E any] struct {
	key   K
	entry E
}

// copyKey copies key to the end of room, which must never change again.
func copyKey(room []byte, key string) string {
	room = room[len(room)-len(key):]
	copy(room, key)
	return cast.String(room)
}
