package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/metacache/metacache/store"
)

// A routed gets the events in its range.
type routed interface {
	Range() store.Range
	base() *member
	// updateLocked returns the work that a step's events in the range call for, or
	// nil if there is none.
	updateLocked(st *step, events []event) update
}

// routes finds the collections that an event is for. It tries only the prefix
// lengths that are in use, so its cost depends neither on the length of the
// event's key nor on the number of collections.
type routes[C routed] struct {
	byPrefix map[string]map[uint64]C
	lengths  []int       // of those prefixes, ascending
	prefixes map[int]int // how many have each length
	count    int
	lastID   uint64
}

func (r *routes[C]) add(c C) {
	r.count++
	r.lastID++
	c.base().id = r.lastID
	prefix := c.Range().Key
	if r.byPrefix == nil {
		r.byPrefix, r.prefixes = map[string]map[uint64]C{}, map[int]int{}
	}
	if r.byPrefix[prefix] == nil {
		r.byPrefix[prefix] = map[uint64]C{}
		if r.prefixes[len(prefix)]++; r.prefixes[len(prefix)] == 1 {
			i, _ := slices.BinarySearch(r.lengths, len(prefix))
			r.lengths = slices.Insert(r.lengths, i, len(prefix))
		}
	}
	r.byPrefix[prefix][r.lastID] = c
}

// remove reports whether c was there.
func (r *routes[C]) remove(c C) bool {
	prefix := c.Range().Key
	if _, ok := r.byPrefix[prefix][c.base().id]; !ok {
		return false
	}
	r.count--
	if delete(r.byPrefix[prefix], c.base().id); len(r.byPrefix[prefix]) > 0 {
		return true
	}
	delete(r.byPrefix, prefix)
	if r.prefixes[len(prefix)]--; r.prefixes[len(prefix)] == 0 {
		delete(r.prefixes, len(prefix))
		i, _ := slices.BinarySearch(r.lengths, len(prefix))
		r.lengths = slices.Delete(r.lengths, i, i+1)
	}
	return true
}

// all returns the collections, oldest first.
func (r *routes[C]) all() []C {
	var all []C
	for _, peers := range r.byPrefix {
		all = slices.AppendSeq(all, maps.Values(peers))
	}
	slices.SortFunc(all, func(a, b C) int { return cmp.Compare(a.base().id, b.base().id) })
	return all
}

// route returns an update for each collection with an id above after that the
// step has events for.
func (r *routes[C]) route(st *step, after uint64) (updates []update) {
	var prefixes []string
	groups := map[string][]event{}
	for b := range st.batches {
		for i := range st.batches[b].Events {
			ev := &st.batches[b].Events[i]
			for _, n := range r.lengths {
				if n > len(ev.Key) {
					break
				}
				if prefix := ev.Key[:n]; r.byPrefix[prefix] != nil {
					if groups[prefix] == nil {
						prefixes = append(prefixes, prefix)
					}
					groups[prefix] = append(groups[prefix], event{Event: ev, batch: b})
				}
			}
		}
	}
	for _, prefix := range prefixes {
		events := link(groups[prefix])
		for id, c := range r.byPrefix[prefix] {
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
