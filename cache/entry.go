package cache

import (
	"github.com/metacache/metacache/internal/cast"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// An Entry is one immutable version of a key. A hit returns the pointer that
// the cache holds.
type Entry[T any] struct{ core state.Entry[T] }

// Key returns the key, relative to its collection.
func (e *Entry[T]) Key() string { return e.core.Key }

// Value returns a shallow copy of the value. What it points to is shared with
// every other reader, and must not be changed. Under the race detector, such a
// change makes the cache panic with the key.
func (e *Entry[T]) Value() T {
	e.core.CheckRead()
	return e.core.Value
}

// Created returns the key's incarnation: the revision that created it. It
// differs after the key is deleted and created again.
func (e *Entry[T]) Created() store.Revision { return e.core.Created }

// Modified returns the key's version: the revision that wrote this value.
func (e *Entry[T]) Modified() store.Revision { return e.core.Modified }

// Session returns the session that the key is bound to, or zero. An owner that
// finds its key taken can compare it with the id of the session that it had.
func (e *Entry[T]) Session() SessionID { return e.core.Lease }

// wrap converts without copying, which is sound since core is Entry's only field.
func wrap[T any](e *state.Entry[T]) *Entry[T] { return cast.FromFirst[Entry[T]](e) }

// answer is what a read returns for e: a value, an absence or a broken value.
func answer[T any](e *state.Entry[T]) (*Entry[T], error) {
	if e.Err != nil {
		return nil, e.Err
	}
	return wrap(e), nil
}
