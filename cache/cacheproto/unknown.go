package cacheproto

import (
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A keeper carries unknown fields from a stored message over to its successor.
type keeper struct {
	// digests saves nested lists from reading a message again at each level.
	digests map[proto.Message]digest
	lost    error // names the first element whose unknown fields have no place
}

// keep gives m, and each message in it, the unknown fields of its counterpart in
// old, but for field numbers that it has already.
func (k *keeper) keep(old, m protoreflect.Message) {
	if len(old.GetUnknown()) > 0 {
		raw := m.GetUnknown()
		if !fillsOneof(old, m) {
			raw = union(raw, old.GetUnknown())
		}
		m.SetUnknown(withoutReplaced(raw, old, m))
	}
	for fd, v := range m.Range {
		switch {
		case fd.Message() == nil || !old.Has(fd):
		case fd.IsMap():
			if fd.MapValue().Message() != nil {
				k.keepInMap(old.Get(fd).Map(), v.Map())
			}
		case fd.IsList():
			k.keepInList(fd, old.Get(fd).List(), v.List())
		default:
			k.keep(old.Get(fd).Message(), v.Message())
		}
	}
}

func (k *keeper) keepInMap(old, m protoreflect.Map) {
	for key, v := range m.Range {
		if old.Has(key) {
			k.keep(old.Get(key).Message(), v.Message())
		}
	}
}

func (k *keeper) keepInList(fd protoreflect.FieldDescriptor, old, list protoreflect.List) {
	taken, paired := make([]bool, old.Len()), make([]bool, list.Len())
	heirs := map[uint64]uint64{} // by their known fields, the old elements whose unknown ones were handed on
	pair := func(from, to int) {
		was, now := old.Get(from).Message(), list.Get(to).Message()
		taken[from], paired[to] = true, true
		if k.digest(was).unknown != k.digest(now).unknown {
			heirs[k.digest(was).known] = k.digest(was).all
		}
		k.keep(was, now)
	}
	for _, by := range identifiers {
		free := map[uint64][]int{}
		for i := range old.Len() {
			if id := by.id(k.digest(old.Get(i).Message())); id != 0 && !taken[i] {
				free[id] = append(free[id], i)
			}
		}
		for i := range list.Len() {
			id := by.id(k.digest(list.Get(i).Message()))
			if from := free[id]; !paired[i] && (len(from) == 1 || len(from) > 1 && !by.unique) {
				pair(from[0], i)
				free[id] = from[1:]
			}
		}
	}
	if !slices.Contains(taken, false) {
		return
	}

	olds, news := k.holders(old), k.holders(list)
	for i := range old.Len() {
		was := k.digest(old.Get(i).Message())
		if taken[i] {
			continue
		}
		mayBeInPlace := i < list.Len() && !paired[i]
		if mayBeInPlace && was.unknown == was.ownUnknown && fillsOneof(old.Get(i).Message(), list.Get(i).Message()) {
			mayBeInPlace = false // the same element or not, the new one would get no unknown field
		}
		var alike []int // the new elements that alone share a field's value with it
		for _, value := range was.telling {
			if len(olds[value]) == 1 && len(news[value]) == 1 && !paired[news[value][0]] {
				alike = append(alike, news[value][0])
			}
		}
		twin, hasTwin := heirs[was.known]
		switch {
		case slices.Contains(alike, i) && (!mayBeInPlace || !namesDiffer(old.Get(i).Message(), list.Get(i).Message())):
			pair(i, i)
		case k.lost == nil && (hasTwin && twin != was.all || was.unknown != 0 && (mayBeInPlace || len(alike) > 0)):
			k.lost = fmt.Errorf("cacheproto: the edit could lose or misplace unknown fields: nothing shows which new element %v[%d] is; "+
				"change that element instead of building another, remove it in an edit of its own, or use cache.Replace", fd.FullName(), i)
		}
	}
}

// namesDiffer reports whether m has changed the surest of the fields that name old.
func namesDiffer(old, m protoreflect.Message) bool {
	for _, name := range []protoreflect.Name{"id", "uid", "uuid", "key", "name"} {
		fd := old.Descriptor().Fields().ByName(name)
		if fd != nil && fd.Message() == nil && old.Has(fd) {
			return !old.Get(fd).Equal(m.Get(fd))
		}
	}
	return false
}

// holders returns the indexes of the elements that have each telling value.
func (k *keeper) holders(list protoreflect.List) map[uint64][]int {
	holders := map[uint64][]int{}
	for i := range list.Len() {
		for _, value := range k.digest(list.Get(i).Message()).telling {
			holders[value] = append(holders[value], i)
		}
	}
	return holders
}

// identifiers are what elements are compared by, the strongest evidence first.
// Zero matches nothing. An element that was edited is recognized by the unknown
// fields that it still carries, even if it now looks like another.
var identifiers = []struct {
	id     func(digest) uint64
	unique bool // it counts only if a single old element has it
}{
	{id: func(d digest) uint64 { return d.all }},
	{id: func(d digest) uint64 { return mix(d.known, d.ownUnknown) * min(d.ownUnknown, 1) }},
	{id: func(d digest) uint64 { return d.unknown }},
	{id: func(d digest) uint64 { return d.ownUnknown }, unique: true},
	{id: func(d digest) uint64 { return d.known }},
}

// withoutReplaced drops from raw the fields that are unknown only because of
// their wire type, if the caller wrote a field of that number. A program that
// expects that wire type would go on reading the old value.
func withoutReplaced(raw protoreflect.RawFields, old, m protoreflect.Message) (kept protoreflect.RawFields) {
	replaced := map[protowire.Number]bool{}
	for number, field := range fields(raw) {
		if _, seen := replaced[number]; !seen {
			fd := m.Descriptor().Fields().ByNumber(number)
			replaced[number] = fd != nil &&
				(old.Has(fd) != m.Has(fd) || fd.Message() == nil && !old.Get(fd).Equal(m.Get(fd)))
		}
		if !replaced[number] {
			kept = append(kept, field...)
		}
	}
	return kept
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
