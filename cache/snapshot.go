package cache

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Snapshot is all of a cache's mirrors at one revision. It never changes and
// needs no closing, but keeps in memory the entries that have changed since.
type Snapshot struct{ core state.Snapshot }

// Snapshot returns the current state of the cache's mirrors, in constant time.
// It works while the cache is stale. Read it with [Mirror.At] and [Index.At].
func (c *Cache) Snapshot() Snapshot { return Snapshot{c.state.Snapshot(c.state.Head())} }

// Revision returns the revision that s shows.
func (s Snapshot) Revision() store.Revision { return s.core.Revision }

var errNotInSnapshot = errors.New("it is not in the snapshot, which is older than it or from elsewhere")

// A View is one mirror in a [Snapshot].
//
// Its scans yield entries in bytewise key order. For a key whose value is broken
// they yield a nil entry and a [*DecodeError], and go on. Any other error is all
// that they yield.
type View[T any] struct {
	m    *Mirror[T]
	core *state.View[T]
	err  error
}

// At returns the mirror as s shows it. If s lacks the mirror, every read fails.
func (m *Mirror[T]) At(s Snapshot) View[T] {
	v := View[T]{m: m, core: m.core.At(s.core)}
	if v.core == nil {
		v.err = fmt.Errorf("cache: mirror %q: %w", m.core.Prefix(), cmp.Or(m.core.Err(), errNotInSnapshot))
	}
	return v
}

func (v View[T]) check() error {
	if v.core == nil && v.err == nil {
		return errors.New("cache: the zero View has no mirror")
	}
	return v.err
}

// Get returns key's entry. It fails with [ErrNotFound] if the key is absent.
func (v View[T]) Get(key string) (*Entry[T], error) {
	if err := v.check(); err != nil {
		return nil, err
	}
	if e := v.core.Get(key); e != nil {
		return answer(e)
	}
	if err := v.m.checkKey(key); err != nil {
		return nil, keyError("get", key, err)
	}
	return nil, ErrNotFound
}

// Len returns the number of keys, those with broken values too.
func (v View[T]) Len() (int, error) {
	if err := v.check(); err != nil {
		return 0, err
	}
	return v.core.Len(), nil
}

// All scans every key.
func (v View[T]) All() iter.Seq2[*Entry[T], error] { return v.Prefix("") }

// Prefix scans the keys under prefix, which is empty or ends in a slash.
func (v View[T]) Prefix(prefix string) iter.Seq2[*Entry[T], error] {
	if err := checkPrefix(prefix); err != nil && (v.m == nil || !v.m.bare) {
		v.err = fmt.Errorf("cache: scan: %w", err)
	}
	return v.scan(prefix, func(key string) bool { return strings.HasPrefix(key, prefix) })
}

// Range scans the keys from from up to, but not including, to. An empty to means
// the end.
func (v View[T]) Range(from, to string) iter.Seq2[*Entry[T], error] {
	return v.scan(from, func(key string) bool { return to == "" || key < to })
}

func (v View[T]) scan(from string, within func(key string) bool) iter.Seq2[*Entry[T], error] {
	return func(yield func(*Entry[T], error) bool) {
		if err := v.check(); err != nil {
			yield(nil, err)
			return
		}
		for e := range v.core.From(from) {
			if !within(e.Key) || !yield(answer(e)) {
				return
			}
		}
	}
}

// Children returns the sorted names one level below key: "p" and "s" for "t1",
// if the keys are "t1/p/0", "t1/p/1" and "t1/s". So a child need not be a key
// itself, and nor need key, which may be given with its final slash, or empty
// for the top level. The cost depends on the children, not on their descendants.
// To walk a tree whose keys may have empty segments, descend by adding name+"/".
func (v View[T]) Children(key string) ([]string, error) {
	if err := v.check(); err != nil {
		return nil, err
	}
	if checkPrefix(key) != nil {
		key += "/"
	}
	var names []string
	for from, more := key, true; more; {
		more = false
		for e := range v.core.From(from) {
			rest, ok := strings.CutPrefix(e.Key, key)
			if !ok {
				break
			}
			name, _, deeper := strings.Cut(rest, "/")
			if rest != "" {
				names = append(names, name)
			}
			if deeper {
				from, more = key+name+string('/'+1), true // past all of this child's descendants
				break
			}
		}
	}
	// "a-b" lies between "a" and "a/c", so a name may come twice, or late.
	slices.Sort(names)
	return slices.Compact(names), nil
}
