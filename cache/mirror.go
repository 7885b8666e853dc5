package cache

import (
	"context"
	"fmt"
	"iter"

	"github.com/metacache/metacache/internal/state"
)

//lint:file-ignore U1000 The checker misses calls through source, a generic interface.

// A Mirror is a collection that holds a whole prefix in memory, in key order.
// It never evicts, and is outside the cache's budget; see [WithMirrorLimit].
//
// Its scans each read one revision, never delay the cache, and fail with
// [ErrStale] as Get does. For several reads at one revision, or to read through
// an outage, use [Mirror.At].
type Mirror[T any] struct {
	core  *state.Mirror[T]
	state *state.State
	collection[T]
}

// NewMirror loads the keys under prefix, which is relative to the cache's and is
// empty or ends in a slash. ctx bounds the loading only. The cache's other
// collections stay current meanwhile.
func NewMirror[T any](ctx context.Context, c *Cache, prefix string, codec Codec[T], opts ...CollectionOption) (*Mirror[T], error) {
	schema, cfg, err := newSchema(c, prefix, codec, opts)
	schema.Reproduce = reproducer(codec)
	var mirror *state.Mirror[T]
	if err == nil {
		mirror, err = openMirror(ctx, c, schema, cfg.limit)
	}
	if err != nil {
		return nil, fmt.Errorf("cache: new mirror %q: %w", prefix, err)
	}
	m := &Mirror[T]{core: mirror, state: c.state}
	m.collection = collection[T]{c: c, decoder: &mirror.Decoder, source: m, events: mirror, bare: cfg.barePrefix}
	m.enableWrites(schema, cfg)
	return m, nil
}

// Get returns key's entry. It does no I/O, takes no lock and allocates nothing.
//
// It fails with [ErrNotFound] if the key is absent, with a [*DecodeError] if
// its value is broken, and with [ErrStale] if the cache is stale.
func (m *Mirror[T]) Get(ctx context.Context, key string) (*Entry[T], error) {
	if h := m.core.Hit(m.state, key); h != nil {
		return answer(state.EntryOf[T](h))
	}
	if err := m.c.follower.AwaitServing(ctx); err != nil {
		return nil, keyError("get", key, err)
	}
	return m.peek("get", key)
}

// Peek is Get that keeps answering while the cache is stale.
func (m *Mirror[T]) Peek(key string) (*Entry[T], error) { return m.peek("peek", key) }

func (m *Mirror[T]) peek(op, key string) (*Entry[T], error) {
	e := m.core.Peek(key)
	err := m.core.Err()
	if err == nil && e == nil {
		err = m.check(key)
	}
	if err != nil {
		return nil, keyError(op, key, err)
	}
	m.core.CountHit()
	if e == nil {
		return nil, ErrNotFound
	}
	return answer(e)
}

// now returns the current view, or one that fails if Get would.
func (m *Mirror[T]) now() View[T] {
	h := m.c.state.Head()
	if err := m.c.follower.WhyNotServing(h); err != nil && !h.Closed {
		return View[T]{err: err}
	}
	return m.At(Snapshot{m.c.state.Snapshot(h)})
}

// Len is [View.Len] at the current revision.
func (m *Mirror[T]) Len() (int, error) { return m.now().Len() }

// All is [View.All] at the revision that is current when the iteration begins.
func (m *Mirror[T]) All() iter.Seq2[*Entry[T], error] { return m.Prefix("") }

// Prefix is [View.Prefix] at the revision that is current when the iteration begins.
func (m *Mirror[T]) Prefix(prefix string) iter.Seq2[*Entry[T], error] {
	return func(yield func(*Entry[T], error) bool) { m.now().Prefix(prefix)(yield) }
}

// Range is [View.Range] at the revision that is current when the iteration begins.
func (m *Mirror[T]) Range(from, to string) iter.Seq2[*Entry[T], error] {
	return func(yield func(*Entry[T], error) bool) { m.now().Range(from, to)(yield) }
}

// Children is [View.Children] at the current revision.
func (m *Mirror[T]) Children(key string) ([]string, error) { return m.now().Children(key) }

// Close frees the mirror and its indexes. Later calls on it fail with
// [ErrClosed]. Snapshots taken earlier still have it.
func (m *Mirror[T]) Close() error {
	if m.c.keeper != nil && m.core.Err() == nil {
		m.c.keeper.Pin()
	}
	m.core.Close()
	return nil
}

// usable lets a mirror that outgrew its limit still be written to, and so shrunk.
func (m *Mirror[T]) usable() error {
	if m.core.Closed() {
		return ErrClosed
	}
	return nil
}

func (m *Mirror[T]) current(_ context.Context, key string) (*state.Entry[T], error) {
	epoch := m.c.state.Head().Epoch
	e := m.core.Peek(key)
	if e == nil {
		e = m.core.Absence(epoch, key)
	}
	m.core.CountHit()
	return e, m.core.Err()
}

func (m *Mirror[T]) currentMany(_ context.Context, keys []string) ([]*state.Entry[T], error) {
	h := m.c.state.Head()
	view := m.At(Snapshot{m.c.state.Snapshot(h)})
	if view.err != nil {
		return nil, view.err
	}
	entries := make([]*state.Entry[T], len(keys))
	for i, key := range keys {
		entries[i] = view.core.Get(key)
		if entries[i] == nil {
			entries[i] = m.core.Absence(h.Epoch, key)
		}
		m.core.CountHit()
	}
	return entries, nil
}

func (*Mirror[T]) expect(string) func() { return func() {} }

func (m *Mirror[T]) newest(key string) *state.Entry[T] { return m.core.Peek(key) }
