package cache

import (
	"bytes"

	"github.com/metacache/metacache/internal/jsoncodec"
	"github.com/metacache/metacache/internal/unplaced"
)

// A Codec converts between a collection's values and the bytes in the store.
//
// Its methods must be safe for concurrent use. They may run on the cache's own
// goroutine, so they must not block or call the cache.
type Codec[T any] interface {
	// Decode returns the value that data holds. It may keep data, but must not
	// change it. Empty data is a value, not absence.
	Decode(key string, data []byte) (T, error)

	// Encode returns the bytes to store for v. prev holds the bytes that v was
	// derived from, or is nil, so that a codec can carry over what T has no
	// room for. Encode must not change prev, but may return it: the cache takes
	// a result equal to prev to mean that nothing changed.
	Encode(key string, v T, prev []byte) ([]byte, error)
}

// An UnplacedError is a codec's refusal of an edit that leaves open where some unknown
// fields of the stored value belong. Its Cause names one. Its Without holds the new value,
// encoded without those fields and with the other unknown ones, for a caller that must go on.
type UnplacedError = unplaced.Error

// JSON returns a codec that maps values as [encoding/json] does, and is safe to
// use on values that operators and newer programs also write.
//
// It reads what editors save: UTF-8, or UTF-16 with a byte-order mark, with any
// line endings, and with field names in any letter case. Empty input, invalid
// text and anything after the value are errors. A number in an interface is
// decoded as a [encoding/json.Number], so it is never rounded. A string that is
// not valid UTF-8 is refused rather than altered; use []byte for binary data.
//
// An update rewrites only what changed. The rest keeps its bytes, and fields
// that T does not know survive at any depth, unless the caller removed the
// object that holds them: by a nil pointer or a deleted key, but not by zeroing
// a struct that omitzero then leaves out. In a slice they follow their element, which
// is an equal one, or else one that still has a value that no other element has:
//
//   - its name, wherever it has moved. That is a member called id, uid, uuid, key or
//     name, in that order, or else the first member that tells all the elements apart;
//   - any other member, or its first few together, if it has kept its place, and the
//     first of those five members that it has is unchanged.
//
// A position alone shows nothing; nor does a zero, a boolean or a value that several
// elements share. If an element with unknown fields may have become a new one, and
// nothing shows that it has, Encode fails with an error that names such a field. So it
// does if one edit removes such an element and adds another anywhere in the slice.
// Add the field to T, remove the old element in an edit of its own, or use [Replace].
//
// A type's own MarshalJSON and UnmarshalJSON may reorder, rename and fill in
// defaults. Stored elements are then recognized by their content, and edited ones
// by a member that tells them all apart. If that leaves open where an unknown field
// belongs, Encode fails in the same way.
// To learn which fields such a type knows, the codec also calls its UnmarshalJSON
// on altered copies of the stored text.
func JSON[T any]() Codec[T] { return jsoncodec.New[T]() }

// String returns a codec that stores a string's bytes as they are.
func String() Codec[string] { return stringCodec{} }

type stringCodec struct{}

func (stringCodec) Decode(_ string, data []byte) (string, error) { return string(data), nil }

func (stringCodec) Encode(_, v string, _ []byte) ([]byte, error) { return []byte(v), nil }

// Bytes returns a codec that stores bytes as they are. It copies them in both
// directions, so callers may reuse what they write and change what an update
// gives them.
func Bytes() Codec[[]byte] { return bytesCodec{} }

type bytesCodec struct{}

func (bytesCodec) Decode(_ string, data []byte) ([]byte, error) { return bytes.Clone(data), nil }

func (bytesCodec) Encode(_ string, v, _ []byte) ([]byte, error) { return bytes.Clone(v), nil }

// encoder returns the function with which writes encode. They decode what it returns,
// so the JSON codec need not do that too.
func encoder[T any](codec Codec[T]) func(string, T, []byte) ([]byte, error) {
	if known, ok := codec.(jsoncodec.Codec[T]); ok {
		return known.EncodeUnread
	}
	return codec.Encode
}

// reproducer returns a function that gives the bytes that a value of codec most
// likely came from, or nil. It runs on values that readers share, so only this
// package's codecs have one, and only where they call none of the user's code.
func reproducer[T any](codec Codec[T]) func(*T, func([]byte)) error {
	switch known := any(codec).(type) {
	case jsoncodec.Codec[T]:
		if known.Pure() {
			return known.Lend
		}
	case stringCodec, bytesCodec:
		return func(v *T, use func([]byte)) error {
			data, err := codec.Encode("", *v, nil)
			use(data)
			return err
		}
	}
	return nil
}
