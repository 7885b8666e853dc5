package jsoncodec

import (
	"bytes"
	"encoding/json"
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
	return n
}

func (p *parser) items(n *node, closer byte) {
	p.pos++
	n.layout.first = p.skip(whitespace)
	n.layout.between = n.layout.first
	n.layout.colon = []byte(":")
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

// A part is an item as it is to be written.
type part struct {
	rawName, value []byte
}

// join writes parts as an object or array, in n's layout.
func (n *node) join(parts []part) []byte {
	brackets := "[]"
	if n.kind == object {
		brackets = "{}"
	}
	if len(parts) == 0 {
		return []byte(brackets)
	}
	out := append([]byte(brackets[:1]), n.layout.first...)
	for i, p := range parts {
		if i > 0 {
			out = append(append(out, ','), n.layout.between...)
		}
		if n.kind == object {
			out = append(append(out, p.rawName...), n.layout.colon...)
		}
		out = append(out, p.value...)
	}
	return append(append(out, n.layout.last...), brackets[1])
}
