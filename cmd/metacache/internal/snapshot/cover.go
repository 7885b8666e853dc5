package snapshot

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/metacache/metacache/store"
)

// A Cover is a set of keys, as ranges that are in order and do not overlap.
type Cover []store.Range

// NewCover returns the union of some ranges.
func NewCover(ranges ...store.Range) (c Cover) {
	widestFirst := func(a, b store.Range) int {
		switch {
		case a.Key != b.Key || a.Prefix == b.Prefix:
			return cmp.Compare(a.Key, b.Key)
		case a.Prefix:
			return -1
		}
		return 1
	}
	for _, r := range slices.SortedFunc(slices.Values(ranges), widestFirst) {
		if len(c) == 0 || !includes(c[len(c)-1], r) {
			c = append(c, r)
		}
	}
	return c
}

// Prefix returns the cover of every key that starts with prefix.
func Prefix(prefix string) Cover { return Cover{{Key: prefix, Prefix: true}} }

func includes(outer, inner store.Range) bool {
	return outer.Contains(inner.Key) && (outer.Prefix || !inner.Prefix)
}

// Contains reports whether key is in c.
func (c Cover) Contains(key string) bool {
	after := sort.Search(len(c), func(i int) bool { return c[i].Key > key })
	return after > 0 && c[after-1].Contains(key)
}

// Intersect returns the keys that are in both covers.
func (c Cover) Intersect(other Cover) Cover {
	var both []store.Range
	for _, a := range c {
		for _, b := range other {
			if includes(a, b) {
				both = append(both, b)
			} else if includes(b, a) {
				both = append(both, a)
			}
		}
	}
	return NewCover(both...)
}

// Under returns c's keys with prefix before each.
func (c Cover) Under(prefix string) Cover {
	under := slices.Clone(c)
	for i := range under {
		under[i].Key = prefix + under[i].Key
	}
	return under
}

// String describes c for a person, and abridges it if it is long.
func (c Cover) String() string {
	const most = 8
	var parts []string
	for _, r := range c[:min(len(c), most)] {
		switch {
		case !r.Prefix:
			parts = append(parts, fmt.Sprintf("the key %q", r.Key))
		case r.Key == "":
			parts = append(parts, "every key")
		default:
			parts = append(parts, fmt.Sprintf("the prefix %q", r.Key))
		}
	}
	if len(c) > most {
		parts = append(parts, fmt.Sprintf("and %d more, which the first line of an export lists", len(c)-most))
	}
	return cmp.Or(strings.Join(parts, ", "), "no key")
}
