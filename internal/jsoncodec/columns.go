package jsoncodec

import (
	"hash/maphash"
	"reflect"
	"slices"
	"strings"
)

// A column is one member in all the elements of an array, or their first few members
// taken together, as a topic and a partition number are.
type column struct {
	name    string  // empty unless it is a single member of the elements themselves
	values  []*node // in the old elements that have it, if it is a single member
	missing int     // old elements that lack it, or repeat another's value
	links   []link
}

// A link joins an old and a new element that have no equal, and alone have some value.
type link struct{ b, f int }

// distinct reports whether c tells all the old elements apart.
func (c *column) distinct() bool { return c.missing == 0 }

func (c *column) text() bool { return len(c.values) > 0 && c.values[0].raw[0] == '"' }

// leadingMembers is how many members may form one column.
const leadingMembers = 3

// A cell is an element's value in a column.
type cell struct {
	column, value uint64 // hashes
	item                 // zero if the column has several members
	telling       bool   // whether two elements are unlikely to have it by chance
}

// cells appends the cells of n, which is an element or an object in one.
func cells(out []cell, n *node, path uint64) []cell {
	for i, it := range n.items {
		column := mix(path, maphash.String(seed, it.name), 0)
		if n.kind == array { // a tuple, whose positions serve as names
			column += uint64(i)
		}
		if path != 0 {
			it.name = ""
		}
		if it.value.kind == object {
			out = cells(out, it.value, column)
		} else {
			out = append(out, cell{column, it.value.sum, it, !it.value.zero() && string(it.value.raw) != "true"})
		}
	}
	return out
}

// row returns the cells of an element, reusing buffer.
func row(buffer []cell, element *node) []cell {
	all := cells(buffer[:0], element, 0)
	var lead cell
	for i, c := range all[:min(leadingMembers, max(len(all)-1, 0))] {
		lead = cell{column: mix(lead.column, c.column, 1), value: mix(lead.value, c.value, 1), telling: lead.telling || c.telling}
		if i > 0 {
			all = append(all, lead)
		}
	}
	return all
}

// columns returns the columns of the old elements, in the order of their members.
func (p *pairing) columns() (columns []*column) {
	type holders struct{ olds, news, f int } // how many elements have a value, and the last new one
	byID, byValue := map[uint64]*column{}, make(map[[2]uint64]holders, 2*len(p.base))
	var buffer []cell
	for _, element := range p.base {
		buffer = row(buffer, element.value)
		for _, c := range buffer {
			if byID[c.column] == nil {
				byID[c.column] = &column{name: c.name, missing: len(p.base)}
				columns = append(columns, byID[c.column])
			}
			column, key := byID[c.column], [2]uint64{c.column, c.value}
			olds := byValue[key].olds
			byValue[key] = holders{olds: olds + 1}
			column.missing -= 1 - min(olds, 1)
			if c.item.value != nil {
				column.values = append(column.values, c.item.value)
			}
		}
	}
	for f, element := range p.fresh {
		if p.from[f] != unpaired {
			continue // it has only the values of its old self, which are counted
		}
		buffer = row(buffer, element.value)
		for _, c := range buffer {
			key := [2]uint64{c.column, c.value}
			byValue[key] = holders{byValue[key].olds, byValue[key].news + 1, f}
		}
	}
	for b, element := range p.base {
		if p.to[b] != unpaired {
			continue
		}
		buffer = row(buffer, element.value)
		for _, c := range buffer {
			column, h := byID[c.column], byValue[[2]uint64{c.column, c.value}]
			if h.olds == 1 && h.news == 1 && (c.telling || column.numbersFromZero(column == columns[0])) {
				column.links = append(column.links, link{b, h.f})
			}
		}
	}
	return columns
}

// nameMembers are the members that are taken to name an element, the surest first.
var nameMembers = []string{"id", "uid", "uuid", "key", "name"}

// namesDiffer reports whether two elements disagree in the surest of nameMembers that both
// have. An old element whose name is blank may be given one.
func namesDiffer(old, fresh *node) bool {
	for _, name := range nameMembers {
		isName := func(it item) bool { return strings.EqualFold(it.name, name) }
		b, f := slices.IndexFunc(old.items, isName), slices.IndexFunc(fresh.items, isName)
		if b < 0 || f < 0 {
			continue
		}
		if was := old.items[b].value; string(was.raw) != `""` && string(was.raw) != "null" {
			return !equal(was, fresh.items[f].value)
		}
	}
	return false
}

// numbersFromZero reports whether a zero in c is an element's number, and not a member
// that nobody set. first says that c is the elements' first member.
func (c *column) numbersFromZero(first bool) bool {
	return c.distinct() && len(c.values) > 1 &&
		(strings.EqualFold(c.name, "id") || first && string(c.values[0].raw) == "0" && string(c.values[1].raw) == "1")
}

// nameColumn returns the column that names the elements, or nil. It is certain if it is
// one of nameMembers. Otherwise it is the first that tells the elements apart, unless
// that is a number and a later one is text: either could then be the name.
func nameColumn(columns []*column) (name *column, certain bool) {
	distinct := slices.DeleteFunc(slices.Clone(columns), func(c *column) bool { return !c.distinct() })
	for _, name := range nameMembers {
		if i := slices.IndexFunc(distinct, func(c *column) bool { return strings.EqualFold(c.name, name) }); i >= 0 {
			return distinct[i], true
		}
	}
	if len(distinct) == 0 || slices.IndexFunc(distinct, (*column).text) > 0 {
		return nil, false
	}
	return distinct[0], false
}

// mapKey returns the column whose values are the keys of the Go map that the array was
// written from, or nil. That map is the value here, or a field of the type that wrote it.
func mapKey(columns []*column, at place) *column {
	candidates := []reflect.Value{at.old}
	for _, holder := range []reflect.Value{at.old, at.writer} {
		if holder.Kind() == reflect.Struct && !isList(at.old) {
			for _, value := range holder.Fields() {
				candidates = append(candidates, indirect(value, true))
			}
		}
	}
	for _, m := range candidates {
		if m.Kind() != reflect.Map {
			continue
		}
		entry := memberValues(m)
		isNoKey := func(n *node) bool { return n.kind != scalar || !entry(n.text()).IsValid() }
		for _, c := range columns {
			if c.distinct() && len(c.values) == max(m.Len(), 1) && !slices.ContainsFunc(c.values, isNoKey) {
				return c
			}
		}
	}
	return nil
}
