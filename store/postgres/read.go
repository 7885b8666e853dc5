package postgres

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/metacache/metacache/store"
)

const (
	// pageBytes is where the server ends a page, of a read or of a watch's backlog. The page
	// includes the key that passes it.
	pageBytes = 1 << 20
	// pagePoints bounds the single keys that one request names.
	pagePoints = 1024
)

// Read implements [store.Store]. A page holds about 1 MiB. Between pages it holds no
// connection and no transaction.
func (s *Store) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return func(yield func(store.Page, error) bool) {
		var f fence
		err := s.admit(ctx, req.Validate())
		if err == nil && req.Revision != 0 {
			f, err = s.newFence(ctx)
		}
		if err != nil {
			yield(store.Page{}, err)
			return
		}
		r := reading{ranges: req.Ranges, at: mark{revision: req.Revision}, keysOnly: req.KeysOnly, from: req.From, to: req.To}
		for len(r.ranges) > 0 {
			var p page
			err := s.call(ctx, func(ctx context.Context, l link) (err error) {
				if err := f.check(); err != nil { // safeguard: pg-past-read-stays-in-its-history
					return err
				}
				p, err = r.request(ctx, l)
				if err == nil {
					s.remember(l.server, p.at) // safeguard: pg-reads-are-remembered
				}
				return err
			})
			if err != nil {
				yield(store.Page{}, err)
				return
			}
			r.advance(p)
			if !yield(store.Page{Revision: p.at.revision, KVs: p.kvs}, nil) {
				return
			}
		}
	}
}

// A reading is what is left of a read. One request covers one prefix, or a run of single keys.
type reading struct {
	ranges   []store.Range
	after    string // the last key that was read of the first range, if that is a prefix
	at       mark
	keysOnly bool
	from, to string // as in store.ReadRequest
}

// points returns the run of single keys that r starts with.
func (r *reading) points() []store.Range {
	run := r.ranges[:min(len(r.ranges), pagePoints)]
	if i := slices.IndexFunc(run, func(r store.Range) bool { return r.Prefix }); i >= 0 {
		return run[:i]
	}
	return run
}

// request reads the next page. With no ranges, it only checks that the store has r.at.
func (r *reading) request(ctx context.Context, l link) (page, error) {
	var points array
	for _, point := range r.points() {
		addBytes(&points, point.Key)
	}
	var low, high string
	if len(r.ranges) > 0 && r.ranges[0].Prefix {
		end := rangeEnd(r.ranges[0])
		low, high = max(r.ranges[0].Key, r.from), min(end, cmp.Or(r.to, end))
	}
	if r.after != "" {
		low = r.after + "\x00"
	}
	return l.read(ctx, "read_page", number(r.at.revision), number(r.at.tag),
		points.bytes(), []byte(low), []byte(high), boolean(r.keysOnly), number(pageBytes))
}

// advance drops what a page has covered.
func (r *reading) advance(p page) {
	r.at, r.after = p.at, ""
	switch points := r.points(); {
	case !p.full:
		r.ranges = r.ranges[max(len(points), 1):]
	case len(points) == 0:
		r.after = p.kvs[len(p.kvs)-1].Key
	default:
		for _, kv := range p.kvs { // they are in the order asked for, less the absent keys
			r.ranges = r.ranges[slices.Index(r.ranges, store.Range{Key: kv.Key})+1:]
		}
	}
}
