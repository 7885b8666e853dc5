package cache

import (
	"cmp"
	"errors"
	"fmt"
	"iter"

	"github.com/metacache/metacache/internal/core"
)

// An Index finds a mirror's entries by something other than their keys. It
// changes atomically with the mirror, and lasts as long.
type Index[T any] struct {
	m    *Mirror[T]
	core *core.Index[T]
	err  error
}

// NewIndex indexes every entry of m, now and later, under the terms that fn
// returns for it. fn runs once for each version, and again in [Cache.Audit]. It
// must not call the cache.
//
// If fn panics, that key's value counts as broken until it is next written: its
// reads, the mirror's scans and subscribers get a [*DecodeError]; only Scan, which
// reads the store, does not. A key with a broken value is in no index.
//
// If m or fn is nil, or m cannot be read, every lookup fails and says so.
func NewIndex[T any](m *Mirror[T], fn func(*Entry[T]) []string) *Index[T] {
	x := &Index[T]{m: m}
	switch {
	case m == nil:
		x.err = errors.New("the mirror is nil")
	case fn == nil:
		x.err = errNilFunc
	default:
		x.core, x.err = m.core.AddIndex(func(e *core.Entry[T]) []string { return fn(wrap(e)) })
	}
	return x
}

// Find is [IndexView.Find] at the revision that is current when the iteration
// begins. It fails with [ErrStale] if the cache is stale.
func (x *Index[T]) Find(term string) iter.Seq2[*Entry[T], error] {
	return func(yield func(*Entry[T], error) bool) { x.over((*Mirror[T]).now).Find(term)(yield) }
}

// At returns the index as s shows it.
func (x *Index[T]) At(s Snapshot) IndexView[T] {
	return x.over(func(m *Mirror[T]) View[T] { return m.At(s) })
}

func (x *Index[T]) over(view func(*Mirror[T]) View[T]) IndexView[T] {
	if x.core == nil {
		return IndexView[T]{view: View[T]{err: fmt.Errorf("cache: index: %w", cmp.Or(x.err, errNilFunc))}}
	}
	return IndexView[T]{x.core, view(x.m)}
}

// An IndexView is one index in a [Snapshot].
type IndexView[T any] struct {
	core *core.Index[T]
	view View[T]
}

// Find yields the entries that have term, in key order, or one error.
func (x IndexView[T]) Find(term string) iter.Seq2[*Entry[T], error] {
	return func(yield func(*Entry[T], error) bool) {
		if err := x.view.check(); err != nil {
			yield(nil, err)
			return
		}
		if !x.core.In(x.view.core) {
			yield(nil, fmt.Errorf("cache: index: %w", errNotInSnapshot))
			return
		}
		for e := range x.core.Find(x.view.core, term) {
			if !yield(wrap(e), nil) {
				return
			}
		}
	}
}
