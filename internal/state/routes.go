package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/metacache/metacache/store"
)

// routes finds the collections that an event is for. It tries only the prefix
// lengths that are in use, so its cost depends on how many of those there are,
// and not on the length of the event's key or on the number of collections.
type routes struct {
	byRange  map[store.Range]map[uint64]collection
	lengths  []int       // of the prefixes among those, ascending
	prefixes map[int]int // how many have each length
	lastID   uint64
}

func (r *routes) add(c collection) {
	r.lastID++
	c.Audience().ID = r.lastID
	rg := c.Range()
	if r.byRange == nil {
		r.byRange, r.prefixes = map[store.Range]map[uint64]collection{}, map[int]int{}
	}
	if r.byRange[rg] == nil {
		r.byRange[rg] = map[uint64]collection{}
		r.countPrefix(rg, 1)
	}
	r.byRange[rg][r.lastID] = c
}

// remove reports whether c was there.
func (r *routes) remove(c collection) bool {
	rg := c.Range()
	if _, ok := r.byRange[rg][c.Audience().ID]; !ok {
		return false
	}
	delete(r.byRange[rg], c.Audience().ID)
	if len(r.byRange[rg]) == 0 {
		delete(r.byRange, rg)
		r.countPrefix(rg, -1)
	}
	return true
}

// countPrefix keeps lengths up to date as a range comes or goes.
func (r *routes) countPrefix(rg store.Range, delta int) {
	if !rg.Prefix {
		return
	}
	n := len(rg.Key)
	i, listed := slices.BinarySearch(r.lengths, n)
	r.prefixes[n] += delta
	if !listed {
		r.lengths = slices.Insert(r.lengths, i, n)
	} else if r.prefixes[n] == 0 {
		delete(r.prefixes, n)
		r.lengths = slices.Delete(r.lengths, i, i+1)
	}
}

// all returns the collections, oldest first.
func (r *routes) all() []collection {
	var all []collection
	for _, peers := range r.byRange {
		all = slices.AppendSeq(all, maps.Values(peers))
	}
	slices.SortFunc(all, func(a, b collection) int { return cmp.Compare(a.Audience().ID, b.Audience().ID) })
	return all
}

// covering returns the collections whose ranges have key, in no order.
func (r *routes) covering(key string) []collection {
	found := slices.Collect(maps.Values(r.byRange[store.Range{Key: key}]))
	for _, n := range r.lengths {
		if n <= len(key) {
			found = slices.AppendSeq(found, maps.Values(r.byRange[store.Range{Key: key[:n], Prefix: true}]))
		}
	}
	return found
}

// route returns an update for each collection with an id above after that the
// step has events for.
func (r *routes) route(st *step, after uint64) (updates []update) {
	var ranges []store.Range
	groups := map[store.Range][]event{}
	offer := func(rg store.Range, ev event) {
		if r.byRange[rg] != nil {
			if groups[rg] == nil {
				ranges = append(ranges, rg)
			}
			groups[rg] = append(groups[rg], ev)
		}
	}
	for b := range st.batches {
		for i := range st.batches[b].Events {
			ev := event{Event: &st.batches[b].Events[i], batch: b}
			offer(store.Range{Key: ev.Key}, ev)
			for _, n := range r.lengths {
				if n > len(ev.Key) {
					break
				}
				offer(store.Range{Key: ev.Key[:n], Prefix: true}, ev)
			}
		}
	}
	for _, rg := range ranges {
		events := link(groups[rg])
		for id, c := range r.byRange[rg] {
			if id <= after {
				continue
			}
			if u := c.updateLocked(st, events); u != nil {
				updates = append(updates, u)
			}
		}
	}
	return updates
}
