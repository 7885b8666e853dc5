package jsoncodec

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A place is a position in the value, with what Go knows about it.
type place struct {
	// old and new are the Go values behind base and fresh, or are invalid. Under
	// a marshaler they are found by name, and so are only a hint.
	old, new reflect.Value
	// probe is set at and under a type that has a marshaler or an unmarshaler.
	probe *probe
	// writer is the old value of the nearest enclosing type that has a marshaler.
	writer reflect.Value
	path   *path
	care   care
	// allKnown says that prev was found to hold no unknown data here.
	allKnown bool
}

// A path leads from the root to a member or, if index >= 0, to an element.
type path struct {
	parent *path
	name   string
	index  int
}

func (p *path) String() string {
	var steps []string
	for ; p != nil; p = p.parent {
		switch {
		case p.index >= 0:
			steps = append(steps, fmt.Sprintf("[%d]", p.index))
		case p.name != "" && strings.Trim(strings.ToLower(p.name), "abcdefghijklmnopqrstuvwxyz0123456789_") == "":
			steps = append(steps, "."+p.name)
		default:
			steps = append(steps, fmt.Sprintf("[%q]", p.name))
		}
	}
	slices.Reverse(steps)
	return "$" + strings.Join(steps, "")
}

// follow follows pointers, and reports whether the type there has its own JSON methods.
func (at place) follow() (_ place, custom bool) {
	// Without an unmarshaler, an interface takes in everything that is stored.
	interfaces := at.probe != nil
	at.old, at.new = indirect(at.old, interfaces), indirect(at.new, interfaces)
	raw := at.old.IsValid() && at.old.Type() == reflect.TypeFor[json.RawMessage]()
	if raw {
		at.care = freshForm // order and spelling are part of its value
	}
	if raw || !at.old.IsValid() || !at.new.IsValid() || at.old.Type() != at.new.Type() {
		at.old, at.new = reflect.Value{}, reflect.Value{}
		return at, false
	}
	t := reflect.PointerTo(at.old.Type())
	writes := t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
	if writes {
		at.writer = at.old
	}
	return at, writes || t.Implements(reflect.TypeFor[json.Unmarshaler]())
}

// indirect returns what v leads to, which is invalid if it meets nil.
func indirect(v reflect.Value, interfaces bool) reflect.Value {
	for v.Kind() == reflect.Pointer || interfaces && v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}

// element returns the place of an element, from its indexes in prev, base and fresh.
func (at place) element(stored, from, to int) place {
	at.path = &path{parent: at.path, index: stored}
	at.old, at.new = index(at.old, from), index(at.new, to)
	return at
}

func index(list reflect.Value, i int) (element reflect.Value) {
	if isList(list) && i != unpaired && i < list.Len() {
		element = list.Index(i)
	}
	return element
}

func isList(v reflect.Value) bool { return v.Kind() == reflect.Slice || v.Kind() == reflect.Array }

// members returns a function that gives the place of a member of an object.
func (at place) members() func(name string) place {
	old, fresh := memberValues(at.old), memberValues(at.new)
	return func(name string) place {
		member := at
		member.old, member.new = old(name), fresh(name)
		member.path = &path{parent: at.path, name: name, index: -1}
		return member
	}
}

func memberValues(v reflect.Value) func(name string) reflect.Value {
	if v.Kind() == reflect.Struct {
		fields := fieldsOf(v.Type())
		return func(name string) (value reflect.Value) {
			if f := fields.find(name); f != nil {
				value, _ = v.FieldByIndexErr(f.index) // invalid behind a nil embedded pointer
			}
			return value
		}
	}
	var entries map[string]reflect.Value
	if v.Kind() == reflect.Map {
		entries = make(map[string]reflect.Value, v.Len())
		for key, value := range v.Seq2() {
			entries[keyName(key)] = value
		}
	}
	return func(name string) reflect.Value { return entries[name] }
}

// keyName returns the name that encoding/json writes for a map key.
func keyName(key reflect.Value) string {
	if key.Kind() == reflect.String {
		return key.String()
	}
	if m, ok := textMarshaler(key); ok && indirect(key, true).IsValid() {
		text, _ := m.MarshalText() // a key that fails matches no name
		return string(text)
	}
	switch {
	case key.CanInt():
		return strconv.FormatInt(key.Int(), 10)
	case key.CanUint():
		return strconv.FormatUint(key.Uint(), 10)
	}
	return ""
}

// writtenName returns the name under which a plain struct or map writes a stored member.
// ok is false if it does not read that member.
func writtenName(v reflect.Value, stored item) (name string, ok bool) {
	switch v.Kind() {
	case reflect.Struct:
		if f := fieldsOf(v.Type()).find(stored.name); f != nil {
			return f.name, true
		}
	case reflect.Map:
		keys := reflect.MapOf(v.Type().Key(), reflect.TypeFor[struct{}]())
		if r, ok := readAs(keys, fmt.Appendf(nil, "{%s:{}}", stored.rawName)); ok {
			return parse(r.text).items[0].name, true
		}
	}
	return "", false
}

// written returns v as JSON, or nil if it cannot be marshaled on its own.
func written(v reflect.Value) *node {
	if !v.IsValid() || !v.CanInterface() {
		return nil
	}
	if v.CanAddr() {
		v = v.Addr()
	}
	text, err := marshal(v.Interface())
	if err != nil {
		return nil
	}
	return parse(text)
}

// inOrder reports whether the array n is the slice v, element for element. It
// skips the largest, whose position follows from those of the others, so that
// nested arrays are not marshaled again at every level.
func inOrder(v reflect.Value, n *node) bool {
	if !isList(v) || v.Len() != len(n.items) {
		return false
	}
	largest := n.largest()
	for i, it := range n.items {
		if i != largest && !equal(written(v.Index(i)), it.value) {
			return false
		}
	}
	return true
}
