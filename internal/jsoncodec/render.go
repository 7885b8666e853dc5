package jsoncodec

import (
	"cmp"
	"slices"
)

// A renderer writes a plan with some of its choices refused. With all of them
// refused, the result is fresh in prev's layout.
type renderer struct {
	// refusals counts, for each choice, the refused ones up to and including it.
	refusals []int
	// addedFirst writes new members before old ones instead of after them.
	addedFirst bool

	out    []byte
	doubts []doubt
}

func render(p *plan, refused []bool, addedFirst bool) *renderer {
	r := &renderer{refusals: make([]int, len(refused)), addedFirst: addedFirst}
	for c := 1; c < len(refused); c++ {
		if r.refusals[c] = r.refusals[c-1]; refused[c] {
			r.refusals[c]++
		}
	}
	r.value(p)
	return r
}

func (r *renderer) allows(c choice) bool { return r.allowsAll(c, c) }

func (r *renderer) allowsAll(first, last choice) bool {
	return first != 0 && r.refusals[last] == r.refusals[first-1]
}

func (r *renderer) write(texts ...[]byte) {
	for _, text := range texts {
		r.out = append(r.out, text...)
	}
}

func (r *renderer) value(p *plan) {
	if r.allowsAll(p.verbatim, p.end) {
		r.write(p.prev.raw)
		return
	}
	r.doubts = append(r.doubts, p.doubts...)
	if !p.merged {
		r.write(p.fresh.raw)
		return
	}
	layout, parts := p.prev.layout, r.parts(p)
	r.out = append(r.out, p.prev.brackets()[0])
	for i, pt := range parts {
		if i == 0 {
			r.write(layout.first)
		} else {
			r.write([]byte(","), layout.between)
		}
		if r.allows(pt.spelling) {
			r.write(pt.prevName, layout.colon)
		} else if pt.rawName != nil {
			r.write(pt.rawName, layout.colon)
		}
		r.value(pt.value)
	}
	if len(parts) > 0 {
		r.write(layout.last)
	}
	r.out = append(r.out, p.prev.brackets()[1])
}

// parts returns the parts of p that are to be written, in order.
func (r *renderer) parts(p *plan) []*part {
	parts := make([]*part, 0, len(p.parts))
	for i := range p.parts {
		switch pt := &p.parts[i]; {
		case pt.only != 0 && !r.allows(pt.only):
			if pt.lost != nil {
				r.doubts = append(r.doubts, *pt.lost)
			}
		case !r.allows(pt.unless):
			parts = append(parts, pt)
		}
	}
	// Order is a choice because it is part of the value of a json.RawMessage.
	if r.allows(p.order) {
		position := func(pt *part) int {
			if pt.stored == unpaired && !r.addedFirst {
				return len(p.prev.items)
			}
			return pt.stored
		}
		slices.SortStableFunc(parts, func(a, b *part) int { return cmp.Compare(position(a), position(b)) })
	}
	return parts
}
