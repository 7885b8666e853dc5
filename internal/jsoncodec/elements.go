package jsoncodec

import (
	"reflect"
	"slices"
)

// elements merges three arrays. It follows each element in two steps: from fresh to
// base, across the edit, and from base to prev, across the type's own JSON methods.
func (m *merger) elements(prev, base, fresh *node, at place) {
	ordered := !at.writer.IsValid() || inOrder(at.old, base) && inOrder(at.new, fresh)
	pairs := pairElements(base.items, fresh.items, at, ordered)
	if !ordered {
		at.old, at.new = reflect.Value{}, reflect.Value{} // their elements are not those of the text
	}
	source := locate(prev, base, at)
	pairs.suspectTwins(prev.items, source)

	used := make([]bool, len(prev.items))
	for b, s := range source {
		if s == unpaired {
			continue
		}
		used[s] = true
		if stored := prev.items[s].value; pairs.unsure[b] && !equal(stored, base.items[b].value) {
			m.doubt(stored, at.element(s, b, unpaired))
		} else if pairs.to[b] == unpaired {
			m.noteRemoved(stored, base.items[b].value, at.element(s, b, unpaired))
		}
	}

	// An element of prev that is no element of base is one that the type skips, unless
	// base has an element that was not found in prev.
	var skipped []int
	incomplete := at.probe != nil && slices.Contains(source, unpaired)
	for s, it := range prev.items {
		switch {
		case used[s]:
		case incomplete:
			if len(fresh.items) > 0 {
				m.doubt(it.value, at.element(s, unpaired, unpaired))
			}
		case at.care < freshForm || at.probe != nil && at.probe.unknownIn(it.value, nil) != nil:
			m.carried++
			skipped = append(skipped, s)
		}
	}

	start, count := m.open(prev), 0
	writeSkipped := func(upTo int) {
		for ; len(skipped) > 0 && skipped[0] <= max(upTo, count); skipped = skipped[1:] {
			count++
			m.item(prev, start, nil)
			m.write(prev.items[skipped[0]].value.raw)
		}
	}
	for f, b := range pairs.from {
		writeSkipped(0)
		count++
		m.item(prev, start, nil)
		if b == unpaired || pairs.unsure[b] {
			m.noteAdded(fresh.items[f].value, at)
		}
		if b == unpaired || source[b] == unpaired || pairs.unsure[b] && m.lost != nil {
			m.write(fresh.items[f].value.raw)
			continue
		}
		element := at.element(source[b], b, f)
		element.allKnown = at.allKnown || pairs.unsure[b]
		m.value(prev.items[source[b]].value, base.items[b].value, fresh.items[f].value, element)
	}
	writeSkipped(len(prev.items))
	m.close(prev, start)
}

// locate returns, for each element of base, the index in prev that it was decoded from,
// or unpaired.
func locate(prev, base *node, at place) []int {
	sameLength := len(prev.items) == len(base.items)
	if at.probe != nil && (!sameLength || len(prev.items) > 1) {
		m := matchStored(values(prev.items), values(base.items), at.probe)
		b := slices.Index(m.from, unpaired)
		if b >= 0 && sameLength && !slices.Contains(m.from[b+1:], unpaired) {
			m.from[b] = slices.Index(m.taken, false) // the only two that are left
			return m.from
		}
		if b < 0 || !sameLength || !readsAlone(prev, base, at) {
			return m.from
		}
	}
	source := slices.Repeat([]int{unpaired}, len(base.items))
	for i := range min(len(prev.items), len(base.items)) { // a Go array pads a short prev and cuts a long one
		source[i] = i
	}
	return source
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
