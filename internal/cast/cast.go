// Package cast has the conversions, for the cache's entries and keys, that the compiler
// cannot check. They spare a hit an allocation or a cache miss.
package cast

import "unsafe"

// String returns b as a string, without a copy. b must not change while that is in use.
func String(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// FromFirst returns the Struct whose first field is *field, or nil if field is.
func FromFirst[Struct, Field any](field *Field) *Struct { return (*Struct)(unsafe.Pointer(field)) }

// FromLast returns the Struct whose last field is *field. No other field may be more
// strictly aligned, or there could be padding after it.
func FromLast[Struct, Field any](field *Field) *Struct {
	var whole *Struct
	return (*Struct)(unsafe.Add(unsafe.Pointer(field), int(unsafe.Sizeof(*field))-int(unsafe.Sizeof(*whole))))
}

// Size returns how many bytes a T takes, without what it points to.
func Size[T any]() int64 {
	var p *T
	return int64(unsafe.Sizeof(*p))
}
