package state

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/metacache/metacache/store"
)

// stored is what an entry knows of its bytes in the store. An edit needs them, to
// carry over what the value's type has no room for. But most values encode to the
// very bytes that they came from, and then a mirror keeps only a checksum.
type stored struct {
	raw *[]byte // nil if they are not kept

	// Of bytes that are not kept.
	size int
	sum  uint64
}

var checksumSeed = maphash.MakeSeed()

func checksum(data []byte) uint64 { return maphash.Bytes(checksumSeed, data) }

func (s *stored) keep(raw []byte) { s.raw = &raw }

// Raw returns the bytes of an entry that keeps them; see [Decoder.Whole].
func (s *stored) Raw() []byte {
	if s.raw == nil {
		return nil
	}
	return *s.raw
}

// Size returns the length of the entry's bytes, whether or not it keeps them.
func (s *stored) Size() int { return len(s.Raw()) + s.size }

// remember records the bytes that e's value was decoded from.
func (d *Decoder[T]) remember(e *Entry[T], raw []byte) {
	if d.reproduces(e, func(guess []byte) bool { return bytes.Equal(guess, raw) }) {
		e.size, e.sum = len(raw), checksum(raw)
	} else {
		e.keep(raw)
	}
}

// reproduces reports whether there is a guess at e's bytes, and it is right.
func (d *Decoder[T]) reproduces(e *Entry[T], right func(guess []byte) bool) bool {
	if d.schema.Reproduce == nil || e.Err != nil {
		return false
	}
	ok, err := protect("codec", func() (ok bool, err error) {
		err = d.schema.Reproduce(&e.Value, func(guess []byte) { ok = right(guess) })
		return ok, err
	})
	return ok && err == nil
}

// Whole returns e, or a copy of it, that has its bytes. It returns nil if the
// value no longer gives them: a reader has changed it.
func (d *Decoder[T]) Whole(e *Entry[T]) *Entry[T] {
	if e.raw != nil || e.Absent() {
		return e
	}
	whole := e.clone()
	if !d.lendBytes(e, func(raw []byte) { whole.stored = stored{raw: new(bytes.Clone(raw))} }) {
		return nil
	}
	return whole
}

// lendBytes calls use with e's bytes, and reports false if the value no longer gives them.
func (d *Decoder[T]) lendBytes(e *Entry[T], use func([]byte)) bool {
	if e.raw != nil {
		use(*e.raw)
		return true
	}
	return d.reproduces(e, func(guess []byte) bool {
		right := len(guess) == e.Size() && checksum(guess) == e.sum
		if right {
			use(guess)
		}
		return right
	})
}

// Is reports whether e is the version kv of its key.
func (e *Entry[T]) Is(kv store.KeyValue) bool {
	if e.Created != kv.Created || e.Modified != kv.Modified || e.Lease != kv.Lease || e.Size() != len(kv.Value) {
		return false
	}
	if e.raw == nil {
		return e.sum == checksum(kv.Value)
	}
	return bytes.Equal(*e.raw, kv.Value)
}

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
