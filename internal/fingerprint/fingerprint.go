// Package fingerprint hashes a value and all that it points to, to tell later
// whether somebody has changed it.
//
// It follows exported fields only. The others are a type's own business, such as
// the locks and lazy caches that readers of a protobuf message or a time change.
package fingerprint

import (
	"hash/maphash"
	"math"
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

// maxCost is where a walk gives up, since a tangle of pointers has too many paths.
const maxCost = 1 << 20

var seed = maphash.MakeSeed()

// A Print is the same for equal values within one process.
type Print struct {
	Sum  uint64 // zero if the value is too large to walk
	Cost int    // about how many words were visited
	// Shared says whether a shallow copy gives access to anything that can be changed.
	Shared bool
}

// Of returns the print of *v.
func Of[T any](v *T) Print {
	var w walk
	w.Sum = w.hash(reflect.ValueOf(v).Elem())
	if w.Cost > maxCost {
		w.Sum = 0
	}
	return w.Print
}

type walk struct {
	Print
	path []reference // that lead to the value being visited
}

type reference struct {
	to  unsafe.Pointer
	typ reflect.Type
	len int
}

func mix(a, b uint64) uint64 { return maphash.Comparable(seed, [2]uint64{a, b}) }

func (w *walk) hash(v reflect.Value) (sum uint64) {
	w.Cost++
	if w.Cost > maxCost {
		return 0
	}
	switch kind := v.Kind(); {
	case kind == reflect.Bool && v.Bool():
		return 1
	case v.CanInt():
		return uint64(v.Int())
	case v.CanUint():
		return v.Uint()
	case v.CanFloat():
		return math.Float64bits(v.Float())
	case v.CanComplex():
		return mix(math.Float64bits(real(v.Complex())), math.Float64bits(imag(v.Complex())))
	case kind == reflect.String:
		w.Cost += v.Len() / 64
		return maphash.String(seed, v.String())
	case kind == reflect.Array:
		return w.elements(v)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if public(v.Type().Field(i)) {
				sum = mix(sum, w.hash(v.Field(i)))
			}
		}
	case kind == reflect.Interface && !v.IsNil():
		return mix(maphash.String(seed, v.Elem().Type().String()), w.hash(v.Elem()))
	case (kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map) && !v.IsNil():
		return mix(1, w.follow(v))
	}
	return sum
}

// public reports whether f is exported or promotes fields that may be. Older
// protobuf generators export their caches, under a prefix.
func public(f reflect.StructField) bool {
	return f.IsExported() && !strings.HasPrefix(f.Name, "XXX_") || f.Anonymous && f.Type.Kind() == reflect.Struct
}

// follow hashes what v refers to, unless that is a way back to where it came from.
func (w *walk) follow(v reflect.Value) (sum uint64) {
	w.Shared = true
	ref := reference{to: v.UnsafePointer(), typ: v.Type()}
	if v.Kind() == reflect.Slice {
		ref.len = v.Len()
	}
	w.Cost += len(w.path) / 8
	if slices.Contains(w.path, ref) {
		return 0
	}
	w.path = append(w.path, ref)
	switch {
	case v.Kind() == reflect.Pointer:
		sum = w.hash(v.Elem())
	case v.Kind() == reflect.Map:
		for it := v.MapRange(); it.Next(); {
			sum += mix(w.hash(it.Key()), w.hash(it.Value())) // in any order
		}
	case v.Type().Elem().Kind() == reflect.Uint8:
		w.Cost += v.Len() / 64
		sum = maphash.Bytes(seed, v.Bytes())
	default:
		sum = w.elements(v)
	}
	w.path = w.path[:len(w.path)-1]
	return sum
}

func (w *walk) elements(v reflect.Value) (sum uint64) {
	for i := range v.Len() {
		sum = mix(sum, w.hash(v.Index(i)))
	}
	return sum
}
