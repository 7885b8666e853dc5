package jsoncodec

import (
	"cmp"
	"math"
	"reflect"
	"slices"
)

const unpaired = -1

// A pairing says which new element each old element of an array became.
type pairing struct {
	base, fresh []item
	from, to    []int // by index in fresh, and by index in base: the other, or unpaired
	// unsure marks, by index in base, the elements that may have been edited into one that
	// is not shown to be the same. If one of them holds unknown data, the edit fails.
	unsure []bool
}

// pairElements pairs equal elements, and then those that a member shows to be the same.
// ordered says that the array is a Go slice or array in its own order, so that a
// position means something. A position alone shows nothing, though.
func pairElements(base, fresh []item, at place, ordered bool) *pairing {
	p := &pairing{
		base: base, fresh: fresh, unsure: make([]bool, len(base)),
		from: slices.Repeat([]int{unpaired}, len(fresh)), to: slices.Repeat([]int{unpaired}, len(base)),
	}
	if at.new.Kind() == reflect.Array && at.new.IsZero() { // emptied, as a struct can be
		for i := range min(len(base), len(fresh)) {
			p.pair(i, i)
		}
		return p
	}
	p.byEquality()
	if !slices.Contains(p.from, unpaired) || !slices.Contains(p.to, unpaired) {
		return p
	}
	if settled := p.byMembers(at, ordered); !settled {
		p.suspectReplaced()
	}
	// An unsure element holds no unknown data, or fails the edit. A pair keeps its layout.
	for i := range min(len(base), len(fresh)) {
		if p.unsure[i] {
			p.pair(i, i)
		}
	}
	return p
}

// pair links two elements if both are free.
func (p *pairing) pair(b, f int) {
	if p.to[b] == unpaired && p.from[f] == unpaired {
		p.from[f], p.to[b] = b, f
	}
}

// byEquality pairs equal elements in order.
func (p *pairing) byEquality() {
	olds := make(map[uint64][]int, len(p.base))
	for b, it := range p.base {
		olds[it.value.sum] = append(olds[it.value.sum], b)
	}
	for f, it := range p.fresh {
		if free := olds[it.value.sum]; len(free) > 0 {
			p.pair(free[0], f)
			olds[it.value.sum] = free[1:]
		}
	}
}

// suspectTwins marks twins, which are equal but for unknown data, if only some of them
// are left as they were: nothing says which. source leads from base to prev.
func (p *pairing) suspectTwins(prev []item, source []int) {
	gone := map[uint64]*node{} // by its sum in base, a stored element that was edited or removed
	for b, s := range source {
		if s != unpaired && !p.intact(b) {
			gone[p.base[b].value.sum] = prev[s].value
		}
	}
	left, differ := map[uint64]bool{}, map[uint64]bool{}
	for b, s := range source {
		if sum := p.base[b].value.sum; s != unpaired && gone[sum] != nil {
			left[sum] = left[sum] || p.intact(b)
			differ[sum] = differ[sum] || !equal(gone[sum], prev[s].value)
		}
	}
	for b, it := range p.base {
		p.unsure[b] = p.unsure[b] || left[it.value.sum] && differ[it.value.sum]
	}
}

func (p *pairing) intact(b int) bool {
	return p.to[b] != unpaired && equal(p.base[b].value, p.fresh[p.to[b]].value)
}

// gaps numbers the stretches between the elements that are surely paired, and returns
// the stretch of each old and each new element. If their order has changed, or means
// nothing, all are in one.
func (p *pairing) gaps(ordered bool) (old, fresh []int) {
	old, fresh = make([]int, len(p.base)), make([]int, len(p.fresh))
	sure := slices.DeleteFunc(slices.Clone(p.from), func(b int) bool { return b == unpaired || p.unsure[b] })
	if !ordered || !slices.IsSorted(sure) {
		return old, fresh
	}
	for b := range old {
		old[b], _ = slices.BinarySearch(sure, b)
	}
	for f := range fresh {
		fresh[f], _ = slices.BinarySearchFunc(sure, f, func(b, f int) int { return p.to[b] - f })
	}
	return old, fresh
}

// suspectReplaced marks the old elements that have no pair, if there is a new one that any
// of them may have become. Its position says nothing, since the caller may have sorted the list.
func (p *pairing) suspectReplaced() {
	if !slices.ContainsFunc(p.from, func(b int) bool { return b == unpaired || p.unsure[b] }) {
		return
	}
	for b, f := range p.to {
		p.unsure[b] = p.unsure[b] || f == unpaired
	}
}

// byMembers pairs elements that have the same value in a column. Where columns disagree,
// the one that pairs more elements wins, and a tie leaves them unsure. It reports whether
// the elements are a Go map's, whose keys settle what was removed and what was added.
func (p *pairing) byMembers(at place, ordered bool) (settled bool) {
	columns := p.columns()
	name, certain := nameColumn(columns)
	if key := mapKey(columns, at); key != nil && !ordered {
		columns, name, certain, settled = []*column{key}, key, true, true
	}
	type claim struct {
		link
		strength int
		trusted  bool
	}
	var claims []claim
	sameLength := len(p.base) == len(p.fresh)
	oldGap, newGap := p.gaps(ordered)
	for _, c := range columns {
		for _, l := range c.links {
			// Only its name follows an element to another position. A port or a weight
			// that turns up there may have been given to a newcomer.
			inPlace := sameLength && l.b == l.f || !sameLength && oldGap[l.b] == newGap[l.f]
			claim := claim{l, 2 * len(c.links), c == name || ordered && inPlace || !ordered && isList(at.old) && c.distinct()}
			switch {
			case c == name && certain:
				claim.strength = math.MaxInt
			case namesDiffer(p.base[l.b].value, p.fresh[l.f].value):
				claim.strength, claim.trusted = 0, false
			case c == name && ordered && !sameLength:
				claim.strength++ // the positions are in doubt, and the name is not
			case ordered && !claim.trusted:
				claim.strength = 0
			}
			claims = append(claims, claim)
		}
	}
	slices.SortStableFunc(claims, func(x, y claim) int { return cmp.Compare(y.strength, x.strength) })
	strength := make([]int, len(p.base))
	for _, c := range claims {
		if p.to[c.b] == unpaired && p.from[c.f] == unpaired {
			p.pair(c.b, c.f)
			strength[c.b], p.unsure[c.b] = c.strength, p.unsure[c.b] || !c.trusted
		}
		for _, rival := range []int{c.b, p.from[c.f]} {
			if rival != unpaired && p.to[c.b] != c.f && p.to[rival] != unpaired && strength[rival] == c.strength {
				p.unsure[rival], p.unsure[c.b] = true, true
			}
		}
	}
	return settled
}
