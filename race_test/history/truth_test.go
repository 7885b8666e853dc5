package history_test

import "sort"

// A change gives a key a version at a revision.
type change struct {
	rev revision
	version
}

// truth is the store's history, as etcd itself tells it.
type truth struct {
	head    revision
	changes map[string][]change // by key, oldest first
}

// add notes one of etcd's events. A key may have several in a revision, and what
// counts is how the key differs afterwards from the revision before.
func (h *truth) add(key string, ch change) {
	cs := h.changes[key][:h.upTo(key, ch.rev-1)]
	if ch.version != h.at(key, ch.rev-1).version {
		cs = append(cs, ch)
	}
	h.changes[key] = cs
}

// recreatesAt reports whether a key was deleted and put again within rev.
func (h *truth) recreatesAt(rev revision) bool {
	for key := range h.changes {
		if h.at(key, rev).created == rev && h.at(key, rev-1).value != "" {
			return true
		}
	}
	return false
}

func (h *truth) upTo(key string, rev revision) int {
	cs := h.changes[key]
	return sort.Search(len(cs), func(i int) bool { return cs[i].rev > rev })
}

// at returns the change that made key what it was at rev.
func (h *truth) at(key string, rev revision) change {
	if n := h.upTo(key, rev); n > 0 {
		return h.changes[key][n-1]
	}
	return change{}
}

// between returns key's changes after from, up to and including to.
func (h *truth) between(key string, from, to revision) []change {
	return h.changes[key][h.upTo(key, from):h.upTo(key, max(from, to))]
}

// newest returns the highest revision in [from, to] at which all of saw was true.
func (h *truth) newest(saw []sighting, from, to revision) (revision, bool) {
search:
	for rev := min(to, h.head); rev >= max(from, 0); {
		for _, s := range saw {
			if c := h.at(s.key, rev); !s.agrees(c.version) {
				rev = c.rev - 1
				continue search
			}
		}
		return rev, true
	}
	return 0, false
}

// forget drops what is not needed to answer for rev and later.
func (h *truth) forget(rev revision) {
	for key, cs := range h.changes {
		h.changes[key] = append([]change(nil), cs[max(h.upTo(key, rev)-1, 0):]...)
	}
}
