package state

import (
	"fmt"
	"slices"

	"github.com/metacache/metacache/store"
)

// A Draft is a value that is ready to be written.
type Draft[T any] struct {
	// Bytes is what the codec made of it.
	Bytes []byte

	decoder *Decoder[T]
	entry   *Entry[T]
}

// Draft encodes v, which was derived from the bytes prev, or from nothing if that is
// nil. It decodes the result too. That keeps out of the store a value that nobody
// could read, and gives the entry a value that shares no memory with the caller's.
func (d *Decoder[T]) Draft(key string, v T, prev []byte) (Draft[T], error) {
	raw, err := protect("codec", func() ([]byte, error) { return d.schema.Encode(key, v, prev) })
	if err != nil {
		return Draft[T]{}, fmt.Errorf("encode: %w", err)
	}
	e := newEntry[T](key)
	e.keep(slices.Clone(raw))
	if e.Value, err = d.Decode(key, e.Raw()); err != nil {
		return Draft[T]{}, fmt.Errorf("the encoded value does not decode: %w", err)
	}
	return Draft[T]{e.Raw(), d, e}, nil
}

// Committed returns the entry that the store made of the draft at a point. It may
// be called once.
func (d Draft[T]) Committed(at Point, created store.Revision, lease store.LeaseID) *Entry[T] {
	e := d.entry
	e.Origin = &d.decoder.originsOf(at.Epoch).present
	e.Created, e.Modified, e.Lease = created, at.Revision, lease
	return e
}
