package jsoncodec

// moves notices a value that leaves one array or object and turns up in another
// place, under a marshaler that hides the Go value. The caller may have edited one
// element, which the marshaler files by a field, or removed one and added its like.
type moves struct {
	removed []removal
	added   map[content]bool
}

// A content names a value under one type that marshals itself.
type content struct {
	probe *probe
	sum   uint64
}

type removal struct {
	base *node
	doubt
}

// remove records that the result has no place for prev, which was read as base.
func (m *moves) remove(prev, base *node, at place) {
	if at.writer.IsValid() {
		m.removed = append(m.removed, removal{base, doubt{prev, at}})
	}
}

// add records that fresh comes from nothing in prev.
func (m *moves) add(fresh *node, at place) {
	if !at.writer.IsValid() {
		return
	}
	if m.added == nil {
		m.added = map[content]bool{}
	}
	for _, n := range movable(fresh) {
		m.added[content{at.probe, n.sum}] = true
	}
}

// doubts returns the removed values that were also added.
func (m *moves) doubts() (doubts []doubt) {
	for _, r := range m.removed {
		for _, n := range movable(r.base) {
			if m.added[content{r.at.probe, n.sum}] {
				doubts = append(doubts, r.doubt)
				break
			}
		}
	}
	return doubts
}

// movable returns n and, since a list may come or go with its only element, the
// elements of n. It leaves out what cannot hold unknown data.
func movable(n *node) (nodes []*node) {
	if !n.nested() {
		return nil
	}
	for _, it := range n.items {
		if n.kind == array && it.value.nested() {
			nodes = append(nodes, it.value)
		}
	}
	return append(nodes, n)
}
