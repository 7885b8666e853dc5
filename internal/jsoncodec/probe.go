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
	fed      map[feed]bool
	baseline reading[any]
	size     int
	usable   bool // whether the type decodes prev outside of its parent
}

const misfit = `[0.5772156649]`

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
			if inner = it.name; keyed {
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
	p.read, p.fed = map[site]bool{}, map[feed]bool{}
	text := substitute(nil, p.prev, site{}, nil)
	p.size = len(text)
	if p.baseline, p.usable = readAs(p.typ, text); p.usable {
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

// A feed is a member that is read into a field that is written under another name.
type feed struct {
	source site
	target string
}

// feeds reports whether the type may read source, which it is known to read, into
// the field target. It gives source the target's new value, and sees whether the
// target changes.
func (p *probe) feeds(source *node, target *field) bool {
	key := feed{source.site, target.name}
	if fed, ok := p.fed[key]; ok {
		return fed
	}
	if *p.budget <= 0 {
		return true
	}
	with := []byte(source.brackets())
	if target.fresh != nil {
		with = target.fresh.raw
	}
	text := substitute(nil, p.prev, source.site, with)
	*p.budget -= max(len(text), p.size)
	if got, ok := readAs(p.typ, text); ok {
		p.fed[key] = sumOf(parse(got.text), target.name) != sumOf(parse(p.baseline.text), target.name)
	} else {
		// The two differ in form. The target's old value came from somewhere.
		p.fed[key] = target.base.nested()
	}
	return p.fed[key]
}

// sumOf adds up the hashes of the members under n that have the given name.
func sumOf(n *node, name string) (sum uint64) {
	for _, it := range n.items {
		if sum += sumOf(it.value, name); n.kind == object && it.name == name {
			sum += it.value.sum
		}
	}
	return sum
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

// unknownIn returns the name of a member under n that the type does not read.
func (p *probe) unknownIn(n *node) (name string, found bool) {
	p.survey(n)
	for _, it := range n.items {
		if n.kind == object && !p.reads(it.value) {
			return it.name, true
		}
		if name, found := p.unknownIn(it.value); found {
			return name, true
		}
	}
	return "", false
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
