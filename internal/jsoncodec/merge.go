package jsoncodec

import "bytes"

// A choice is a place where a merge can follow prev instead of fresh.
type choice int

const (
	// keepUnknown keeps a member that is in neither base nor fresh.
	keepUnknown choice = iota
	// keepForm keeps a spelling, an order, or the absence of a member.
	keepForm
)

// A merger makes one merge. It meets the same choices in the same order
// whichever are allowed, so an index identifies a choice across merges. With
// none allowed, the result is fresh in prev's layout.
type merger struct {
	allowed []bool // by index; nil allows all
	// addedFirst writes new members before old ones instead of after them.
	addedFirst bool

	met     []choice
	refused int
}

func (m *merger) allows(c choice) bool {
	m.met = append(m.met, c)
	if m.allowed == nil || m.allowed[len(m.met)-1] {
		return true
	}
	m.refused++
	return false
}

// merge returns fresh, spelled as prev where it can be. base is nil if the type
// left prev out when marshaling, as omitempty does.
func (m *merger) merge(prev, base, fresh *node) []byte {
	unchanged := equal(base, fresh) && prev.raw != nil
	if prev.kind != fresh.kind || fresh.kind == scalar {
		if unchanged && !equal(prev, fresh) && m.allows(keepForm) {
			return prev.raw
		}
		return fresh.raw
	}
	if base == nil || base.kind != fresh.kind {
		base = &node{kind: fresh.kind}
	}

	refused := m.refused
	var parts []part
	if fresh.kind == object {
		parts = m.members(prev, base, fresh)
	} else {
		parts = m.elements(prev, base, fresh)
	}
	if unchanged && (equal(prev, fresh) || m.allows(keepForm)) && m.refused == refused {
		return prev.raw
	}
	return prev.join(parts)
}

func (m *merger) elements(prev, base, fresh *node) []part {
	parts := make([]part, len(fresh.items))
	for i, from := range pairElements(base.items, fresh.items) {
		value := fresh.items[i].value
		// A Go array pads a short prev, so base may be the longer.
		if from == unpaired || from >= len(prev.items) {
			parts[i].value = value.raw
		} else {
			parts[i].value = m.merge(prev.items[from].value, base.items[from].value, value)
		}
	}
	return parts
}

func equal(a, b *node) bool {
	return a != nil && b != nil && bytes.Equal(a.raw, b.raw)
}
