package cache

import (
	"context"

	"github.com/metacache/metacache/internal/cast"
	"github.com/metacache/metacache/internal/state"
)

// borrow returns key as a string, without a copy. It may be compared and hashed, but must
// reach neither the user's code nor anything that outlives the call.
func borrow(key []byte) string { return cast.String(key) }

// GetBytes is [Map.Get] for a key that is in a buffer, such as a request's. A hit
// allocates nothing. It never keeps key.
func (m *Map[T]) GetBytes(ctx context.Context, key []byte) (*Entry[T], error) {
	if h := m.core.Hit(m.state, borrow(key)); h != nil {
		it := state.ItemOf[T](h)
		it.Use()
		return answer(&it.Entry)
	}
	return m.miss(ctx, string(key))
}

// GetBytes is [Mirror.Get] for a key that is in a buffer, such as a request's. It never
// keeps key. It allocates nothing, except to show an absent key to a key filter.
func (m *Mirror[T]) GetBytes(ctx context.Context, key []byte) (*Entry[T], error) {
	if h := m.core.Hit(m.state, borrow(key)); h != nil {
		return answer(state.EntryOf[T](h))
	}
	if m.isPlainKey(key) && m.state.Head().Serving() && m.core.Peek(borrow(key)) == nil && m.core.Err() == nil {
		m.core.CountHit()
		return nil, ErrNotFound
	}
	return m.Get(ctx, string(key))
}

// GetBytes is [View.Get] for a key that is in a buffer, as [Mirror.GetBytes] is.
func (v View[T]) GetBytes(key []byte) (*Entry[T], error) {
	if v.check() == nil {
		if e := v.core.Get(borrow(key)); e != nil {
			return answer(e)
		}
		if v.m.isPlainKey(key) {
			return nil, ErrNotFound
		}
	}
	return v.Get(string(key))
}

// isPlainKey reports whether checkKey would accept key, if that is known without asking.
func (col *collection[T]) isPlainKey(key []byte) bool {
	return len(key) > 0 && col.decoder.TakesAll() && len(col.decoder.Prefix())+len(key) <= col.c.st.Limits().MaxBytes
}
