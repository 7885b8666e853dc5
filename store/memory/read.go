package memory

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/metacache/metacache/store"
)

// A page ends when it reaches either bound.
const (
	pageKeys  = 1000
	pageBytes = 1 << 20
)

// Read implements [store.Store]. It holds nothing between pages, so a
// compaction can overtake it. So can a [Store.Restore] that loses the revision
// being read, which fails it with [store.ErrRestored].
func (s *Store) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	req.Ranges = slices.Clone(req.Ranges)
	return func(yield func(store.Page, error) bool) {
		r := reader{store: s, rest: req}
		invalid := req.Validate()
		for {
			if err := s.admit(ctx, invalid); err != nil {
				yield(store.Page{}, err)
				return
			}
			page, err := r.next()
			for i := range page.KVs {
				page.KVs[i].Value = bytes.Clone(page.KVs[i].Value)
			}
			if !yield(page, err) || err != nil || len(r.rest.Ranges) == 0 {
				return
			}
		}
	}
}

// A reader is the position of one Read.
type reader struct {
	store  *Store
	rest   store.ReadRequest // the ranges not yet finished
	from   string            // where the first of them resumes
	origin *branch           // which branch made the revision; nil before the first page
}

// next returns the next page, whose values still belong to the store.
func (r *reader) next() (store.Page, error) {
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	h := r.store.history
	if err := r.pin(h); err != nil {
		return store.Page{}, fmt.Errorf("memory: read at revision %d: %w", r.rest.Revision, err)
	}
	page := store.Page{Revision: r.rest.Revision}
	size, full := 0, false
	for len(r.rest.Ranges) > 0 {
		rg := r.rest.Ranges[0]
		if rg.Prefix {
			r.from = max(r.from, r.rest.From)
		}
		h.scan(rg, r.from, page.Revision, func(v *version) bool {
			if rg.Prefix && r.rest.To != "" && v.Key >= r.rest.To {
				return false
			}
			full = len(page.KVs) >= pageKeys || size >= pageBytes
			if full {
				r.from = v.Key
				return false
			}
			kv := v.KeyValue
			if r.rest.KeysOnly {
				kv.Value = nil
			}
			page.KVs = append(page.KVs, kv)
			size += len(kv.Key) + len(kv.Value)
			return true
		})
		if full {
			break
		}
		r.rest.Ranges, r.from = r.rest.Ranges[1:], ""
	}
	return page, nil
}

// pin fixes the revision to read, and checks that h holds it.
func (r *reader) pin(h *history) error {
	if r.rest.Revision == 0 {
		r.rest.Revision = h.revision()
	}
	rev := r.rest.Revision
	switch {
	case r.origin != nil && r.origin != h.branch.origin(rev):
		return store.ErrRestored
	case rev > h.revision():
		return store.ErrFutureRevision
	case rev < h.compacted:
		return store.ErrCompacted
	}
	r.origin = h.branch.origin(rev)
	return nil
}
