package jsoncodec

import (
	"bytes"
	"reflect"
	"slices"
)

// A field is a member that the type writes, before the edit or after it.
type field struct {
	name              string
	prev, base, fresh *node // nil where it is absent
	stored            int   // the index of prev among its object's members
}

type fieldIndex struct {
	all           []*field
	exact, folded map[string]*field
}

// members plans the merge of three objects. omitted says that base was left out
// of its parent, so that its members are not defaults that prev relied on.
func (p *planner) members(out *plan, base *node, at place, omitted bool) {
	prev, member := out.prev, at.members()
	fields := indexFields(base, out.fresh)
	rest := fields.assign(prev, at)
	if at.probe != nil {
		rest = p.renamed(out, fields, rest, at, member)
	}

	out.merged, out.order = true, p.form()
	for _, it := range out.fresh.items {
		f := fields.exact[it.name]
		pt := part{rawName: it.rawName, value: asIs(it.value), stored: unpaired}
		if f.prev != nil {
			was := prev.items[f.stored]
			if !bytes.Equal(was.rawName, it.rawName) && (fold(was.name) == fold(it.name) || equal(f.base, it.value)) {
				pt.prevName, pt.spelling = was.rawName, p.form()
			}
			pt.value, pt.stored = p.plan(f.prev, f.base, it.value, member(it.name)), f.stored
		} else if !omitted && equal(f.base, it.value) {
			// Writing out a zero would override another program's default.
			pt.unless = p.form()
		} else if f.base == nil {
			p.moves.add(it.value, at)
		}
		out.parts = append(out.parts, pt)
	}
	keyed := at.old.Kind() == reflect.Map || at.old.Kind() != reflect.Struct && base.mapLike()
	for _, f := range fields.all {
		if f.fresh != nil || !f.prev.nested() {
			continue
		}
		gone := member(f.name)
		if !keyed {
			p.leftOut(out, f, gone)
		}
		if !gone.old.IsValid() {
			p.moves.remove(f.prev, f.base, gone)
		}
	}
	for _, i := range rest {
		it := prev.items[i]
		o := option{stake: keepUnknown, value: it.value, at: member(it.name)}
		if indirect(o.at.old, false).IsValid() && o.at.new.Kind() == reflect.Pointer && o.at.new.IsNil() {
			continue // omitted as zero before the edit, and removed by it
		}
		if at.probe == nil && o.at.old.IsValid() && !it.value.nested() {
			o.stake = keepUnwritten // a zero that the type omits
		} else {
			p.carried++
		}
		out.parts = append(out.parts, part{
			rawName: it.rawName, value: asIs(it.value), stored: i,
			only: p.choose(o), lost: &doubt{it.value, o.at},
		})
	}
}

// leftOut plans a member that base has and fresh lacks. If the caller only
// emptied it, and omitzero left it out, it stays for its unknown members.
func (p *planner) leftOut(out *plan, f *field, at place) {
	pt := part{rawName: out.prev.items[f.stored].rawName, stored: f.stored}
	carried := p.carried
	switch now := indirect(at.new, true); {
	case now.Kind() == reflect.Struct || now.Kind() == reflect.Array ||
		(now.Kind() == reflect.Map || now.Kind() == reflect.Slice) && now.Len() > 0:
		fresh := written(at.new)
		if fresh == nil || fresh.kind == scalar && f.prev.kind == object {
			fresh = parse([]byte("{}"))
		}
		pt.value = p.plan(f.prev, f.base, fresh, at)
		pt.only, pt.lost = p.choose(option{stake: keepEmptied, at: at}), &doubt{f.prev, at.enter(f.prev, p.budget)}
	case at.probe != nil && !at.old.IsValid() && f.prev.kind == object:
		// A marshaler hides the Go value. An object that the caller removed comes
		// back when the result is decoded, and the search then refuses this choice.
		pt.value = p.plan(f.prev, f.base, parse([]byte("{}")), at)
		alike := typedSite{at.probe.typ, f.prev.site}
		if p.emptied[alike] == 0 && p.carried > carried {
			p.emptied[alike] = p.choose(option{stake: keepEmptied, at: at})
		}
		pt.only = p.emptied[alike]
	}
	if p.carried > carried {
		out.parts = append(out.parts, pt)
	}
}

// renamed finds the objects and arrays among rest, the members of prev that match
// no field, that the type reads under one name and writes under another. It
// returns the other members.
func (p *planner) renamed(out *plan, fields fieldIndex, rest []int, at place, member func(string) place) []int {
	var targets []*field
	var bases []*node
	for _, f := range fields.all {
		if f.prev == nil && f.base.nested() {
			targets, bases = append(targets, f), append(bases, f.base)
		}
	}
	// Unknown data is stranded in a source if a changed target takes its place.
	stranding := func(f *field) bool {
		return f.prev == nil && !equal(f.base, f.fresh) && (f.base.nested() || f.fresh.nested())
	}
	if !slices.ContainsFunc(fields.all, stranding) {
		return rest
	}
	var sources []int
	var stored []*node
	for _, i := range rest {
		if it := out.prev.items[i]; it.value.nested() && at.probe.reads(it.value) {
			sources, stored = append(sources, i), append(stored, it.value)
		}
	}
	found := map[int]bool{}
	m := matchStored(stored, bases, at.probe)
	for b, s := range m.from {
		if s != unpaired && !m.twin[b] {
			targets[b].prev, targets[b].stored, found[sources[s]] = stored[s], sources[s], true
		}
	}
	changed := slices.DeleteFunc(slices.Clone(fields.all), func(f *field) bool { return !stranding(f) })
	for s, i := range sources {
		// A struct that omitzero leaves out is read too, but feeds no other field.
		if !found[i] && slices.ContainsFunc(changed, func(f *field) bool { return at.probe.feeds(stored[s], f) }) {
			p.doubt(out, stored[s], member(out.prev.items[i].name))
		}
	}
	return slices.DeleteFunc(rest, func(i int) bool { return found[i] })
}

func indexFields(base, fresh *node) fieldIndex {
	x := fieldIndex{exact: map[string]*field{}, folded: map[string]*field{}}
	for _, it := range base.items {
		x.add(it.name).base = it.value
	}
	for _, it := range fresh.items {
		x.add(it.name).fresh = it.value
	}
	return x
}

func (x *fieldIndex) add(name string) *field {
	if x.exact[name] == nil {
		f := &field{name: name}
		x.exact[name], x.all = f, append(x.all, f)
		if key := fold(name); x.folded[key] == nil {
			x.folded[key] = f
		}
	}
	return x.exact[name]
}

// assign gives each field its member of prev, and returns the indexes of the rest.
func (x *fieldIndex) assign(prev *node, at place) (rest []int) {
	if at.probe != nil {
		at.probe.survey(prev)
	}
	for i, it := range prev.items {
		f := x.find(it, at)
		switch {
		case f == nil:
			rest = append(rest, i)
		case at.old.Kind() == reflect.Map:
			f.prev, f.stored = it.value, i
		default:
			f.prev, f.stored = overlay(f.prev, it.value), i
		}
	}
	return rest
}

// find returns the field that a member of prev stands for, or nil.
func (x *fieldIndex) find(it item, at place) *field {
	if f := x.exact[it.name]; f != nil {
		return f
	}
	if kind := at.old.Kind(); at.probe == nil && (kind == reflect.Struct || kind == reflect.Map) {
		if name, ok := writtenName(at.old.Type(), it.name); ok {
			return x.exact[name]
		}
		return nil
	}
	// An unmarshaler may tell letter cases apart.
	if f := x.folded[fold(it.name)]; f != nil && (at.probe == nil || at.probe.reads(it.value)) {
		return f
	}
	return nil
}

// overlay combines two values of one member as decoding into a struct does:
// objects add up, and otherwise the later wins.
func overlay(earlier, later *node) *node {
	if earlier == nil || earlier.kind != object || later.kind != object {
		return later
	}
	if earlier.raw != nil {
		earlier = &node{kind: object, items: slices.Clone(earlier.items), site: later.site}
	}
	earlier.items, earlier.layout = append(earlier.items, later.items...), later.layout
	return earlier
}
