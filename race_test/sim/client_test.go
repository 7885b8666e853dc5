package sim_test

import (
	"fmt"
	"io"
	"strings"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

// A client takes the steps of one caller, and of the load that it starts.
// Its operations are "get", "refresh", "put" and "del", each with a key.
type client struct {
	w    *world
	name string
	ops  []string

	stage stage
	slot  *core.Slot[string]
	least store.Revision // the oldest revision that the answer may be from
	era   int
	due   core.Mark

	flight core.Flight // of the load that it leads
	since  store.Revision
	voided bool
	mark   core.Mark
	read   *core.Mark
	kv     store.KeyValue
}

type stage int

const (
	starting  stage = iota
	sending         // a write has registered its key
	waiting         // for the cache to reach due
	gathering       // a read has registered its key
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
	if c.flight != 0 && c.read == nil && c.w.invalidations > 0 {
		all = append(all, action{"the load of " + c.name + "fails", func() {
			c.w.invalidations--
			c.land(core.Loaded[string]{})
			c.finish()
		}})
	}
	return all
}

func (c *client) next(op, key string) (string, func()) {
	w, h := c.w, c.w.state.Head()
	switch {
	case c.flight != 0:
		return c.load(key)
	case c.stage == starting && op == "get":
		return "register", func() { c.least, c.era = h.Revision, w.follower.era; c.register(key, gathering) }
	case c.stage == starting && op == "refresh":
		return "confirm", func() { c.answered(w.history.revision(), w.history.revision()) }
	case c.stage == starting:
		return "register", func() { c.register(key, sending) }
	case c.stage == sending:
		return "commit", func() {
			kind := map[string]string{"a": op[:1] + "-", "b": "-" + op[:1]}[key]
			rev := w.commit(write(kind))
			c.answered(rev-1, rev)
		}
	case c.stage == waiting && h.Epoch != c.due.Epoch:
		return "give up", c.finish
	case c.stage == waiting && h.Reached(c.due.Revision):
		return "read back", func() { c.register(key, gathering) }
	case c.stage == waiting:
		return "", nil
	}
	if e := c.slot.EntryLocked(); e != nil {
		return "return", func() {
			if c.era == w.era {
				w.checker.is(c.name+op, key, e, c.least, h.Revision)
			}
			c.finish()
		}
	}
	// Joining a flight changes nothing, so a waiter has a step only to start one.
	for _, other := range w.clients {
		if other.slot == c.slot && other.flight != 0 && !other.voided {
			return "", nil
		}
	}
	return "start a load", func() {
		flight, isNew := w.lazy.JoinLocked(c.slot)
		w.require(isNew, func() string { return "a waiter joined a load that can no longer fill its slot" })
		c.flight, c.since, c.voided, c.mark, c.read = flight, h.Revision, false, w.state.Begin(), nil
	}
}

func (c *client) load(key string) (string, func()) {
	w := c.w
	if c.read == nil {
		return "the store reads", func() {
			rev := w.history.revision()
			c.read, c.kv = &core.Mark{Epoch: w.state.Observe(c.mark, rev), Revision: rev}, w.history.get(rev, key)
		}
	}
	// The core must be safe even if the load does not wait until it is due. But
	// to land early again and again would never end.
	loaded := w.lazy.Loaded(*c.read, c.kv)
	if h := w.state.Head(); h.Epoch == loaded.Due.Epoch && !h.Reached(loaded.Due.Revision) {
		if w.invalidations == 0 {
			return "", nil
		}
		return "land early", func() { w.invalidations--; c.land(loaded) }
	}
	return "land", func() { c.land(loaded) }
}

func (c *client) land(l core.Loaded[string]) {
	c.w.lazy.Land(c.slot, c.flight, l)
	c.flight = 0
}

// answered takes a linearizable answer, which reads must then reflect.
func (c *client) answered(observed, rev store.Revision) {
	w := c.w
	c.due = core.Mark{Epoch: w.state.Observe(w.state.Begin(), observed), Revision: rev}
	c.least, c.era, c.stage = rev, w.era, waiting
}

func (c *client) register(key string, then stage) {
	if c.stage = then; c.slot == nil {
		c.slot = c.w.lazy.RegisterLocked(key)
	}
}

func (c *client) finish() {
	if c.slot != nil {
		c.w.lazy.ReleaseLocked(c.slot)
	}
	*c = client{w: c.w, name: c.name, ops: c.ops[1:]}
}

func (c *client) fingerprint(b io.Writer) {
	if fmt.Fprint(b, ";", len(c.ops), c.stage, c.least, c.era, c.due); c.slot != nil {
		fmt.Fprint(b, describe(c.slot.EntryLocked()))
	}
	if c.flight != 0 {
		if fmt.Fprint(b, "flight", c.since, c.voided, c.mark); c.read != nil {
			fmt.Fprint(b, *c.read, c.kv)
		}
	}
}
