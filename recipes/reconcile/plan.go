package reconcile

import (
	"maps"
	"slices"

	"github.com/metacache/metacache/cache"
)

// An inventory holds the incarnations that exist locally, by key.
type inventory map[string][]cache.Revision

func (in inventory) keys() []string { return slices.Collect(maps.Keys(in)) }

func (in inventory) count() (n int) {
	for _, incarnations := range in {
		n += len(incarnations)
	}
	return n
}

// anyWanted reports whether v shows any of the incarnations to be its key's current one.
func (in inventory) anyWanted(v view) bool {
	for key, incarnations := range in {
		if says, err := v.verdict(key); err == nil && slices.Contains(incarnations, says.created) {
			return true
		}
	}
	return false
}

func (in inventory) has(id ID) bool { return slices.Contains(in[id.Key], id.Created) }

func (in inventory) add(id ID) {
	if !in.has(id) {
		in[id.Key] = append(in[id.Key], id.Created)
	}
}

func (in inventory) drop(id ID) {
	in[id.Key] = slices.DeleteFunc(in[id.Key], func(rev cache.Revision) bool { return rev == id.Created })
	if len(in[id.Key]) == 0 {
		delete(in, id.Key)
	}
}

// plan returns what must be created and removed for keys to be as v has them.
func (in inventory) plan(v view, keys []string) (Report, error) {
	var plan Report
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		says, err := v.verdict(key)
		if err != nil {
			return Report{}, err
		}
		if id := (ID{key, says.created}); says.created != 0 && !in.has(id) {
			plan.Created = append(plan.Created, id)
		}
		for _, created := range in[key] {
			if id := (ID{key, created}); says.condemns(id) {
				plan.Removed = append(plan.Removed, id)
			}
		}
	}
	slices.SortFunc(plan.Removed, compareIDs)
	return plan, nil
}

func (r Report) empty() bool { return len(r.Created)+len(r.Removed)+len(r.SetAside) == 0 }
