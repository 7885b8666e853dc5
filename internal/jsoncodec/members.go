package jsoncodec

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A field is a member that the type knows, as it was before the change.
type field struct {
	prev, base *node  // nil where it is absent
	prevName   []byte // raw
	place      int    // the index of prev among its object's members
}

// members merges three objects.
func (m *merger) members(prev, base, fresh *node) []part {
	fields := indexFields(base, fresh)
	inPlace := make([]part, len(prev.items))
	var unknown, added, inFreshOrder []part
	for i, it := range prev.items {
		if f := fields.find(it.name); f != nil {
			f.prev, f.prevName, f.place = overlay(f.prev, it.value), it.rawName, i
		} else if m.allows(keepUnknown) {
			inPlace[i] = part{it.rawName, it.value.raw}
			unknown = append(unknown, inPlace[i])
		}
	}
	for _, it := range fresh.items {
		f := fields.exact[it.name]
		p := part{it.rawName, it.value.raw}
		switch {
		case f.prev != nil:
			if !bytes.Equal(f.prevName, p.rawName) && m.allows(keepForm) {
				p.rawName = f.prevName
			}
			p.value = m.merge(f.prev, f.base, it.value)
			inPlace[f.place] = p
		case equal(f.base, it.value) && m.allows(keepForm):
			// Writing out a zero would override another program's default.
			continue
		default:
			added = append(added, p)
		}
		inFreshOrder = append(inFreshOrder, p)
	}

	// Order is part of the value of a json.RawMessage.
	if !m.allows(keepForm) {
		return append(inFreshOrder, unknown...)
	}
	inPlace = slices.DeleteFunc(inPlace, func(p part) bool { return p.value == nil })
	if m.addedFirst {
		return append(added, inPlace...)
	}
	return append(inPlace, added...)
}

// overlay combines two values of one member as decoding into a struct does:
// objects add up, and otherwise the later wins.
func overlay(earlier, later *node) *node {
	if earlier == nil || earlier.kind != object || later.kind != object {
		return later
	}
	return &node{kind: object, items: slices.Concat(earlier.items, later.items), layout: later.layout}
}

type fieldIndex struct {
	exact, folded map[string]*field
}

func indexFields(base, fresh *node) fieldIndex {
	x := fieldIndex{exact: map[string]*field{}, folded: map[string]*field{}}
	for _, it := range base.items {
		x.add(it.name).base = it.value
	}
	for _, it := range fresh.items {
		x.add(it.name)
	}
	return x
}

func (x fieldIndex) add(name string) *field {
	if x.exact[name] == nil {
		x.exact[name] = new(field)
		if key := fold(name); x.folded[key] == nil {
			x.folded[key] = x.exact[name]
		}
	}
	return x.exact[name]
}

// find returns the field that a name in prev stands for, or nil. The keys of a
// map of strings are all in base, so those that differ in case stay apart.
func (x fieldIndex) find(name string) *field {
	if f := x.exact[name]; f != nil {
		return f
	}
	return x.folded[fold(name)]
}

// fold maps to one string the spellings that encoding/json takes for the same
// field name or integer key.
func fold(name string) string {
	if name != "" && name[0] <= '9' {
		if n, err := strconv.ParseInt(name, 10, 64); err == nil {
			return strconv.FormatInt(n, 10)
		}
	}
	return strings.Map(func(r rune) rune {
		least := r
		for c := unicode.SimpleFold(r); c != r; c = unicode.SimpleFold(c) {
			least = min(least, c)
		}
		return least
	}, name)
}
