package jsoncodec

import (
	"hash/maphash"
	"slices"
	"strconv"
)

// A matching says which stored value each value of base was decoded from.
type matching struct {
	from  []int  // by index in base: an index in prev, or unpaired
	taken []bool // by index in prev
}

// matchStored recognizes values that went through an unmarshaler and a marshaler
// by the scalars in them: first with their names, and then, in case the type
// renames them, without.
func matchStored(stored, base []*node, p *probe) matching {
	m := matching{slices.Repeat([]int{unpaired}, len(base)), make([]bool, len(stored))}
	m.byLeaves(stored, base, leafWalk{named: true})
	if slices.Contains(m.from, unpaired) && slices.Contains(m.taken, false) {
		m.byLeaves(stored, base, leafWalk{probe: p})
	}
	return m
}

// byLeaves pairs free values that have the same leaves. It counts only leaves
// that are as frequent in prev as in base, which sets aside unknown members,
// defaults that were filled in, and zeros that were omitted.
func (m matching) byLeaves(stored, base []*node, w leafWalk) {
	surplus := map[uint64]int{}
	collect := func(nodes []*node, w leafWalk, sign int, free func(int) bool) map[int][]uint64 {
		all := map[int][]uint64{}
		for i, n := range nodes {
			if free(i) {
				all[i] = w.leaves(nil, n, 0, leafDepth)
				for _, leaf := range all[i] {
					surplus[leaf] += sign
				}
			}
		}
		return all
	}
	inPrev := collect(stored, w, 1, func(s int) bool { return !m.taken[s] })
	inBase := collect(base, leafWalk{named: w.named}, -1, func(b int) bool { return m.from[b] == unpaired })
	group := func(all map[int][]uint64, count int) map[uint64][]int {
		groups := map[uint64][]int{}
		for i := range count {
			var sum uint64
			for _, leaf := range all[i] {
				if surplus[leaf] == 0 {
					sum += leaf
				}
			}
			if sum != 0 {
				groups[sum] = append(groups[sum], i)
			}
		}
		return groups
	}
	sources := group(inPrev, len(stored))
	for sum, bs := range group(inBase, len(base)) {
		differs := func(b int) bool { return !equal(base[b], base[bs[0]]) }
		if ss := sources[sum]; len(ss) == len(bs) && !slices.ContainsFunc(bs, differs) {
			for i, b := range bs {
				m.from[b], m.taken[ss[i]] = ss[i], true
			}
		}
	}
}

// leafDepth bounds how often nested arrays cause one scalar to be read.
const leafDepth = 6

// A leafWalk hashes the scalars in a value.
type leafWalk struct {
	named bool   // a hash covers the names that lead to the scalar
	probe *probe // if set, members that the type does not read are skipped
}

func (w leafWalk) leaves(out []uint64, n *node, names uint64, depth int) []uint64 {
	if n.kind == scalar {
		return append(out, mix(names, w.hash(n), 0))
	}
	if depth == 0 {
		return out
	}
	if w.probe != nil {
		w.probe.survey(n)
	}
	for _, it := range n.items {
		inner := names
		if w.named {
			inner = mix(names, maphash.String(seed, fold(it.name)), 1)
		}
		if w.probe == nil || n.kind == array || w.probe.reads(it.value) {
			out = w.leaves(out, it.value, inner, depth-1)
		}
	}
	return out
}

// hash ignores escapes and quotes, and in the looser walk also letter case.
func (w leafWalk) hash(n *node) uint64 {
	text := n.text()
	if w.named {
		return maphash.String(seed, text)
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		text = strconv.FormatFloat(number, 'g', -1, 64)
	}
	return maphash.String(seed, foldCase(text))
}
