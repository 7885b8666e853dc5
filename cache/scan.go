package cache

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/metacache/metacache/internal/driver"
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
		if err := cmp.Or(col.source.usable(), col.checkScan(prefix)); err != nil {
			fail(err)
			return
		}
		scanned := store.Range{Key: col.decoder.Prefix() + prefix, Prefix: true}
		if only := col.decoder.Range(); !only.Prefix {
			if !scanned.Contains(only.Key) {
				return
			}
			scanned = only
		}
		req := store.ReadRequest{Ranges: []store.Range{scanned}}
		for page, err := range col.c.follower.Read(ctx, req) {
			if err == nil { // whoever sees these entries must not see older ones next
				err = col.c.follower.Wait(ctx, page.At, driver.ForProgress)
			}
			if err != nil {
				fail(err)
				return
			}
			for i := range page.KVs {
				if e := col.decoder.Entry(page.At.Epoch, &page.KVs[i]); e != nil && !yield(answer(e)) {
					return
				}
			}
		}
	}
}
