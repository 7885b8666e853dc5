package jsoncodec

import "slices"

// elements plans the merge of three arrays. It follows each element in two
// steps: from fresh to base, across the edit, and from base to prev, across
// the type's unmarshaler and marshaler.
func (p *planner) elements(out *plan, base *node, at place) {
	prev, fresh := out.prev.items, out.fresh.items
	ordered := !at.writer.IsValid() || inOrder(at.old, base) && inOrder(at.new, out.fresh)
	from, settled := []int(nil), true
	if ordered {
		from = pairElements(base.items, fresh)
	} else {
		from, settled = pairRearranged(base.items, fresh, at)
	}
	m := locate(out.prev, base, at, ordered)

	// Of twins, which are equal but for unknown data, it is not known which is
	// which. That does no harm while all of them stay as they are.
	kept, intact := make([]bool, len(base.items)), make([]bool, len(base.items))
	for f, b := range from {
		if b != unpaired {
			kept[b], intact[b] = true, equal(base.items[b].value, fresh[f].value)
		}
	}
	used := make([]bool, len(prev))
	for b, s := range m.from {
		if s == unpaired {
			continue
		}
		used[s] = true
		if m.twin[b] && !intact[b] || !kept[b] && !settled {
			p.doubt(out, prev[s].value, at.element(s, 0, 0, false))
		} else if !kept[b] && !at.old.IsValid() {
			p.moves.remove(prev[s].value, base.items[b].value, at.element(s, 0, 0, false))
		}
	}

	// An element of prev that is no element of base is one that the type skips,
	// unless base has an element that was not found in prev.
	var skipped []part
	var keep choice
	complete := at.probe == nil || !slices.Contains(m.from, unpaired)
	for s, it := range prev {
		switch {
		case used[s]:
		case complete:
			if keep == 0 {
				keep = p.choose(option{stake: keepUnwritten})
			}
			p.carried++
			skipped = append(skipped, part{value: asIs(it.value), stored: s, only: keep, lost: &doubt{it.value, at.element(s, 0, 0, false)}})
		case len(fresh) > 0:
			p.doubt(out, it.value, at.element(s, 0, 0, false))
		}
	}

	out.merged = true
	for f, b := range from {
		for len(skipped) > 0 && skipped[0].stored <= len(out.parts) {
			out.parts, skipped = append(out.parts, skipped[0]), skipped[1:]
		}
		value := asIs(fresh[f].value)
		if b != unpaired && m.from[b] != unpaired {
			s := m.from[b]
			value = p.plan(prev[s].value, base.items[b].value, fresh[f].value, at.element(s, b, f, ordered))
		} else if b == unpaired {
			p.moves.add(fresh[f].value, at)
		}
		out.parts = append(out.parts, part{value: value})
	}
	out.parts = append(out.parts, skipped...)
}

// locate finds the elements of base in prev.
func locate(prev, base *node, at place, ordered bool) matching {
	sameLength := len(prev.items) == len(base.items)
	if at.probe != nil && (!sameLength || len(prev.items) > 1) {
		m := matchStored(values(prev.items), values(base.items), at.probe)
		if sameLength {
			m.pairLast()
		}
		if !ordered || !sameLength || !m.inPlace() {
			return m
		}
		// Nothing is seen to have moved. If some elements were not recognized, the
		// slice must also read the same without the unmarshaler around it.
		if slices.Contains(m.from, unpaired) && !readsAlone(prev, base, at) {
			return m
		}
	}
	m := newMatching(len(prev.items), len(base.items))
	// A Go array pads a short prev and cuts a long one.
	for i := range min(len(prev.items), len(base.items)) {
		m.from[i] = i
	}
	return m
}

// readsAlone reports whether each element of prev, decoded on its own, gives the
// element of base in its position. Like inOrder, it skips the largest.
func readsAlone(prev, base *node, at place) bool {
	if !isList(at.old) {
		return false
	}
	largest := prev.largest()
	for i, it := range prev.items {
		if i == largest {
			continue
		}
		r, ok := readAs(at.old.Type().Elem(), it.value.raw)
		if !ok || !equal(parse(r.text), base.items[i].value) {
			return false
		}
	}
	return true
}
