package write

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A request is what one caller, or one item of a Bulk, wants committed atomically.
type request struct {
	ctx      context.Context
	epoch    state.Epoch // of what it has read
	opts     Options
	reads    []store.Guard // which hold while what it has read is current
	changes  []change
	prefixes []string // to delete
	describe bool     // whether to ask for the incarnation of its one key

	submitted time.Duration // by the pipeline's clock
}

// A change is what a request makes of one key.
type change struct {
	store.KeyValue      // without Modified, and with Created only if that is known
	absent         bool // whether it is deleted, or else put
}

func (c *change) size() int {
	if c.absent {
		return store.Txn{Deletes: []store.Range{{Key: c.Key}}}.Size()
	}
	return store.Txn{Puts: []store.Put{{Key: c.Key, Value: c.Value}}}.Size()
}

func (r *request) writes() bool { return len(r.changes)+len(r.prefixes) > 0 }

// guards yields all that the store is to check for r.
func (r *request) guards(yield func(store.Guard) bool) {
	for _, g := range r.reads {
		if !yield(g) {
			return
		}
	}
	for _, g := range r.opts.Guards {
		if !yield(g.Guard) {
			return
		}
	}
}

// A group is the requests that go to the store as one transaction. It has each of their
// guards once, and the last change of each key. The zero group is empty.
type group struct {
	members []*request
	guards  []store.Guard
	changes []*change
	guarded map[store.Guard]bool
	changed map[string]int // the index in changes
	size    size

	answer atomic.Pointer[answer] // nil until the store has answered
}

// A size is how much of a store's limits a transaction takes.
type size struct{ ops, guards, bytes int }

func (s size) within(limits store.Limits) bool {
	return max(s.ops, s.guards) <= limits.MaxOps && s.bytes <= limits.MaxBytes
}

// fits reports whether the group can take r within the limits. An empty group takes any
// request: if it is too large, the commit says so.
func (g *group) fits(r *request, limits store.Limits) bool {
	return len(g.members) == 0 || g.sizeWith(r).within(limits)
}

// add makes r the last member.
func (g *group) add(r *request) {
	if len(g.members) == 0 {
		g.guarded, g.changed = map[store.Guard]bool{}, map[string]int{}
	}
	g.members, g.size = append(g.members, r), g.sizeWith(r)
	for guard := range r.guards {
		if !g.guarded[guard] {
			g.guarded[guard], g.guards = true, append(g.guards, guard)
		}
	}
	for i := range r.changes {
		c := &r.changes[i]
		if at, ok := g.changed[c.Key]; ok {
			g.changes[at] = c
		} else {
			g.changed[c.Key], g.changes = len(g.changes), append(g.changes, c)
		}
	}
}

func (g *group) sizeWith(r *request) size {
	s := g.size
	for guard := range r.guards {
		if !g.guarded[guard] {
			part := store.Txn{Guards: []store.Guard{guard}}
			s.guards, s.bytes = s.guards+part.GuardCount(), s.bytes+part.Size()
		}
	}
	for i := range r.changes {
		if old := g.change(r.changes[i].Key); old != nil {
			s.ops, s.bytes = s.ops-1, s.bytes-old.size()
		}
		s.ops, s.bytes = s.ops+1, s.bytes+r.changes[i].size()
	}
	for _, prefix := range r.prefixes {
		s.ops, s.bytes = s.ops+1, s.bytes+store.Txn{Deletes: []store.Range{{Key: prefix}}}.Size()
	}
	if r.describe {
		s.ops, s.bytes = s.ops+1, s.bytes+store.Txn{Describe: []string{r.changes[0].Key}}.Size()
	}
	return s
}

// change returns what the group makes of key, or nil.
func (g *group) change(key string) *change {
	if at, ok := g.changed[key]; ok {
		return g.changes[at]
	}
	return nil
}

// clashes reports whether r, a request on one key, writes or guards a key that the group
// writes. The store checks all guards before any write, so r would not see that write.
func (g *group) clashes(r *request) bool {
	for guard := range r.guards {
		if g.change(guard.Key) != nil { // safeguard: group-guards-no-written-key
			return true
		}
	}
	return slices.ContainsFunc(r.changes, func(c change) bool { return g.change(c.Key) != nil })
}

func (g *group) txn() store.Txn {
	txn := store.Txn{Guards: g.guards, Puts: make([]store.Put, 0, len(g.changes))}
	for _, c := range g.changes {
		if c.absent {
			txn.Deletes = append(txn.Deletes, store.Range{Key: c.Key})
		} else {
			txn.Puts = append(txn.Puts, store.Put{Key: c.Key, Value: c.Value, Lease: c.Lease})
		}
	}
	for _, r := range g.members {
		for _, prefix := range r.prefixes {
			txn.Deletes = append(txn.Deletes, store.Range{Key: prefix, Prefix: true})
		}
		if r.describe {
			txn.Describe = append(txn.Describe, r.changes[0].Key)
		}
	}
	return txn
}
