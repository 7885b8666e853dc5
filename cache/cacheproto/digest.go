package cacheproto

import (
	"hash/maphash"
	"math"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// A digest holds hashes of a message's fields, by which it is recognized.
type digest struct {
	all, known uint64
	// unknown covers the unknown fields at any depth, and ownUnknown those of the
	// message itself. Each is zero if there are none.
	unknown, ownUnknown uint64
	// telling has a hash of each field that is set, but for booleans and enums, which
	// two messages have in common by chance.
	telling []uint64
}

var seed = maphash.MakeSeed()

func mix(a, b uint64) uint64 { return maphash.Comparable(seed, [2]uint64{a, b}) }

// digest describes m as it was when first asked.
func (k *keeper) digest(m protoreflect.Message) digest {
	if d, ok := k.digests[m.Interface()]; ok {
		return d
	}
	d := digest{all: 1, known: 1}
	if raw := m.GetUnknown(); len(raw) > 0 {
		d.ownUnknown = maphash.Bytes(seed, raw)
		d.all, d.unknown = d.ownUnknown, d.ownUnknown
	}
	// Fields and map entries come in any order, so their hashes are added up.
	add := func(field, position uint64, v protoreflect.Value) {
		inner, at := k.digestValue(v), mix(field, position)
		d.all += mix(at, inner.all)
		d.known += mix(at, inner.known)
		if inner.unknown != 0 {
			d.unknown += mix(field, inner.unknown)
		}
	}
	for fd, v := range m.Range {
		field, before := uint64(fd.Number()), d.known
		switch {
		case fd.IsMap():
			for key, value := range v.Map().Range {
				add(field, k.digestValue(key.Value()).all, value)
			}
		case fd.IsList():
			for i := range v.List().Len() {
				add(field, uint64(i), v.List().Get(i))
			}
		default:
			add(field, 0, v)
		}
		if fd.Kind() != protoreflect.BoolKind && fd.Kind() != protoreflect.EnumKind {
			d.telling = append(d.telling, d.known-before)
		}
	}
	k.digests[m.Interface()] = d
	return d
}

func (k *keeper) digestValue(v protoreflect.Value) digest {
	var sum uint64
	switch x := v.Interface().(type) {
	case protoreflect.Message:
		return k.digest(x)
	case []byte:
		sum = maphash.Bytes(seed, x)
	case float32, float64:
		sum = math.Float64bits(v.Float()) // so that NaN matches itself
	default:
		sum = maphash.Comparable(seed, x)
	}
	return digest{all: sum, known: sum}
}
