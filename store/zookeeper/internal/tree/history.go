package tree

import (
	"fmt"
	"maps"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/metacache/metacache/store"
)

// How much of the past a History keeps. The last few steps stay whatever their size.
const (
	maxBytes = 32 << 20
	maxAge   = 5 * time.Minute
	minSteps = 16

	overhead = 128 // bytes counted for each step, and each edit
)

// A History is the tree at the last cut, and the edits that led to it from recent
// ones. The zero History has had no cut.
type History struct {
	// Root is the node that the keys are below. Stamps is the top of the nodes that are
	// followed only as far as ACLs allow.
	Root, Stamps string

	identity string // see Identity
	broken   bool   // some cut did not continue the one before it

	tree  Tree
	head  int64  // the zxid of the last cut
	floor int64  // steps has every step after this; floor <= head
	steps []Step // oldest first; an element is never changed
	bytes int
}

// A Step leads from one cut to the next. The tree between the two is not known.
type Step struct {
	after, zxid int64
	edits       []edit // of keys, in order
	bytes       int
	made        time.Time
}

type edit struct {
	key      string
	old, new *Node
}

// Head returns the zxid of the last cut.
func (h *History) Head() int64 { return h.head }

// Tree returns the tree at the head. Later cuts change it.
func (h *History) Tree() *Tree { return &h.tree }

// Apply moves to the next cut of the same connection.
func (h *History) Apply(cut Cut) {
	var edits []edit
	var last int64
	for path, c := range cut.changes {
		old := h.tree.Set(path, c.node)
		if old.IsKey() || c.node.IsKey() {
			edits = append(edits, edit{path, old, c.node})
		}
		if c.node != nil {
			last = max(last, c.node.Mzxid)
		}
	}
	h.countCreations(cut)
	// The tree has been as it is since its last write, so the step takes that write's
	// zxid. A deletion leaves no zxid behind, and can only be dated by the cut.
	if cut.deletes {
		last = cut.Zxid
	}
	if last > h.head {
		h.record(last, edits)
	}
	h.head = cut.Zxid
}

// Replace moves to the first cut of a connection, which holds the whole tree. If that
// does not continue the history, it forgets the past and says why, with [store.ErrRestored].
func (h *History) Replace(cut Cut) (breach error) {
	var next Tree
	for _, path := range slices.Sorted(maps.Keys(cut.changes)) {
		if n := cut.changes[path].node; n != nil {
			next.nodes.Load(path, n)
		}
	}
	var edits []edit
	if h.head > 0 {
		edits = difference(&h.tree, &next)
		breach = h.checkContinuity(&next, cut, edits)
	}
	if h.head == 0 || breach != nil && !h.hasSameOrigin(&next) {
		h.identity = h.identify(&next)
	}
	switch {
	case h.head == 0 || breach != nil:
		h.floor, h.steps, h.bytes, h.broken = cut.Zxid, nil, 0, breach != nil
	case cut.Zxid > h.head:
		h.record(cut.Zxid, edits)
	}
	h.tree, h.head = next, cut.Zxid
	return breach
}

// difference returns the edits of keys that lead from one tree to another.
func difference(from, to *Tree) (edits []edit) {
	for path, n := range to.In(everything) {
		if old := from.Get(path); (old.IsKey() || n.IsKey()) && !n.equalKey(old) {
			edits = append(edits, edit{path, old, n})
		}
	}
	for path, old := range from.In(everything) {
		if old.IsKey() && to.Get(path) == nil {
			edits = append(edits, edit{path, old, nil})
		}
	}
	return edits
}

func (h *History) record(zxid int64, edits []edit) {
	slices.SortFunc(edits, func(a, b edit) int { return strings.Compare(a.key, b.key) })
	s := Step{after: h.head, zxid: zxid, edits: edits, bytes: overhead, made: time.Now()}
	for _, e := range edits {
		s.bytes += overhead + len(e.key)
		if e.old != nil {
			s.bytes += len(e.old.Data) // the new data is the tree's, or a later edit's old data
		}
	}
	h.steps, h.bytes = append(h.steps, s), h.bytes+s.bytes
	for len(h.steps) > minSteps && (h.bytes > maxBytes || s.made.Sub(h.steps[0].made) > maxAge) {
		h.Compact(h.steps[0].zxid)
	}
}

// Compact forgets the states before zxid, which is at most the head.
func (h *History) Compact(zxid int64) {
	h.floor = max(h.floor, zxid)
	for len(h.steps) > 0 && h.steps[0].zxid <= h.floor {
		h.bytes -= h.steps[0].bytes
		h.steps[0], h.steps = Step{}, h.steps[1:]
	}
}

// since returns the steps that end after zxid.
func (h *History) since(zxid int64) ([]Step, error) {
	if zxid < h.floor {
		return nil, fmt.Errorf("%w: revision %d is before %d, the oldest that this process has", store.ErrCompacted, zxid, h.floor)
	}
	return h.steps[sort.Search(len(h.steps), func(i int) bool { return h.steps[i].zxid > zxid }):], nil
}

// At returns a function that builds the keys as of zxid, which is at most the head.
// That takes time for each later edit, and needs no lock on h.
func (h *History) At(zxid int64) (build func() *Tree, err error) {
	later, err := h.since(zxid)
	if err != nil {
		return nil, err
	}
	if len(later) > 0 && later[0].after < zxid {
		return nil, fmt.Errorf("%w: this process saw no state between revisions %d and %d", store.ErrCompacted, later[0].after, later[0].zxid)
	}
	t, later := h.tree.Copy(), slices.Clone(later)
	return func() *Tree {
		for _, s := range slices.Backward(later) {
			for _, e := range s.edits {
				t.Set(e.key, e.old)
			}
		}
		return t
	}, nil
}

// Next returns the first step after zxid that edits a key under prefix, cut down to
// those keys. If there is none, it returns a step to the head with no edits.
func (h *History) Next(zxid int64, prefix string) (Step, error) {
	later, err := h.since(zxid)
	for _, s := range later {
		from := s.edits[sort.Search(len(s.edits), func(i int) bool { return s.edits[i].key >= prefix }):]
		if n := sort.Search(len(from), func(i int) bool { return !strings.HasPrefix(from[i].key, prefix) }); n > 0 {
			s.edits = from[:n]
			return s, nil
		}
	}
	return Step{zxid: h.head}, err
}

// Zxid returns the zxid that s leads to.
func (s Step) Zxid() int64 { return s.zxid }

// Batch returns s as a watcher yields it.
//
// It fails if another program gave data to a directory. That makes a key whose
// creation lies before batches that were yielded without it, which no event can say.
func (s Step) Batch() (store.Batch, error) {
	b := store.Batch{Revision: store.Revision(s.zxid), Events: slices.Grow([]store.Event(nil), len(s.edits))}
	for _, e := range s.edits {
		switch {
		case !e.new.IsKey():
			b.Events = append(b.Events, store.Event{KeyValue: store.KeyValue{Key: e.key, Modified: b.Revision}, Deleted: true})
		case !e.old.IsKey() && e.new.Czxid <= s.after:
			return store.Batch{}, fmt.Errorf("%w: the directory %q became a key", store.ErrCompacted, e.key)
		default:
			b.Events = append(b.Events, store.Event{KeyValue: e.new.KeyValue(e.key)})
		}
	}
	return b, nil
}
