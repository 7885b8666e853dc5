// Package cacheproto stores Protocol Buffers messages in a cache's collections.
// It is apart from package cache so that only programs that use it link protobuf.
package cacheproto

import (
	"errors"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/metacache/metacache/cache"
)

// Codec returns a codec for the binary wire format. T is a pointer to a
// generated message type. Zero bytes are an empty message; a nil one is an error.
//
// Within one build of a program, equal messages encode to equal bytes, and an
// unchanged message keeps the bytes that it had, whoever wrote them.
//
// Fields that T does not know survive an update at any depth, even if the caller
// builds a new message instead of changing the one that it was given. In a
// repeated field, a new element takes them from an old one whose known fields
// are equal, or else from the one in its place, if the two have a field in common
// that no other element has, and the same id, uid, uuid, key or name (the first of
// those that is set). If an old element with unknown fields may have become a new one,
// and nothing shows that, Encode fails and names it.
//
// They never override what the caller wrote. An unknown field may be a case of a
// oneof, and nothing marks it as one. So a new message that sets a oneof which had
// no known case takes none of the old message's own unknown fields, as in plain
// protobuf. A message that is changed in place keeps them all, and the caller's case
// wins; a newer program sees the old case again if this one later clears the oneof.
func Codec[T proto.Message]() cache.Codec[T] { return codec[T]{} }

type codec[T proto.Message] struct{}

var deterministic = proto.MarshalOptions{Deterministic: true}

func (codec[T]) Decode(_ string, data []byte) (T, error) {
	var zero T
	switch proto.Message(zero).(type) {
	case nil, *dynamicpb.Message:
		return zero, fmt.Errorf("cacheproto: %v is not a generated message type", reflect.TypeFor[T]())
	}
	m := zero.ProtoReflect().Type().New().Interface()
	if err := proto.Unmarshal(data, m); err != nil {
		return zero, err
	}
	return m.(T), nil
}

func (c codec[T]) Encode(key string, v T, prev []byte) ([]byte, error) {
	var m proto.Message = v
	if m == nil || !m.ProtoReflect().IsValid() {
		return nil, errors.New("cacheproto: nil message")
	}
	var lost error
	if len(prev) > 0 {
		// A prev that does not decode has nothing to keep.
		if old, err := c.Decode(key, prev); err == nil {
			m = proto.Clone(m)
			k := keeper{digests: map[proto.Message]digest{}}
			k.keep(old.ProtoReflect(), m.ProtoReflect())
			lost = k.lost
			if lost == nil && proto.Equal(old, m) {
				return prev, nil
			}
		}
	}
	data, err := deterministic.Marshal(m)
	if err != nil {
		return nil, err
	}
	data = oneofsLast(make([]byte, 0, len(data)), data, m.ProtoReflect().Descriptor())
	if lost != nil {
		return nil, &cache.UnplacedError{Cause: lost, Without: data}
	}
	return data, nil
}
