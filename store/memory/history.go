package memory

import (
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/metacache/metacache/store"
)

// A version is one state of a key: a value, or its deletion. Its Event never
// changes, so the value may be read without a lock.
type version struct {
	store.Event
	prev *version // the state before, until this one is compacted
}

// at returns the value that v's key had at rev, or nil if it was absent.
func (v *version) at(rev store.Revision) *version {
	for v != nil && v.Modified > rev {
		v = v.prev
	}
	if v == nil || v.Deleted {
		return nil
	}
	return v
}

// A commit is the versions that one revision made, in key order.
type commit []*version

// under returns the part of c whose keys start with prefix.
func (c commit) under(prefix string) commit {
	start, _ := slices.BinarySearchFunc(c, prefix, func(v *version, key string) int {
		return strings.Compare(v.Key, key)
	})
	end := start
	for end < len(c) && strings.HasPrefix(c[end].Key, prefix) {
		end++
	}
	return c[start:end]
}

// A history holds every state of the store from compacted to revision(),
// indexed by key for reads and by revision for watchers. It does no locking.
type history struct {
	keys      btree.Map[string, *version] // the newest version of each key
	compacted store.Revision              // the oldest revision that can be read
	log       []commit                    // log[i] made revision compacted+1+i
	branch    *branch
}

func (h *history) revision() store.Revision { return h.compacted + store.Revision(len(h.log)) }

// after returns the commit that followed rev, for compacted <= rev < revision().
func (h *history) after(rev store.Revision) commit { return h.log[rev-h.compacted] }

// current returns the value that key has now, or the zero KeyValue.
func (h *history) current(key string) store.KeyValue {
	if v, ok := h.keys.Get(key); ok && !v.Deleted {
		return v.KeyValue
	}
	return store.KeyValue{}
}

// meets reports whether g holds now.
func (h *history) meets(g store.Guard) bool {
	if g.Condition != store.NoneNewer {
		return g.Holds(h.current(g.Key))
	}
	holds := true
	h.scan(g.Range(), "", h.revision(), func(v *version) bool {
		holds = v.Modified <= g.Revision
		return holds
	})
	return holds
}

// scan visits in order the values that the keys of r had at rev, leaving out
// keys below from, until visit returns false.
func (h *history) scan(r store.Range, from string, rev store.Revision, visit func(*version) bool) {
	h.keys.Ascend(max(r.Key, from), func(key string, newest *version) bool {
		if !r.Contains(key) {
			return false
		}
		v := newest.at(rev)
		return v == nil || visit(v)
	})
}

// append makes c the next revision.
func (h *history) append(c commit) {
	for _, v := range c {
		v.prev, _ = h.keys.Set(v.Key, v)
	}
	h.log = append(h.log, c)
}

// compact drops what only reads before rev could see, for rev <= revision().
func (h *history) compact(rev store.Revision) {
	for ; h.compacted < rev; h.compacted++ {
		for _, v := range h.log[0] {
			v.prev = nil
			if !v.Deleted {
				continue
			}
			if newest, _ := h.keys.Get(v.Key); newest == v {
				h.keys.Delete(v.Key)
			}
		}
		h.log[0] = nil
		h.log = h.log[1:]
	}
}
