package jsoncodec

import (
	"cmp"
	"reflect"
	"slices"
)

// A field is one member of an object, in each of the three texts. One that is only in
// prev is unwritten: it is unknown, or an alias, or a zero that the type omits.
type field struct {
	name              string
	rawName           []byte // as in fresh
	prev, base, fresh *node  // nil where it is absent
	stored            int    // the index of prev among its object's members
}

func (f *field) unwritten() bool { return f.base == nil && f.fresh == nil }

// members merges three objects. omitted says that base was left out of its parent, so
// that its members are not defaults that prev relied on.
func (m *merger) members(prev, base, fresh *node, at place, omitted bool) {
	member, fields := at.members(), alignFields(prev, base, fresh, at)
	if at.probe != nil {
		fields = m.followRenames(fields, at, member)
	}
	if at.care < freshForm {
		position := func(f *field) int {
			if f.prev == nil && !m.addedFirst {
				return len(prev.items)
			}
			return f.stored
		}
		slices.SortStableFunc(fields, func(a, b *field) int { return cmp.Compare(position(a), position(b)) })
	}

	start, added, kept, keyed := m.open(prev), 0, 0, at.old.Kind() != reflect.Struct && base.mapLike()
	for _, f := range fields {
		switch {
		case f.unwritten():
			if m.keepsMember(f, at, member(f.name)) {
				kept = 1
				m.item(prev, start, prev.items[f.stored].rawName)
				m.write(f.prev.raw)
			}
		case f.fresh == nil && f.prev.nested():
			gone, before := member(f.name), m.progress
			m.noteRemoved(f.prev, f.base, gone)
			if empty := emptied(f, gone, keyed); empty != nil {
				m.item(prev, start, prev.items[f.stored].rawName)
				m.value(f.prev, f.base, empty, gone)
			}
			if m.carried == before.carried { // it holds nothing that would be missed
				m.progress = before
			}
		case f.fresh == nil:
		case f.prev != nil:
			name, was := f.rawName, prev.items[f.stored]
			if at.care < freshForm && (was.name == f.name || fold(was.name) == fold(f.name) || equal(f.base, f.fresh)) {
				name = was.rawName
			}
			m.item(prev, start, name)
			m.value(f.prev, f.base, f.fresh, member(f.name))
		case !omitted && staysAbsent(f, at):
		default:
			added = 1
			if f.base == nil {
				m.noteAdded(f.fresh, at)
			}
			m.item(prev, start, f.rawName)
			m.write(f.fresh.raw)
		}
	}
	m.close(prev, start)
	if at.probe != nil {
		m.mixed += added * kept
	}
}

// staysAbsent reports whether a member that prev lacks is left out of the result too.
// Writing out a zero that the caller did not set would override another program's default.
func staysAbsent(f *field, at place) bool {
	return equal(f.base, f.fresh) && (at.care == keepForm || at.care < freshForm && f.fresh.zero())
}

// keepsMember decides on an unwritten member of the object at a place.
func (m *merger) keepsMember(f *field, at, member place) bool {
	switch {
	case indirect(member.old, false).IsValid() && member.new.Kind() == reflect.Pointer && member.new.IsNil():
		return false // omitted as zero before the edit, and removed by it
	case at.probe == nil && member.old.IsValid() && !f.prev.nested():
		return at.care == keepForm // a zero that the type omits
	case at.probe != nil && at.care >= dropAliases && at.probe.reads(f.prev) && at.probe.unknownIn(f.prev, nil) == nil:
		return false
	}
	m.carried++
	return true
}

// emptied is for a member that base has and fresh lacks. If the caller only emptied it,
// and omitzero left it out, it returns its new value. If it was removed, it returns nil.
// keyed says that the names beside it look like the keys of a map.
func emptied(f *field, at place, keyed bool) *node {
	switch now := indirect(at.new, true); {
	case now.Kind() == reflect.Struct || now.Kind() == reflect.Array ||
		(now.Kind() == reflect.Map || now.Kind() == reflect.Slice) && now.Len() > 0:
		if fresh := written(at.new); fresh != nil && (fresh.kind != scalar || f.prev.kind != object) {
			return fresh
		}
	case at.probe == nil || at.old.IsValid() || keyed || f.prev.kind != object || !at.probe.omitsEmpty(f):
		return nil
	}
	return parse([]byte("{}"))
}

// followRenames finds the objects and arrays that the type reads under one name and
// writes under another, and joins the two fields of each.
func (m *merger) followRenames(fields []*field, at place, member func(string) place) []*field {
	// Unknown data is stranded under the old name if the new name is written beside it.
	strands := func(f *field) bool {
		return f.prev == nil && !staysAbsent(f, at) && (f.base.nested() || f.fresh.nested())
	}
	if !slices.ContainsFunc(fields, strands) {
		return fields
	}
	var sources, targets []*field
	var stored, bases []*node
	alike := map[uint64]int{}
	for _, f := range fields {
		if f.prev == nil && f.base.nested() {
			targets, bases = append(targets, f), append(bases, f.base)
			alike[f.base.sum]++
		} else if f.unwritten() && f.prev.nested() && at.probe.reads(f.prev) {
			sources, stored = append(sources, f), append(stored, f.prev)
		}
	}
	for b, s := range matchStored(stored, bases, at.probe).from {
		if s != unpaired && alike[bases[b].sum] == 1 {
			targets[b].prev, targets[b].stored, sources[s].prev = stored[s], sources[s].stored, nil
		}
	}
	targets = slices.DeleteFunc(slices.Clone(fields), func(f *field) bool { return !strands(f) })
	for _, source := range sources {
		// A struct that omitzero leaves out is read too, but feeds no other field.
		if source.prev != nil && slices.ContainsFunc(targets, func(f *field) bool { return at.probe.feeds(source.prev, f) }) {
			m.doubt(source.prev, member(source.name))
		}
	}
	return slices.DeleteFunc(fields, func(f *field) bool { return f.unwritten() && f.prev == nil })
}

// alignFields lists the members of three objects, in fresh's order.
func alignFields(prev, base, fresh *node, at place) (fields []*field) {
	exact, folded := map[string]*field{}, map[string]*field{}
	named := func(it item) *field {
		if exact[it.name] == nil {
			exact[it.name] = &field{name: it.name, rawName: it.rawName, stored: unpaired}
			fields = append(fields, exact[it.name])
		}
		return exact[it.name]
	}
	for _, it := range fresh.items {
		named(it).fresh = it.value
	}
	for _, it := range base.items {
		named(it).base = it.value
	}
	if at.probe != nil {
		at.probe.survey(prev)
		for _, f := range slices.Backward(fields) {
			folded[fold(f.name)] = f
		}
	}
	for i, it := range prev.items {
		f := exact[it.name]
		if f == nil && at.probe == nil {
			if name, ok := writtenName(at.old, it); ok {
				f = exact[name]
			}
		} else if f == nil && folded[fold(it.name)] != nil && at.probe.reads(it.value) { // it may tell letter cases apart
			f = folded[fold(it.name)]
		}
		switch {
		case f == nil:
			fields = append(fields, &field{name: it.name, prev: it.value, stored: i})
		case at.old.Kind() == reflect.Map:
			f.prev, f.stored = it.value, i
		default:
			f.prev, f.stored = overlay(f.prev, it.value), i
		}
	}
	return fields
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
