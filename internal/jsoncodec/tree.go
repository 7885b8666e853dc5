package jsoncodec

import (
	"bytes"
	"encoding/json"
	"hash/maphash"
	"strings"
)

type kind int

const (
	scalar kind = iota
	object
	array
)

// A node is one JSON value, with the bytes that spell it.
type node struct {
	kind   kind
	raw    []byte // nil if the node joins several of the text's objects
	items  []item
	layout layout
	// sum is a hash of the value without its whitespace. Comparing bytes instead
	// would read a value again at each level that encloses it.
	sum uint64
	// site is set in the values of members that a probe covers.
	site site
}

var seed = maphash.MakeSeed()

// mix hashes three hashes, in order.
func mix(a, b, c uint64) uint64 { return maphash.Comparable(seed, [3]uint64{a, b, c}) }

func equal(a, b *node) bool { return a != nil && b != nil && a.raw != nil && a.sum == b.sum }

// nested reports whether n has items, and so may have unknown ones.
func (n *node) nested() bool { return n != nil && len(n.items) > 0 }

// mapLike reports whether n looks like a map of objects or arrays, whose names
// are data, rather than like a struct.
func (n *node) mapLike() bool {
	const mostFields = 8
	if n.kind != object || len(n.items) <= mostFields {
		return false
	}
	for _, it := range n.items {
		if it.value.kind == scalar || it.value.kind != n.items[0].value.kind {
			return false
		}
	}
	return true
}

// largest returns the index of the longest item.
func (n *node) largest() (index int) {
	for i, it := range n.items {
		if len(it.value.raw) > len(n.items[index].value.raw) {
			index = i
		}
	}
	return index
}

func values(items []item) []*node {
	nodes := make([]*node, len(items))
	for i, it := range items {
		nodes[i] = it.value
	}
	return nodes
}

// An item is a member of an object or, with no name, an element of an array.
type item struct {
	name    string
	rawName []byte
	value   *node
}

// A layout is the whitespace that an object or array puts around its items.
type layout struct {
	first, between, last []byte
	colon                []byte // with the space on both sides
}

var colon = []byte(":")

// parse indexes text, which must be valid JSON.
func parse(text []byte) *node {
	p := parser{text: text}
	p.skip(whitespace)
	return p.value()
}

type parser struct {
	text []byte
	pos  int
}

func (p *parser) value() *node {
	start := p.pos
	n := new(node)
	switch p.text[p.pos] {
	case '{':
		n.kind = object
		p.items(n, '}')
	case '[':
		n.kind = array
		p.items(n, ']')
	case '"':
		p.quoted()
	default:
		p.skip("0123456789+-.E" + "true" + "false" + "null")
	}
	n.raw = p.text[start:p.pos]
	if n.kind == scalar {
		n.sum = maphash.Bytes(seed, n.raw)
	}
	return n
}

func (p *parser) items(n *node, closer byte) {
	p.pos++
	n.layout.first = p.skip(whitespace)
	n.layout.between = n.layout.first
	n.layout.colon = colon
	n.sum = uint64(n.kind)
	for p.text[p.pos] != closer {
		if p.text[p.pos] == ',' {
			p.pos++
			n.layout.between = p.skip(whitespace)
		}
		var it item
		if n.kind == object {
			it.rawName = p.quoted()
			it.name = unquote(it.rawName)
			n.layout.colon = p.skip(whitespace + ":")
		}
		it.value = p.value()
		n.items = append(n.items, it)
		n.sum = mix(n.sum, maphash.Bytes(seed, it.rawName), it.value.sum)
		n.layout.last = p.skip(whitespace)
	}
	p.pos++
}

func (p *parser) skip(set string) []byte {
	start := p.pos
	for p.pos < len(p.text) && strings.IndexByte(set, p.text[p.pos]) >= 0 {
		p.pos++
	}
	return p.text[start:p.pos]
}

func (p *parser) quoted() []byte {
	start := p.pos
	for p.pos++; p.text[p.pos] != '"'; p.pos++ {
		if p.text[p.pos] == '\\' {
			p.pos++
		}
	}
	p.pos++
	return p.text[start:p.pos]
}

func unquote(raw []byte) string {
	if bytes.IndexByte(raw, '\\') < 0 {
		return string(raw[1 : len(raw)-1])
	}
	var s string
	_ = json.Unmarshal(raw, &s) // raw is a valid JSON string
	return s
}

// text returns a scalar without its quotes, if it has them.
func (n *node) text() string {
	if n.raw[0] == '"' {
		return unquote(n.raw)
	}
	return string(n.raw)
}

// zero reports whether n spells a zero value.
func (n *node) zero() bool {
	switch string(n.raw) {
	case `0`, `""`, `false`, `null`, `{}`, `[]`:
		return true
	}
	return false
}

func (n *node) brackets() string {
	if n.kind == object {
		return "{}"
	}
	return "[]"
}
