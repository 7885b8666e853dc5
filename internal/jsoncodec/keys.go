package jsoncodec

import (
	"reflect"
	"slices"
)

// pairRearranged is pairElements for an array that a marshaler arranges, where
// a position says nothing. An element that changed is recognized only by a key:
// a member that is different in every element. settled is false if an element of
// base that found no pair may have been edited rather than removed.
func pairRearranged(base, fresh []item, at place) (from []int, settled bool) {
	p := pairEqual(base, fresh)
	open := func() bool { return slices.Contains(p.from, unpaired) && slices.Contains(p.taken, false) }
	if !open() {
		return p.from, true
	}
	keys := keysOf(base)
	if k := mapKey(keys, at); k != nil {
		p.link(p.byKeys([]*key{k})[k])
		return p.from, true
	}
	links := p.byKeys(keys)
	var best *key
	for _, k := range keys {
		if len(links[k]) > len(links[best]) {
			best = k
		}
	}
	if best == nil {
		return p.from, false
	}
	// A slice's element is the same element whichever members change. In anything
	// else, a new name or ID may mean a new element, and those tend to come first.
	var required []*key
	if !isList(at.old) {
		required = append(required, keys[0])
		if i := slices.IndexFunc(keys, func(k *key) bool { return k.text }); i >= 0 {
			required = append(required, keys[i])
		}
	}
	for _, k := range keys {
		rival := len(links[k]) == len(links[best]) || slices.Contains(required, k)
		if rival && !slices.Equal(links[k], links[best]) {
			return p.from, false
		}
	}
	p.link(links[best])
	return p.from, !open()
}

// A key is a member that every element of base has, each with another value.
// In an array of arrays, it is a position.
type key struct {
	id     keyID
	text   bool           // its values are strings
	owners map[uint64]int // from a value's sum to the index in base
	values []*node
}

type keyID struct {
	name     string
	position int
}

func idOf(element *node, i int) keyID {
	if element.kind == array {
		return keyID{position: i}
	}
	return keyID{name: element.items[i].name}
}

func keysOf(base []item) []*key {
	var keys []*key
	byID := map[keyID]*key{}
	for b, element := range base {
		for i, it := range element.value.items {
			id := idOf(element.value, i)
			if byID[id] == nil {
				byID[id] = &key{id: id, text: it.value.raw[0] == '"', owners: map[uint64]int{}}
				keys = append(keys, byID[id])
			}
			k := byID[id]
			k.owners[it.value.sum], k.values = b, append(k.values, it.value)
		}
	}
	return slices.DeleteFunc(keys, func(k *key) bool { return len(k.owners) != len(base) })
}

// mapKey returns the key whose values are the keys of the Go map that the array
// was written from, or nil. That map is the value here, or a field of the type
// that wrote it.
func mapKey(keys []*key, at place) *key {
	candidates := []reflect.Value{at.old}
	for _, holder := range []reflect.Value{at.old, at.writer} {
		if holder.Kind() == reflect.Struct && !isList(at.old) {
			for _, value := range holder.Fields() {
				candidates = append(candidates, indirect(value, true))
			}
		}
	}
	for _, m := range candidates {
		if len(keys) == 0 || m.Kind() != reflect.Map || m.Len() != len(keys[0].owners) {
			continue
		}
		entry := memberValues(m)
		for _, k := range keys {
			if !slices.ContainsFunc(k.values, func(n *node) bool { return n.kind != scalar || !entry(n.text()).IsValid() }) {
				return k
			}
		}
	}
	return nil
}

type link struct{ b, f int }

// byKeys returns the pairs of free elements that each key would make. A value
// that several elements of fresh have makes none.
func (p *pairing) byKeys(keys []*key) map[*key][]link {
	byID := map[keyID]*key{}
	for _, k := range keys {
		byID[k.id] = k
	}
	links := map[*key][]link{}
	for f, element := range p.fresh {
		for i, it := range element.value.items {
			if k := byID[idOf(element.value, i)]; k != nil && p.from[f] == unpaired {
				if b, ok := k.owners[it.value.sum]; ok && !p.taken[b] {
					links[k] = append(links[k], link{b, f})
				}
			}
		}
	}
	for k, all := range links {
		claims := map[int]int{}
		for _, l := range all {
			claims[l.b]++
		}
		links[k] = slices.DeleteFunc(all, func(l link) bool { return claims[l.b] > 1 })
	}
	return links
}

func (p *pairing) link(links []link) {
	for _, l := range links {
		p.pair(l.b, l.f)
	}
}
