// Package jsoncodec reads JSON as people save it, and rewrites it without
// losing what the program's type does not know.
//
// A rewrite is a three-way merge of prev, the stored text; base, what the type makes
// of that text; and fresh, the new value. A merger walks the three beside the Go
// values, and decides what belongs with what. Where encoding/json does the work, the
// Go type settles that. Inside a type with its own marshaler or unmarshaler, the merger
// goes by content, and a probe finds out which members the type reads. A piece of prev
// that it cannot place fails the edit if it holds unknown data. Last, the result is
// checked by decoding it.
package jsoncodec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"
)

// A Codec converts between T and JSON. It is safe for concurrent use.
type Codec[T any] struct {
	// useNumber selects the slower decoder that does not round numbers.
	useNumber bool
	pure      bool // see Pure
}

// New returns a codec for T.
func New[T any]() Codec[T] {
	t := reflect.TypeFor[T]()
	return Codec[T]{useNumber: reaches(t, isInterface, map[reflect.Type]bool{}), pure: !reaches(t, hasHooks, map[reflect.Type]bool{})}
}

// Pure reports whether marshaling a decoded T runs none of the user's code, which
// might change the value.
func (c Codec[T]) Pure() bool { return c.pure }

func isInterface(t reflect.Type) bool { return t.Kind() == reflect.Interface }

// hasHooks counts unmarshalers too, since one can put anything in an interface.
func hasHooks(t reflect.Type) bool {
	if t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[json.RawMessage]() {
		return false
	}
	return slices.ContainsFunc([]reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler](),
		reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
		reflect.TypeFor[interface{ IsZero() bool }](),
	}, reflect.PointerTo(t).Implements)
}

// Decode returns the value in data, or the zero value and an error.
func (c Codec[T]) Decode(_ string, data []byte) (T, error) {
	text, err := toUTF8(data)
	if err != nil {
		var zero T
		return zero, err
	}
	return c.unmarshal(text)
}

// Encode returns v as JSON, merged into prev. It returns prev itself if that
// holds v already, and ignores a prev that does not decode. It fails if it
// cannot tell where unknown data of prev belongs.
func (c Codec[T]) Encode(key string, v T, prev []byte) ([]byte, error) {
	text, err := c.EncodeUnread(key, v, prev)
	if err == nil {
		if _, err := c.Decode(key, text); err != nil {
			return nil, unreadable(err)
		}
	}
	return text, err
}

func unreadable(cause error) error {
	return fmt.Errorf("value could not be read back from its JSON: %w", cause)
}

// EncodeUnread is Encode for a caller that decodes the result anyway. It may not
// check that the result can be read back, which is most of the work.
func (c Codec[T]) EncodeUnread(_ string, v T, prev []byte) ([]byte, error) {
	fresh, err := marshal(v)
	if err != nil {
		return nil, err
	}
	if err := checkStrings(reflect.ValueOf(&v), fresh); err != nil {
		return nil, err
	}
	if len(prev) == 0 {
		return fresh, nil
	}
	text, err := toUTF8(prev)
	if err != nil {
		return fresh, nil
	}
	base, err := c.read(text)
	if err != nil {
		return fresh, nil
	}
	if c.pure && !c.useNumber && bytes.Equal(base.text, prev) {
		// The type knows all that is stored, and gives an unchanged value the same text.
		return fresh, nil
	}
	want, err := c.read(fresh)
	if err != nil {
		return nil, unreadable(err)
	}
	if base.same(want) {
		return prev, nil
	}
	root := place{old: reflect.ValueOf(&base.value), new: reflect.ValueOf(&v)}
	return merge(text, base.text, fresh, root, func(merged []byte) bool {
		got, err := c.read(merged)
		return err == nil && (got.same(want) || bytes.Equal(got.text, fresh))
	})
}

// Lend calls use with what Encode returns for a v with no prev, but checks
// nothing. The bytes are valid only during that call.
func (Codec[T]) Lend(v *T, use func([]byte)) error {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	e.text.Reset()
	if err := e.Encode(v); err != nil {
		return err
	}
	use(bytes.TrimSuffix(e.text.Bytes(), []byte("\n")))
	return nil
}

// An encoder writes to its text, and leaves <, > and & legible.
type encoder struct {
	*json.Encoder
	text bytes.Buffer
}

var encoders = sync.Pool{New: func() any {
	e := new(encoder)
	e.Encoder = json.NewEncoder(&e.text)
	e.SetEscapeHTML(false)
	return e
}}

// A reading is what T makes of some JSON.
type reading[T any] struct {
	value T
	text  []byte // value, marshaled
}

func (c Codec[T]) read(text []byte) (r reading[T], err error) {
	if r.value, err = c.unmarshal(text); err == nil {
		r.text, err = marshal(r.value)
	}
	return r, err
}

// same needs both tests: values differ in ways that JSON does not record, such
// as nil and empty under omitempty, and a marshaler may vary its order.
func (r reading[T]) same(other reading[T]) bool {
	return bytes.Equal(r.text, other.text) || reflect.DeepEqual(r.value, other.value)
}

func (c Codec[T]) unmarshal(text []byte) (T, error) {
	var v T
	var err error
	// A Decoder stops at the end of the first value, so Unmarshal is left to
	// report invalid text.
	if c.useNumber && json.Valid(text) {
		dec := json.NewDecoder(bytes.NewReader(text))
		dec.UseNumber()
		err = dec.Decode(&v)
	} else {
		err = json.Unmarshal(text, &v)
	}
	if err != nil {
		var zero T
		return zero, explain(text, err)
	}
	return v, nil
}

// marshal passes a pointer so that marshalers with pointer receivers are used, as
// their unmarshalers are.
func marshal[T any](v T) (text []byte, err error) {
	err = Codec[T]{}.Lend(&v, func(lent []byte) { text = bytes.Clone(lent) })
	return text, err
}

// reaches reports whether t, or a type that is encoded as part of it, matches.
func reaches(t reflect.Type, matches func(reflect.Type) bool, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	if matches(t) {
		return true
	}
	switch t.Kind() {
	case reflect.Map:
		return reaches(t.Key(), matches, seen) || reaches(t.Elem(), matches, seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return reaches(t.Elem(), matches, seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if encoded(f) && reaches(f.Type, matches, seen) {
				return true
			}
		}
	}
	return false
}

// encoded reports whether encoding/json may look at f.
func encoded(f reflect.StructField) bool {
	return (f.IsExported() || f.Anonymous) && f.Tag.Get("json") != "-"
}
