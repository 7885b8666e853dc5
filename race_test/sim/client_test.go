package sim_test

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A client takes the steps of one caller, and of the load that it starts.
// Its operations are "get", "refresh", "put" and "del", each with a key.
type client struct {
	w    *world
	name string
	ops  []string

	stage stage
	hold  *state.Hold[string]
	least store.Revision // the oldest revision that the answer may be from
	era   int
	due   state.Point

	awaited state.Load // as of its last poll
	leading state.Load // the load that it started
	since   store.Revision
	mark    state.Point
	read    *state.Point
	kv      store.KeyValue
}

type stage int

const (
	starting  stage = iota
	sending         // a write has acquired its key
	waiting         // for the cache to reach due
	gathering       // a read has acquired its key
)

func (c *client) actions() []action {
	if len(c.ops) == 0 {
		return nil
	}
	op, key, _ := strings.Cut(c.ops[0], " ")
	name, do := c.next(op, key)
	if do == nil {
		return nil
	}
	all := []action{{c.name + c.ops[0] + ": " + name, do}}
	if c.leading != nil && c.read == nil && c.w.invalidations > 0 {
		all = append(all, action{"the load of " + c.name + "fails", func() { c.w.invalidations--; c.giveUp() }})
	}
	return all
}

func (c *client) next(op, key string) (string, func()) {
	w, h := c.w, c.w.state.Head()
	switch {
	case h.Refusal != nil:
		return "refused", c.giveUp
	case w.down:
		return "", nil
	case c.leading != nil:
		return c.load(key)
	case c.stage == starting && (h.Restored || h.Offline):
		return "", nil
	case c.stage == starting && op == "get":
		return "acquire", func() { c.least, c.era = h.Revision, w.follower.era; c.acquire(key, gathering) }
	case c.stage == starting && op == "refresh":
		return "confirm", func() { c.answered(w.store.revision(), w.store.revision()) }
	case c.stage == starting:
		return "acquire", func() { c.acquire(key, sending) }
	case c.stage == sending:
		return "commit", func() {
			kind := map[string]string{"a": op[:1] + "-", "b": "-" + op[:1]}[key]
			rev := w.commit(write(kind))
			c.answered(rev-1, rev)
		}
	case c.stage == waiting && h.Epoch != c.due.Epoch:
		return "give up", c.finish
	case c.stage == waiting && h.Reached(c.due.Revision):
		return "read back", func() { c.acquire(key, gathering) }
	case c.stage == waiting:
		return "", nil
	}
	if c.awaited != nil && c.w.inFlight(c.awaited) {
		return "", nil
	}
	return "poll", func() {
		p, _ := c.hold.Poll(1) // the map is never closed
		if c.awaited = p.Awaited; len(p.Started) > 0 {
			w.require(!slices.ContainsFunc(w.clients, func(other *client) bool {
				return other.leading != nil && other.leading.StoreKey() == key && w.inFlight(other.leading)
			}), "P8: two loads of %s are in flight", key)
			c.leading, c.since, c.mark, c.read = p.Started[0], h.Revision, w.state.Known(), nil
		}
		if p.Entries != nil {
			if c.era == w.era {
				w.checker.is(c.name+op, key, p.Entries[0], c.least, h.Revision)
			}
			c.finish()
		} else {
			w.require(w.inFlight(p.Awaited), "P8: a waiter joined a load that can no longer fill its slot")
		}
	}
}

// inFlight reports whether whoever waits for load is still asleep.
func (w *world) inFlight(load state.Load) bool {
	select {
	case <-load.Over():
		return false
	default:
		return slices.ContainsFunc(w.clients, func(c *client) bool { return c.leading == load })
	}
}

func (c *client) load(key string) (string, func()) {
	w := c.w
	if c.read == nil {
		return "the store reads", func() {
			rev := w.store.revision()
			c.read, c.kv = &state.Point{Epoch: w.observe(c.mark, rev), Revision: rev}, w.store.get(rev, key)
		}
	}
	// The state must be safe even if the load does not wait until it is visible. But
	// to complete early again and again would never end.
	visibleAt := c.leading.Decode(*c.read, c.kv)
	if h := w.state.Head(); h.Epoch == visibleAt.Epoch && !h.Reached(visibleAt.Revision) {
		if w.invalidations == 0 {
			return "", nil
		}
		return "complete early", func() { w.invalidations--; c.complete() }
	}
	return "complete", c.complete
}

func (c *client) complete() {
	c.w.state.CompleteLoads(c.leading)
	c.leading = nil
}

// answered takes a linearizable answer, which reads must then reflect.
func (c *client) answered(observed, rev store.Revision) {
	w := c.w
	c.due = state.Point{Epoch: w.observe(w.state.Known(), observed), Revision: rev}
	c.least, c.era, c.stage = rev, w.era, waiting
}

func (c *client) acquire(key string, then stage) {
	if c.stage = then; c.hold == nil {
		c.hold = c.w.lazy.Acquire(key)
	}
}

func (c *client) giveUp() {
	if c.leading != nil {
		c.w.state.FailLoads(c.leading)
	}
	c.finish()
}

func (c *client) finish() {
	if c.hold != nil {
		c.hold.Release()
	}
	*c = client{w: c.w, name: c.name, ops: c.ops[1:]}
}

func (c *client) fingerprint(b io.Writer) {
	fmt.Fprint(b, ";", len(c.ops), c.stage, c.least, c.era, c.due)
	if c.hold != nil {
		if p, _ := c.hold.Poll(0); p.Entries != nil { // which starts nothing
			fmt.Fprint(b, describe(p.Entries[0]))
		}
		fmt.Fprint(b, c.awaited != nil && c.w.inFlight(c.awaited))
	}
	if c.leading != nil {
		fmt.Fprint(b, "load", c.since, c.w.inFlight(c.leading), c.mark)
		if c.read != nil {
			fmt.Fprint(b, *c.read, c.kv)
		}
	}
}
