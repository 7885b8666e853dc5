package cacheproto

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// keepUnknown gives m, and each message in it, the unknown fields of its
// counterpart in old, but for field numbers that it has already.
func keepUnknown(old, m protoreflect.Message) {
	if len(old.GetUnknown()) > 0 {
		m.SetUnknown(union(m.GetUnknown(), old.GetUnknown()))
	}
	for fd, v := range m.Range {
		switch {
		case fd.Message() == nil || !old.Has(fd):
		case fd.IsMap():
			if fd.MapValue().Message() != nil {
				keepUnknownInMap(old.Get(fd).Map(), v.Map())
			}
		case fd.IsList():
			keepUnknownInList(old.Get(fd).List(), v.List())
		default:
			keepUnknown(old.Get(fd).Message(), v.Message())
		}
	}
}

func keepUnknownInMap(old, m protoreflect.Map) {
	for key, v := range m.Range {
		if old.Has(key) {
			keepUnknown(old.Get(key).Message(), v.Message())
		}
	}
}

func keepUnknownInList(old, list protoreflect.List) {
	taken, paired := make([]bool, old.Len()), make([]bool, list.Len())
	pair := func(from, to int) {
		taken[from], paired[to] = true, true
		keepUnknown(old.Get(from).Message(), list.Get(to).Message())
	}
	// An element that was edited and moved is recognized by the unknown fields
	// that it still carries, so that they are not also given to its successor.
	for _, identify := range []identifier{allFields, knownFields, unknownFields} {
		free := map[string][]int{}
		for i, id := range identities(old, taken, identify) {
			free[id] = append(free[id], i)
		}
		for i, id := range identities(list, paired, identify) {
			if from := free[id]; len(from) > 0 {
				pair(from[0], i)
				free[id] = from[1:]
			}
		}
	}
	if old.Len() == list.Len() {
		for i := range list.Len() {
			if !taken[i] && !paired[i] {
				pair(i, i)
			}
		}
	}
}

// An identifier returns what a message is compared by, if it has that.
type identifier func(protoreflect.Message) (id []byte, ok bool)

func identities(list protoreflect.List, skip []bool, identify identifier) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for i := range list.Len() {
			if skip[i] {
				continue
			}
			if id, ok := identify(list.Get(i).Message()); ok && !yield(i, string(id)) {
				return
			}
		}
	}
}

func allFields(m protoreflect.Message) ([]byte, bool) {
	data, err := deterministic.Marshal(m.Interface())
	return data, err == nil
}

func knownFields(m protoreflect.Message) ([]byte, bool) {
	data, ok := allFields(m)
	known := m.New()
	if !ok || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, known.Interface()) != nil {
		return nil, false
	}
	return allFields(known)
}

func unknownFields(m protoreflect.Message) ([]byte, bool) {
	return m.GetUnknown(), len(m.GetUnknown()) > 0
}

// union returns own, followed by the fields of old whose numbers own lacks.
func union(own, old protoreflect.RawFields) protoreflect.RawFields {
	has := map[protowire.Number]bool{}
	for number := range fields(own) {
		has[number] = true
	}
	all := slices.Clip(own)
	for number, field := range fields(old) {
		if !has[number] {
			all = append(all, field...)
		}
	}
	return all
}

func fields(raw []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for rest := raw; len(rest) > 0; {
			number, _, size := protowire.ConsumeField(rest)
			if size < 0 || !yield(number, rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}
