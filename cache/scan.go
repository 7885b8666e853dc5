package cache

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/state"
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
		err := cmp.Or(col.source.usable(), col.checkScan(prefix))
		if err == nil {
			_, err = col.scanStore(ctx, prefix, func(e *state.Entry[T]) bool { return yield(answer(e)) })
		}
		if err != nil {
			yield(nil, fmt.Errorf("cache: scan %q: %w", prefix, err))
		}
	}
}

// scanStore passes to yield the entries that the store has under prefix, and returns the
// revision that it read. That is zero if no key of the collection can be under prefix.
func (col *collection[T]) scanStore(ctx context.Context, prefix string, yield func(*state.Entry[T]) bool) (rev store.Revision, _ error) {
	scanned := store.Range{Key: col.decoder.Prefix() + prefix, Prefix: true}
	if only := col.decoder.Range(); !only.Prefix {
		if !scanned.Contains(only.Key) {
			return 0, nil
		}
		scanned = only
	}
	for page, err := range col.c.follower.Read(ctx, store.ReadRequest{Ranges: []store.Range{scanned}}) {
		if err == nil { // whoever sees these entries must not see older ones next
			err = col.c.follower.Wait(ctx, page.At, driver.ForProgress)
		}
		if err != nil {
			return 0, err
		}
		rev = page.At.Revision
		for i := range page.KVs {
			if e := col.decoder.Entry(page.At.Epoch, &page.KVs[i]); e != nil && !yield(e) {
				return rev, nil
			}
		}
	}
	return rev, nil
}
