package cache

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

// Scan streams from the store the collection's keys under prefix, which is empty
// or ends in a slash. They come in key order, all as of one revision that is as
// fresh as the call. It holds a page at a time, and leaves the cache's contents
// alone.
//
// For a key whose value is broken it yields a nil entry and a [*DecodeError],
// and goes on. Any other error is the end: it is [ErrCompacted] if the store
// discards the revision before the scan is over.
func (col *collection[T]) Scan(ctx context.Context, prefix string) iter.Seq2[*Entry[T], error] {
	return func(yield func(*Entry[T], error) bool) {
		fail := func(err error) { yield(nil, fmt.Errorf("cache: scan %q: %w", prefix, err)) }
		if err := cmp.Or(col.source.usable(), checkPrefix(prefix)); err != nil {
			fail(err)
			return
		}
		for page, err := range col.c.readPrefix(ctx, col.decoder.Prefix()+prefix, 0) {
			if err == nil { // whoever sees these entries must not see older ones next
				err = col.c.await(ctx, page.at, waitProgress)
			}
			if err != nil {
				fail(err)
				return
			}
			for _, kv := range page.kvs {
				if _, ok := col.decoder.Relative(kv.Key); ok && !yield(answer(col.decoder.Entry(page.at.Epoch, kv))) {
					return
				}
			}
		}
	}
}

type page struct {
	at  core.Mark
	kvs []store.KeyValue
}

// readPrefix reads a prefix of the store at rev, or linearizably if rev is zero.
func (c *Cache) readPrefix(ctx context.Context, prefix string, rev store.Revision) iter.Seq2[page, error] {
	return func(yield func(page, error) bool) {
		ctx, cancel := c.bind(ctx)
		defer cancel()
		at := c.state.Begin()
		first := rev == 0
		for p, err := range c.st.Read(ctx, store.ReadRequest{Ranges: []store.Range{{Key: prefix, Prefix: true}}, Revision: rev}) {
			if c.life.Err() != nil {
				err = ErrClosed
			}
			if err != nil {
				yield(page{}, err)
				return
			}
			if first {
				at.Epoch, first = c.observe(at, p.Revision), false
			}
			at.Revision = p.Revision
			if !yield(page{at, p.KVs}, nil) {
				return
			}
		}
	}
}
