package jsoncodec

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"
)

// checkStrings fails if marshaling v as text altered a string: encoding/json
// replaces invalid UTF-8 with U+FFFD and says nothing.
func checkStrings(v reflect.Value, text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("a marshaler or raw message holds invalid UTF-8")
	}
	if !bytes.Contains(text, []byte(`\ufffd`)) && !bytes.Contains(text, []byte("\ufffd")) {
		return nil
	}
	if path, found := (stringFinder{}).invalid(v); found {
		return fmt.Errorf("value%s holds invalid UTF-8, which JSON cannot store; use []byte", path)
	}
	return nil
}

// A stringFinder remembers the references that it has followed, since a type
// with its own marshaler may be cyclic.
type stringFinder map[reference]bool

type reference struct {
	typ     reflect.Type
	address uintptr
	length  int
}

// invalid returns the path from v to a string that is not valid UTF-8.
func (f stringFinder) invalid(v reflect.Value) (path string, found bool) {
	if !v.IsValid() || f.visited(v) {
		return "", false
	}
	if v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		return f.invalid(v.Elem())
	}
	if m, ok := textMarshaler(v); ok {
		text, err := m.MarshalText()
		return "", err == nil && !utf8.Valid(text)
	}
	switch v.Kind() {
	case reflect.String:
		return "", !utf8.ValidString(v.String())
	case reflect.Struct:
		for field, value := range v.Fields() {
			if !encoded(field) {
				continue
			}
			if path, found := f.invalid(value); found {
				return "." + field.Name + path, true
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			if path, found := f.invalid(v.Index(i)); found {
				return fmt.Sprintf("[%d]%s", i, path), true
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			path, found = f.invalid(key)
			if !found {
				path, found = f.invalid(value)
			}
			if found {
				return fmt.Sprintf("[%#v]%s", key, path), true
			}
		}
	}
	return "", false
}

func (f stringFinder) visited(v reflect.Value) bool {
	ref := reference{typ: v.Type()}
	switch v.Kind() {
	case reflect.Pointer, reflect.Map:
		ref.address = v.Pointer()
	case reflect.Slice:
		ref.address, ref.length = v.Pointer(), v.Len()
	default:
		return false
	}
	seen := f[ref]
	f[ref] = true
	return seen
}

func textMarshaler(v reflect.Value) (encoding.TextMarshaler, bool) {
	if v.CanAddr() {
		v = v.Addr()
	}
	if !v.CanInterface() {
		return nil, false
	}
	return reflect.TypeAssert[encoding.TextMarshaler](v)
}
