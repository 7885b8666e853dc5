package core

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/metacache/metacache/internal/table"
	"github.com/metacache/metacache/store"
)

// An Entry is one version of a key, or its absence. Only prev ever changes.
type Entry[T any] struct {
	Header   // first; see EntryOf
	Value  T // next, since a hit reads it too

	// prev is the published entry that this one replaces, for as long as this
	// one is not published itself.
	prev atomic.Pointer[Entry[T]]

	Created  store.Revision
	Modified store.Revision
	Lease    store.LeaseID
	seal     seal
	stored
}

// A Header is the part of an entry that does not depend on its type.
type Header struct {
	table.Node // its Key is relative to Origin.Prefix
	Stamp      Stamp
	*Origin
}

// EntryOf returns the entry that begins with h, or nil if h is.
func EntryOf[T any](h *Header) *Entry[T] { return (*Entry[T])(unsafe.Pointer(h)) }

// clone returns an unpublished copy of e.
func (e *Entry[T]) clone() *Entry[T] {
	return &Entry[T]{Header: Header{Node: table.Node{Key: e.Key}, Origin: e.Origin}, Value: e.Value, Created: e.Created, Modified: e.Modified, Lease: e.Lease, seal: e.seal, stored: e.stored}
}

// An Origin is what many entries have in common.
type Origin struct {
	// Err is nil for a value, store.ErrNotFound for an absence, and otherwise
	// says why the bytes do not decode.
	Err    error
	absent bool
	// Undecodable says that Err is not just an index function's.
	Undecodable bool
	State       *State
	Epoch       Epoch
	Prefix      string
}

// Absent reports whether e says that its key does not exist.
func (e *Entry[T]) Absent() bool { return e.absent }

// Published returns e if it is published, and otherwise the entry that it
// replaces, which may be nil. The head that it judged by comes with it.
func (e *Entry[T]) Published(s *State) (*Entry[T], *Head) {
	// prev is cleared after e is published, so it must be loaded first: a nil
	// loaded after the head could be from either side of that.
	prev := e.prev.Load()
	s.step()
	h := s.Head()
	if e.Stamp <= h.Stamp {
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
