package jsoncodec

import (
	"bytes"
	"encoding/json"
	"reflect"
)

// A site stands for all members that have one name, in objects that have one
// name. A type treats them alike, so one experiment answers for them all.
type site struct{ parent, name string }

// A probe finds out which members a type with its own marshaler or unmarshaler
// reads. It replaces a member's value with one that fits no field: if the type
// decodes the same value as before, the member is unknown to it.
type probe struct {
	typ    reflect.Type
	prev   *node
	budget *int // the bytes that the probes of one edit may still decode

	read     map[site]bool // nil until the first question
	outcomes map[experiment]bool
	baseline reading[any]
	size     int
	usable   bool // whether the type decodes prev outside of its parent
}

const misfit = `[0.5772156649]`

// Each experiment decodes the type's whole value, so those of one edit stop after this
// many times the edit's size, or this many bytes, whichever is more.
const (
	probeSteps = 128
	probeBytes = 16 << 20
)

func newProbe(t reflect.Type, prev *node, budget *int) *probe {
	setSites(prev, "", nil)
	return &probe{typ: t, prev: prev, budget: budget}
}

// setSites sets the site of each member under n, and adds it to sites if not nil.
func setSites(n *node, name string, sites map[site]bool) {
	keyed := n.mapLike()
	for _, it := range n.items {
		inner := name
		if n.kind == object {
			it.value.site = site{name, it.name}
			if sites != nil {
				sites[it.value.site] = true
			}
			inner = it.name
			if keyed {
				inner = name + "*"
			}
		}
		setSites(it.value, inner, sites)
	}
}

func (p *probe) start() {
	if p.read != nil {
		return
	}
	p.read, p.outcomes = map[site]bool{}, map[experiment]bool{}
	text := substitute(nil, p.prev, site{}, nil)
	p.size = len(text)
	p.baseline, p.usable = readAs(p.typ, text)
	if p.usable {
		// What the type writes, it knows.
		setSites(parse(p.baseline.text), "", p.read)
	}
}

// reads reports whether the type reads the member whose value is n. If the budget
// is spent it says no, which errs on the side of keeping the member.
func (p *probe) reads(n *node) bool {
	p.start()
	read, ok := p.read[n.site]
	if !ok && p.usable && *p.budget > 0 {
		*p.budget -= p.size
		got, decoded := readAs(p.typ, substitute(nil, p.prev, n.site, []byte(misfit)))
		read = !decoded || !got.same(p.baseline)
		p.read[n.site] = read
	}
	return read
}

// An experiment gives the members at a site another value, and looks at how the type
// then writes the members with some name.
type experiment struct {
	source site
	target string
}

// compare runs an experiment, unless it has been run. differs is told how many of the
// target's members there were, and the sum of their hashes, before and after. If the
// experiment cannot be run, the answer is otherwise.
func (p *probe) compare(e experiment, with []byte, otherwise bool, differs func(before, after tally) bool) bool {
	p.start()
	outcome, ok := p.outcomes[e]
	if ok {
		return outcome
	}
	outcome = otherwise
	if p.usable && *p.budget > 0 {
		text := substitute(nil, p.prev, e.source, with)
		*p.budget -= max(len(text), p.size)
		if got, ok := readAs(p.typ, text); ok {
			outcome = differs(tally{}.add(parse(p.baseline.text), e.target), tally{}.add(parse(got.text), e.target))
		}
	}
	p.outcomes[e] = outcome
	return outcome
}

// feeds reports whether the type may read source, which it is known to read, into the
// field target: whether the target changes when source is given the target's new value.
func (p *probe) feeds(source *node, target *field) bool {
	// If the two differ in form, the target's old value still came from somewhere.
	return equal(target.base, target.fresh) ||
		p.compare(experiment{source.site, target.name}, target.fresh.raw, target.base.nested() || *p.budget <= 0,
			func(before, after tally) bool { return before != after })
}

// omitsEmpty reports whether the type leaves out the object f when it is empty, as it
// does a struct under omitzero, but not a pointer.
func (p *probe) omitsEmpty(f *field) bool {
	return p.compare(experiment{f.prev.site, f.name}, []byte("{}"), true,
		func(before, after tally) bool { return after.count < before.count })
}

// A tally sums up the members that have one name.
type tally struct{ count, sum uint64 }

func (t tally) add(n *node, name string) tally {
	for _, it := range n.items {
		t = t.add(it.value, name)
		if n.kind == object && it.name == name {
			t = tally{t.count + 1, t.sum + it.value.sum}
		}
	}
	return t
}

// survey saves an experiment for each key of a large map whose keys the type
// respells: if it reads a sample of the names, it is taken to read them all.
func (p *probe) survey(n *node) {
	const large, sample = 64, 8
	if n.kind != object || len(n.items) <= large {
		return
	}
	p.start()
	var open []*node
	for _, it := range n.items {
		if _, ok := p.read[it.value.site]; !ok {
			open = append(open, it.value)
		}
	}
	if len(open) <= large {
		return
	}
	for i := range sample {
		if !p.reads(open[i*(len(open)-1)/(sample-1)]) {
			return
		}
	}
	for _, member := range open {
		p.read[member.site] = true
	}
}

// unknownIn returns the path of a member that the type does not read, under n, which is
// at a path. It returns nil if there is none.
func (p *probe) unknownIn(n *node, at *path) *path {
	p.survey(n)
	for i, it := range n.items {
		inner := &path{parent: at, index: i}
		if n.kind == object {
			inner.name, inner.index = it.name, -1
			if !p.reads(it.value) {
				return inner
			}
		}
		if found := p.unknownIn(it.value, inner); found != nil {
			return found
		}
	}
	return nil
}

// substitute appends n to out. If with is not nil, it becomes the value of each
// member at the site.
func substitute(out []byte, n *node, at site, with []byte) []byte {
	if n.kind == scalar {
		return append(out, n.raw...)
	}
	out = append(out, n.brackets()[0])
	for i, it := range n.items {
		if i > 0 {
			out = append(out, ',')
		}
		if n.kind == object {
			out = append(append(out, it.rawName...), ':')
		}
		if n.kind == object && with != nil && it.value.site == at {
			out = append(out, with...)
		} else {
			out = substitute(out, it.value, at, with)
		}
	}
	return append(out, n.brackets()[1])
}

// readAs returns what the type t makes of text. An unmarshaler that panics on
// a text that we made up has only rejected it.
func readAs(t reflect.Type, text []byte) (r reading[any], ok bool) {
	defer func() { ok = recover() == nil && ok }()
	r.value = reflect.New(t).Interface()
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.UseNumber()
	err := dec.Decode(r.value)
	if err == nil {
		r.text, err = marshal(r.value)
	}
	return r, err == nil
}
