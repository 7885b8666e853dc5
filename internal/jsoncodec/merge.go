package jsoncodec

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/metacache/metacache/internal/unplaced"
)

var errMisplaced = errors.New("the edit could lose or misplace unknown data")

// A care says how much of prev's form a merge gives up, so that the result decodes
// to the new value. Each level includes the one before. None gives up unknown data.
type care int

const (
	// keepForm changes only what the caller changed.
	keepForm care = iota
	// dropAliases drops, from the objects that changed, the members that the type
	// reads but does not write, such as a former name. It writes out their defaults.
	dropAliases
	// spellOut does that in unchanged objects too, whose defaults may come from a
	// member that changed.
	spellOut
	// freshForm takes names, order, zeros and spellings from fresh.
	freshForm
)

// merge returns prev, changed as base was changed into fresh. The result is fresh
// itself, or has satisfied sound, which reports whether a text decodes to the new value.
func merge(prev, base, fresh []byte, root place, sound func([]byte) bool) ([]byte, error) {
	m := &merger{probes: map[*node]*probe{}, budget: max(probeBytes, probeSteps*(len(prev)+len(fresh)))}
	prevTree, baseTree, freshTree := parse(prev), parse(base), parse(fresh)
	write := func(at place) { m.value(prevTree, baseTree, freshTree, at) }
	if !m.attempt(write, root, sound) {
		m.careful = true
		m.escalate(write, prevTree, freshTree, root, sound)
	}
	before := prev[:len(prev)-len(bytes.TrimLeft(prev, whitespace))]
	merged := slices.Concat(before, m.out, prev[len(before)+len(prevTree.raw):])
	if m.lost != nil {
		return nil, &unplaced.Error{Cause: m.lost, Without: merged}
	}
	return merged, nil
}

// A merger writes the result of a merge.
type merger struct {
	progress
	// careful makes each type with its own JSON methods check its part of the result,
	// and raise the care for that part alone. It is set once a first attempt has failed.
	careful bool
	// addedFirst writes new members before stored ones, instead of after them.
	addedFirst bool

	probes map[*node]*probe // by the stored value, so that attempts share experiments
	budget int              // the bytes that probes may still decode

	// What has left one place, and turned up in another, under the current probe.
	removed []removal
	added   map[uint64]bool
}

// progress is the part of a merger that is rolled back when output is discarded.
type progress struct {
	out     []byte
	lost    error // names the first unknown member that out has no place for
	carried int   // pieces of prev in out that may hold unknown data
	mixed   int   // objects under a probe that got both a new member and an unwritten one
}

// attempt calls write, and keeps what it wrote only if that is sound.
func (m *merger) attempt(write func(place), at place, sound func([]byte) bool) bool {
	before := m.progress
	write(at)
	after, ok := m.progress, sound(m.out[len(before.out):])
	// A member that looks unknown may be another spelling of an added one, and be
	// harmless only because the later wins. The opposite order exposes it.
	if ok && after.mixed > before.mixed && !m.addedFirst {
		m.progress, m.addedFirst = progress{}, true
		write(at)
		ok, m.addedFirst = sound(m.out), false
	}
	m.progress = before
	if ok {
		m.progress = after
	}
	return ok
}

// escalate makes attempts with more and more care. If none is sound, it writes fresh.
func (m *merger) escalate(write func(place), prev, fresh *node, at place, sound func([]byte) bool) {
	for ; at.care <= freshForm; at.care++ {
		if m.attempt(write, at, sound) {
			return
		}
	}
	m.doubt(prev, at)
	m.write(fresh.raw)
}

// doubt fails the edit if prev holds unknown data. The caller of Encode may not have
// removed prev, but nothing shows where it is in the new value.
func (m *merger) doubt(prev *node, at place) {
	if m.lost != nil || at.allKnown || !prev.nested() {
		return
	}
	p := at.probe
	if p == nil && at.old.IsValid() {
		p = newProbe(at.old.Type(), prev, &m.budget)
	}
	if p == nil {
		return // an interface or a raw message, which takes in everything
	}
	if member := p.unknownIn(prev, at.path); member != nil {
		m.carried++
		m.lost = fmt.Errorf("%w: %v: the type does not know %q, and nothing shows where the object that holds it is in the new value; "+
			"add the field to the type, remove that object in an edit of its own, or drop all unknown fields with cache.Replace",
			errMisplaced, member, member.name)
	}
}

// value writes fresh, spelled as prev where it can be. base is nil if the type left
// prev out when marshaling, as omitempty does.
func (m *merger) value(prev, base, fresh *node, at place) {
	unchanged := equal(base, fresh) && prev.raw != nil
	switch {
	case unchanged && equal(prev, fresh):
		m.write(prev.raw)
	case unchanged && (at.care < spellOut || at.care < freshForm && prev.kind == scalar):
		m.carried += min(len(prev.items), 1)
		m.write(prev.raw)
	case prev.kind == scalar || string(fresh.raw) == "null" && !unchanged:
		m.write(fresh.raw)
	default:
		before := m.progress
		m.enter(prev, base, fresh, at)
		if unchanged && m.lost != nil && before.lost == nil { // better not spelled out than refused
			m.progress = before
			m.carried++
			m.write(prev.raw)
		}
	}
}

// enter starts a probe at the outermost type that has its own JSON methods.
func (m *merger) enter(prev, base, fresh *node, at place) {
	at, custom := at.follow()
	if at.probe != nil || !custom {
		m.container(prev, base, fresh, at)
		return
	}
	if m.probes[prev] == nil {
		m.probes[prev] = newProbe(at.old.Type(), prev, &m.budget)
	}
	at.probe = m.probes[prev]
	write := func(at place) {
		m.removed, m.added = nil, nil
		m.container(prev, base, fresh, at)
		m.doubtMoves()
	}
	if !m.careful {
		write(at)
		return
	}
	want, _ := readAs(at.probe.typ, fresh.raw)
	m.escalate(write, prev, fresh, at, func(text []byte) bool {
		got, ok := readAs(at.probe.typ, text)
		return ok && (got.same(want) || bytes.Equal(got.text, fresh.raw))
	})
}

// container writes a value that is stored as an object or an array.
func (m *merger) container(prev, base, fresh *node, at place) {
	omitted := base == nil
	if omitted {
		base = written(at.old)
	}
	if base == nil || base.kind != fresh.kind && !prev.nested() || string(base.raw) == "null" {
		base = &node{kind: fresh.kind}
	}
	switch {
	case prev.kind != fresh.kind || base.kind != fresh.kind:
		m.doubt(prev, at)
		m.write(fresh.raw)
	case fresh.kind == object:
		m.members(prev, base, fresh, at, omitted)
	default:
		m.elements(prev, base, fresh, at)
	}
}

func (m *merger) write(text []byte) { m.out = append(m.out, text...) }

// open starts an object or an array like prev, and returns where its items begin.
func (m *merger) open(prev *node) (start int) {
	m.out = append(m.out, prev.brackets()[0])
	return len(m.out)
}

// item writes what comes before a value, in prev's layout. An element has no name.
func (m *merger) item(prev *node, start int, rawName []byte) {
	if len(m.out) == start {
		m.write(prev.layout.first)
	} else {
		m.out = append(m.out, ',')
		m.write(prev.layout.between)
	}
	if rawName != nil {
		m.write(rawName)
		m.write(prev.layout.colon)
	}
}

func (m *merger) close(prev *node, start int) {
	if len(m.out) > start {
		m.write(prev.layout.last)
	}
	m.out = append(m.out, prev.brackets()[1])
}

// A removal is a stored value that the result has no place for, under a marshaler that
// hides the Go value. If its like turns up elsewhere, the caller may only have changed
// the field by which the marshaler files it.
type removal struct {
	prev, base *node
	at         place
}

func (m *merger) noteRemoved(prev, base *node, at place) {
	if at.writer.IsValid() && !at.old.IsValid() {
		m.removed = append(m.removed, removal{prev, base, at})
	}
}

func (m *merger) noteAdded(fresh *node, at place) {
	if !at.writer.IsValid() {
		return
	}
	if m.added == nil {
		m.added = map[uint64]bool{}
	}
	for _, n := range movable(fresh) {
		m.added[n.sum] = true
	}
}

func (m *merger) doubtMoves() {
	for _, r := range m.removed {
		if slices.ContainsFunc(movable(r.base), func(n *node) bool { return n.nested() && m.added[n.sum] }) {
			m.doubt(r.prev, r.at)
		}
	}
}

// movable returns n and its elements, since a list may come or go with its only element.
func movable(n *node) []*node {
	if n.kind == array {
		return append(values(n.items), n)
	}
	return []*node{n}
}
