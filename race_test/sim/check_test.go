package sim_test

import (
	"slices"
	"strings"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A checker is every reader that takes no lock. It reads all keys in every way,
// between any two steps and at each point inside a change.
//
// All that it sees must be the store's state at the cache's revision, which never
// falls. That is P1 and P3; and P2 and P4 follow, since writers and Sync wait for
// that revision.
type checker struct {
	w       *world
	reading bool
	last    store.Revision
	era     int
	epoch   state.Epoch
	// These say that, when last at rest, the cache or its mirror had a key that isOurs.
	holdsOurs, mirrorsOurs bool
	// stalled are readers that have looked a key up and not yet loaded the head.
	stalled []stalled
}

type stalled struct {
	entry *state.Entry[string]
	since store.Revision
}

// is requires that e, which is nil for an absence, was key's state at some
// revision from least to most.
func (c *checker) is(who, key string, e *state.Entry[string], least, most store.Revision) {
	history := c.w.follower.history
	if c.w.state.Head().Offline && c.w.saved != nil && c.w.era == 0 {
		history = c.w.saved.history
	} else if !c.w.sound() {
		return
	}
	ok := false
	for rev := least; rev <= most && !ok; rev++ {
		kv := history.get(rev, key)
		if e == nil || e.Absent() {
			ok = kv.Modified == 0
		} else {
			ok = e.Is(kv) && e.Value == string(kv.Value)
		}
	}
	if !ok {
		c.w.require(false, "P1: %s saw %s = %s, which it never was from revision %d to %d", who, key, describe(e), least, most)
	}
}

func (c *checker) midChange() {
	if !c.reading && !c.w.replaying {
		c.reading = true
		c.read()
		c.reading = false
	}
}

func (c *checker) atRest() {
	c.midChange()
	w, h := c.w, c.w.state.Head()
	if !w.replaying {
		c.stalled = c.stalled[:0]
		c.stall()
		err := w.state.Check()
		w.require(err == nil || !w.sound(), "%v", err)
	}
	w.require(w.state.BudgetLeft() >= 0, "P9: the map is over its budget")
	w.require(!h.Serving() || !w.sound() || w.era != w.tickEra || h.Revision >= w.tickRevision, "P5: the cache serves what is older than the bound")
	w.require(h.Stale || !h.Offline && h.Refusal == nil, "P5: the cache is not stale, though it has no store")

	phase := w.follower.machine.Phase()
	w.require(h.Refusal == nil || phase == follow.Refused, "the cache refuses its store, and the machine is %s", phase)
	w.require(!h.Restored || phase == follow.Restored || phase == follow.Refused || phase == follow.Connecting, "the cache's history is lost, and the machine is %s", phase)

	if h.Stale { // a timer that was replaced may still fire, and must change nothing
		w.follower.step(follow.TimerFired{})
		w.require(w.state.Head().Stale, "P5: a timer has made the cache fresh")
	}
	o := &w.opener
	if o.mirror != nil {
		o.doubtful = !w.sound() || o.doubtful && o.owed()
		w.require(!c.mirrorsOurs || w.isOurs(o.mirror.Peek("a")), "W11: the mirror has lost a key that nobody deleted")
		c.mirrorsOurs = w.isOurs(o.mirror.Peek("a"))
	}
	c.holdsOurs = c.mirrorsOurs || w.isOurs(w.lazy.Peek("a"))
}

// isOurs reports whether e is the first key of the cache's own store, in a scenario where
// that may be wiped or swapped. Such a scenario never writes that key.
func (w *world) isOurs(e *state.Entry[string]) bool {
	return e != nil && e.Key == "a" && strings.HasPrefix(e.Value, "0.") && (slices.Contains(w.kinds, wipe) || slices.Contains(w.kinds, stranger))
}

// ended checks a world in which nothing more can happen. That is P6.
func (w *world) ended() {
	if _, failed := w.follower.task.(follow.GiveUp); failed {
		return
	}
	for _, c := range w.clients {
		w.require(len(c.ops) == 0, "P6: %swaits for ever", c.name)
	}
	w.require(w.lazy.Slots() == 0, "P9: a key is still registered")
	o, h, now := &w.opener, w.state.Head(), w.store.revision()
	if h.Refusal != nil {
		w.require(w.store.foreign || !w.checker.holdsOurs && !w.sharesKey(), "P6: the cache refuses its own store")
		return
	}
	w.require(w.sound() && h.Serving() && h.Revision == now && w.follower.machine.Phase() == follow.Live, "P6: the cache does not converge")
	w.require(!w.mirror || o.mirror != nil, "P6: the mirror never opens")
	for i := 0; i < len(keys) && w.mirror; i++ {
		w.checker.is("in the end, the subscriber", keys[i], o.folded[keys[i]], now, now)
	}
}

// sharesKey reports whether the store has a key of the mirror's, with the same past.
func (w *world) sharesKey() bool {
	return w.opener.mirror != nil && slices.ContainsFunc(keys, func(key string) bool {
		e, kv := w.opener.mirror.Peek(key), w.store.get(w.store.revision(), key)
		return e != nil && e.Created == kv.Created && (kv.Modified < e.Modified || e.Is(w.store.get(e.Modified, key)))
	})
}

func (c *checker) read() {
	w, rev := c.w, c.w.state.Head().Revision
	if epoch := w.state.Head().EntriesEpoch; c.epoch != epoch {
		c.epoch, c.last, c.stalled = epoch, 0, nil
	}
	if c.era != w.follower.era {
		c.era, c.stalled = w.follower.era, nil
	}
	w.require(rev >= c.last, "P3: the revision fell")
	c.last = rev
	for _, s := range c.stalled {
		if e, _ := s.entry.Published(w.state); e != nil {
			c.is("a stalled reader", e.Key, e, s.since, rev)
		}
	}
	c.stall()
	for _, key := range keys {
		if e := w.lazy.Peek(key); e != nil {
			c.is("the map", key, e, rev, rev)
		}
		if hit := w.lazy.Hit(w.state, key); hit != nil {
			c.is("the map's fast path", key, state.EntryOf[string](hit), rev, rev)
		}
		if m := w.opener.mirror; m != nil {
			if hit := m.Hit(w.state, key); hit != nil {
				c.is("the mirror's fast path", key, state.EntryOf[string](hit), rev, rev)
			}
			c.is("the mirror", key, m.Peek(key), rev, rev)
			c.is("a snapshot", key, m.At(w.state.Snapshot(w.state.Head())).Get(key), rev, rev)
		}
	}
}

func (c *checker) stall() {
	for _, key := range keys {
		if it := c.w.lazy.Lookup(key); it != nil {
			c.stalled = append(c.stalled, stalled{&it.Entry, c.w.state.Head().Revision})
		}
	}
}
