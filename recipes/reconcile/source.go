package reconcile

import (
	"context"
	"errors"
	"iter"

	"github.com/metacache/metacache/cache"
)

// A source is a mirror without its value type.
type source interface {
	// view returns the mirror as it is now.
	view() view
	// wholeKey returns key with all its prefixes, or "" if the mirror excludes it.
	wholeKey(key string) string
	// changes yields, for each transaction, the keys whose resources it may
	// affect. It yields no keys first, when it has begun to follow the mirror.
	changes(ctx context.Context) iter.Seq2[[]string, error]
}

// A view is a mirror at one revision.
type view interface {
	keys() ([]string, error)
	verdict(key string) (verdict, error)
}

// A verdict is what a mirror says of a key. The zero verdict says nothing: the
// value is broken, which hides its incarnation, or a key filter excludes the key.
type verdict struct {
	known   bool
	created cache.Revision // zero if the key is absent
}

func (v verdict) wants(id ID) bool    { return v.known && v.created == id.Created }
func (v verdict) condemns(id ID) bool { return v.known && v.created != id.Created }

type mirrorSource[T any] struct {
	cache  *cache.Cache
	mirror *cache.Mirror[T]
}

func (s mirrorSource[T]) view() view { return mirrorView[T]{s.mirror.At(s.cache.Snapshot())} }

func (s mirrorSource[T]) wholeKey(key string) string { return s.mirror.IfPresent(key).Key() }

func (s mirrorSource[T]) changes(ctx context.Context) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		begun := false
		for change, err := range s.cache.Watch(ctx, s.mirror) {
			var keys []string
			if err == nil && begun {
				for ev := range s.mirror.Events(change) {
					if ev.Old == nil || ev.New == nil || ev.Old.Created() != ev.New.Created() {
						keys = append(keys, ev.Key)
					}
				}
				if len(keys) == 0 {
					continue
				}
			}
			begun = true
			if !yield(keys, err) {
				return
			}
		}
	}
}

type mirrorView[T any] struct{ at cache.View[T] }

func (v mirrorView[T]) keys() ([]string, error) {
	var keys []string
	for e, err := range v.at.All() {
		if err == nil {
			keys = append(keys, e.Key())
		} else if !isBroken(err) {
			return nil, err
		}
	}
	return keys, nil
}

func (v mirrorView[T]) verdict(key string) (verdict, error) {
	e, err := v.at.Get(key)
	switch {
	case err == nil:
		return verdict{known: true, created: e.Created()}, nil
	case isBroken(err), errors.Is(err, cache.ErrOutsideCollection):
		return verdict{}, nil
	case errors.Is(err, cache.ErrNotFound):
		return verdict{known: true}, nil
	}
	return verdict{}, err
}

func isBroken(err error) bool {
	var broken *cache.DecodeError
	return errors.As(err, &broken)
}
