package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/metacache/metacache/internal/state"
)

// An Index finds a mirror's entries by something other than their keys. It
// changes atomically with the mirror, and lasts as long.
type Index[T any] struct {
	m    *Mirror[T]
	core *state.Index[T]
	err  error
}

// NewIndex indexes every entry of m, now and later, under the terms that fn
// returns for it. fn runs once for each version, and again in [Cache.Audit]. It
// must not call the cache.
//
// If fn panics, that key's value counts as broken until it is next written: its
// reads, the mirror's scans and subscribers get a [*DecodeError]; only Scan, which
// reads the store, does not. A key with a broken value is in no index; [Index.Broken]
// counts those.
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
		x.core, x.err = m.core.AddIndex(func(e *state.Entry[T]) []string { return fn(wrap(e)) })
	}
	return x
}

// Find is [IndexView.Find] at the revision that is current when the iteration
// begins. It fails with [ErrStale] if the cache is stale.
func (x *Index[T]) Find(term string) iter.Seq2[*Entry[T], error] {
	return func(yield func(*Entry[T], error) bool) { x.over((*Mirror[T]).now).Find(term)(yield) }
}

// Count is [IndexView.Count] at the current revision.
func (x *Index[T]) Count(term string) (int, error) { return x.over((*Mirror[T]).now).Count(term) }

// Terms is [IndexView.Terms] at the revision that is current when the iteration begins.
func (x *Index[T]) Terms() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) { x.over((*Mirror[T]).now).Terms()(yield) }
}

// Broken is [IndexView.Broken] at the current revision.
func (x *Index[T]) Broken() (int, error) { return x.over((*Mirror[T]).now).Broken() }

// Watch is [Mirror.Watch] for the keys that have term. To its subscriber a key without
// the term is absent: one that gains it is [Created], and one that loses it, or whose value
// breaks, is [Deleted]. Changes to other keys cost the subscriber nothing.
func (x *Index[T]) Watch(ctx context.Context, term string) iter.Seq2[Event[T], error] {
	if x.core == nil {
		return failed[Event[T]](x.unusable())
	}
	return x.m.watch(ctx, x.core.Topic(strings.Clone(term)))
}

func (x *Index[T]) unusable() error { return fmt.Errorf("cache: index: %w", cmp.Or(x.err, errNilFunc)) }

// At returns the index as s shows it.
func (x *Index[T]) At(s Snapshot) IndexView[T] {
	return x.over(func(m *Mirror[T]) View[T] { return m.At(s) })
}

func (x *Index[T]) over(view func(*Mirror[T]) View[T]) IndexView[T] {
	if x.core == nil {
		return IndexView[T]{view: View[T]{err: x.unusable()}}
	}
	return IndexView[T]{x.core, view(x.m)}
}

// An IndexView is one index in a [Snapshot].
type IndexView[T any] struct {
	core *state.Index[T]
	view View[T]
}

func (x IndexView[T]) check() error {
	if err := x.view.check(); err != nil {
		return err
	}
	if !x.core.In(x.view.core) {
		return fmt.Errorf("cache: index: %w", errNotInSnapshot)
	}
	return nil
}

// Find yields the entries that have term, in key order, or one error.
func (x IndexView[T]) Find(term string) iter.Seq2[*Entry[T], error] {
	return func(yield func(*Entry[T], error) bool) {
		if err := x.check(); err != nil {
			yield(nil, err)
			return
		}
		x.core.Find(x.view.core, term)(func(e *state.Entry[T]) bool { return yield(wrap(e), nil) })
	}
}

// Count returns how many entries have term, without visiting them.
func (x IndexView[T]) Count(term string) (int, error) {
	if err := x.check(); err != nil {
		return 0, err
	}
	return x.core.Count(x.view.core, term), nil
}

// Terms yields each term that some entry has, in bytewise order, or one error.
func (x IndexView[T]) Terms() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := x.check(); err != nil {
			yield("", err)
			return
		}
		x.core.Terms(x.view.core)(func(term string) bool { return yield(term, nil) })
	}
}

// Broken returns how many of the mirror's keys are missing from the index because their
// values are broken. Unless that is zero, any term may lack some entries; the mirror's All
// names the keys.
func (x IndexView[T]) Broken() (int, error) {
	if err := x.check(); err != nil {
		return 0, err
	}
	return x.view.core.Broken(), nil
}
