package jsoncodec

import (
	"cmp"
	"slices"
)

const unpaired = -1

// pairElements returns, for each element of fresh, the index of the element of
// base that it is taken to be a version of, or unpaired. These are the rules
// for a slice that is written in its own order.
func pairElements(base, fresh []item) []int {
	p := pairEqual(base, fresh)
	if slices.Contains(p.from, unpaired) {
		p.bySimilarity()
		p.byPosition()
	}
	return p.from
}

func pairEqual(base, fresh []item) *pairing {
	p := &pairing{
		base:  base,
		fresh: fresh,
		from:  slices.Repeat([]int{unpaired}, len(fresh)),
		taken: make([]bool, len(base)),
	}
	p.byEquality()
	return p
}

type pairing struct {
	base, fresh []item
	from        []int  // by index in fresh
	taken       []bool // by index in base
}

// pair links two elements if both are free.
func (p *pairing) pair(b, f int) {
	if b < len(p.base) && !p.taken[b] && p.from[f] == unpaired {
		p.from[f], p.taken[b] = b, true
	}
}

// byEquality pairs equal elements in order. If one of several equal elements
// came or went, those that have not moved are paired first.
func (p *pairing) byEquality() {
	olds := groupEqual(p.base)
	for sum, news := range groupEqual(p.fresh) {
		old := olds[sum]
		if len(old) != len(news) {
			for _, f := range news {
				if _, ok := slices.BinarySearch(old, f); ok {
					p.pair(f, f)
				}
			}
		}
		for _, f := range news {
			for ; len(old) > 0 && p.from[f] == unpaired; old = old[1:] {
				p.pair(old[0], f)
			}
		}
	}
}

func groupEqual(items []item) map[uint64][]int {
	groups := make(map[uint64][]int, len(items))
	for i, it := range items {
		groups[it.value.sum] = append(groups[it.value.sum], i)
	}
	return groups
}

// A trait is a member with its value, or an element of a nested array.
type trait struct {
	name  string
	value uint64
}

func traitOf(it item) trait { return trait{it.name, it.value.sum} }

// bySimilarity pairs elements that share traits which single out one element
// of base, those that share most first. A tie goes to an element that kept its
// place in an array that kept its length, then to the trait that is declared
// first, as names and IDs tend to be.
func (p *pairing) bySimilarity() {
	owner := map[trait]int{}
	for b, element := range p.base {
		for _, it := range element.value.items {
			t := traitOf(it)
			if other, ok := owner[t]; it.value.zero() || ok && other != b {
				owner[t] = unpaired
			} else {
				owner[t] = b
			}
		}
	}

	type match struct{ b, f, shared, moved, first int }
	var matches []*match
	for f, element := range p.fresh {
		byBase := map[int]*match{}
		for i, it := range element.value.items {
			b, ok := owner[traitOf(it)]
			if !ok || b == unpaired {
				continue
			}
			if byBase[b] == nil {
				byBase[b] = &match{b: b, f: f, first: i}
				if b != f || len(p.base) != len(p.fresh) {
					byBase[b].moved = 1
				}
				matches = append(matches, byBase[b])
			}
			byBase[b].shared++
		}
	}
	slices.SortStableFunc(matches, func(x, y *match) int {
		return cmp.Or(y.shared-x.shared, x.moved-y.moved, x.first-y.first)
	})
	for _, m := range matches {
		p.pair(m.b, m.f)
	}
}

// byPosition pairs what is left by index if the array kept its length.
// Otherwise an element's place is after its predecessor, and it must be much
// like the one that was there.
func (p *pairing) byPosition() {
	next := 0
	for f, element := range p.fresh {
		if len(p.base) == len(p.fresh) {
			p.pair(f, f)
		} else if next < len(p.base) && !p.taken[next] && mostlyEqual(p.base[next].value, element.value) {
			p.pair(next, f)
		}
		if p.from[f] != unpaired {
			next = p.from[f] + 1
		}
	}
}

func mostlyEqual(a, b *node) bool {
	// One large element may be compared with many small ones.
	if len(a.items) >= 2*len(b.items) {
		return false
	}
	traits := make(map[trait]bool, len(a.items))
	for _, it := range a.items {
		traits[traitOf(it)] = true
	}
	shared := 0
	for _, it := range b.items {
		if traits[traitOf(it)] {
			shared++
		}
	}
	return 2*shared > max(len(a.items), len(b.items))
}
