package contract

import (
	"context"
	"iter"

	"github.com/metacache/metacache/store"
)

func (s checked) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return func(yield func(store.Page, error) bool) {
		r, answered := read{ranges: req.Ranges, rev: req.Revision}, false
		for page, err := range s.Store.Read(ctx, req) {
			if err == nil {
				err = r.check(page)
			}
			if err != nil {
				yield(store.Page{}, err)
				return
			}
			answered = true
			if !yield(page, nil) {
				return
			}
		}
		if !answered {
			yield(store.Page{}, Breach("a read ended with neither a page nor an error"))
		}
	}
}

// A read tracks how far the answer to a request has got.
type read struct {
	ranges []store.Range  // from the one that the last key was in
	last   string         // that key; empty before the first
	rev    store.Revision // zero until the request or the first page fixes it
}

func (r *read) check(page store.Page) error {
	if r.rev == 0 {
		r.rev = page.Revision
	}
	switch {
	case page.Revision <= 0:
		return Breach("a read has a page of revision %d", page.Revision)
	case page.Revision != r.rev: // safeguard: pages-share-a-revision
		return Breach("a read of revision %d has a page of revision %d", r.rev, page.Revision)
	}
	for i := range page.KVs {
		kv := &page.KVs[i]
		for len(r.ranges) > 0 && (kv.Key <= r.last || !r.ranges[0].Contains(kv.Key)) {
			r.ranges, r.last = r.ranges[1:], ""
		}
		if len(r.ranges) == 0 {
			return Breach("a read returned %q twice, out of order or unasked", kv.Key)
		}
		r.last = kv.Key
		if err := checkVersion(kv, r.rev); err != nil {
			return err
		}
	}
	return nil
}
