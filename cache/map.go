package cache

import (
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/internal/load"
	"github.com/metacache/metacache/internal/persist"
	"github.com/metacache/metacache/internal/state"
)

//lint:file-ignore U1000 The checker misses calls through source, a generic interface.

// A Map is a collection that loads keys on demand, keeps them current, and
// evicts them under the cache's budget. It remembers absences too.
type Map[T any] struct {
	core  *state.Map[T]
	state *state.State
	collection[T]
	kept *persist.KeptMap // nil unless checkpoints remember its keys
}

// NewMap returns a map of the keys under prefix, which is relative to the
// cache's and is empty or ends in a slash. Collections may overlap. NewMap does
// no I/O.
func NewMap[T any](c *Cache, prefix string, codec Codec[T], opts ...CollectionOption) (*Map[T], error) {
	schema, cfg, err := newSchema(c, prefix, codec, opts)
	if err == nil && cfg.limit != 0 {
		err = errors.New("WithMirrorLimit is for mirrors; maps share the budget of WithMaxBytes")
	}
	if err != nil {
		return nil, fmt.Errorf("cache: new map %q: %w", prefix, err)
	}
	m := &Map[T]{state: c.state}
	if m.core, err = state.NewMap(c.state, schema); err != nil {
		return nil, fmt.Errorf("cache: new map %q: %w", prefix, err)
	}
	m.collection = collection[T]{c: c, decoder: &m.core.Decoder, source: m, events: m.core, bare: cfg.barePrefix}
	m.enableWrites(schema, cfg)
	m.kept = keepWarm(c, m.core)
	return m, nil
}

// Get returns key's entry, from memory if it can. A hit takes no lock and
// allocates nothing. Concurrent misses of a key share one read of the store.
//
// It fails with [ErrNotFound] if the key is absent, with a [*DecodeError] if
// its value is broken, and at once with [ErrStale] if the cache is stale.
func (m *Map[T]) Get(ctx context.Context, key string) (*Entry[T], error) {
	if h := m.core.Hit(m.state, key); h != nil {
		it := state.ItemOf[T](h)
		it.Use()
		return answer(&it.Entry)
	}
	return m.miss(ctx, key)
}

// miss is Get, without the fast path.
func (m *Map[T]) miss(ctx context.Context, key string) (*Entry[T], error) {
	if err := m.check(key); err != nil {
		return nil, keyError("get", key, err)
	}
	if err := m.c.follower.AwaitServing(ctx); err != nil {
		return nil, keyError("get", key, err)
	}
	e, err := m.current(ctx, key)
	if err != nil {
		return nil, keyError("get", key, err)
	}
	return answer(e)
}

// Peek is Get without I/O: it fails with [ErrNotCached] if the map does not
// know the key. It keeps answering while the cache is stale.
func (m *Map[T]) Peek(key string) (*Entry[T], error) {
	if e := m.core.Peek(key); e != nil {
		return answer(e)
	}
	if err := m.check(key); err != nil {
		return nil, keyError("peek", key, err)
	}
	m.core.CountMiss()
	return nil, ErrNotCached
}

// Invalidate frees the memory that key takes. It is never needed for
// freshness: the cache follows every change by itself.
func (m *Map[T]) Invalidate(key string) { m.core.Invalidate(key) }

// Close frees the map. Later calls on it fail with [ErrClosed].
func (m *Map[T]) Close() error {
	m.kept.Close()
	m.core.Close()
	return nil
}

func (m *Map[T]) usable() error { return m.core.Err() }

func (m *Map[T]) current(ctx context.Context, key string) (*state.Entry[T], error) {
	if e := m.core.Peek(key); e != nil {
		return e, nil
	}
	m.core.CountMiss()
	entries, err := load.Entries(ctx, m.c.loader, m.core, key)
	if err != nil {
		return nil, err
	}
	return entries[0], nil
}

func (m *Map[T]) currentMany(ctx context.Context, keys []string) ([]*state.Entry[T], error) {
	for _, key := range keys {
		if m.core.Peek(key) == nil {
			m.core.CountMiss()
		}
	}
	return load.Entries(ctx, m.c.loader, m.core, keys...)
}

func (m *Map[T]) expect(key string) func() { return m.core.Acquire(key).Release }

func (m *Map[T]) newest(key string) *state.Entry[T] { return m.core.Newest(key) }
