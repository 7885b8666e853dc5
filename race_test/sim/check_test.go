package sim_test

import (
	"fmt"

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
	if !c.w.sound() {
		return
	}
	ok := false
	for rev := least; rev <= most && !ok; rev++ {
		kv := c.w.follower.history.get(rev, key)
		if e == nil || e.Absent() {
			ok = kv.Modified == 0
		} else {
			ok = e.Is(kv) && e.Value == string(kv.Value)
		}
	}
	c.w.require(ok, func() string {
		return fmt.Sprintf("%s saw %s = %s, which it never was from revision %d to %d", who, key, describe(e), least, most)
	})
}

func (c *checker) midChange() {
	if !c.reading {
		c.reading = true
		c.read()
		c.reading = false
	}
}

func (c *checker) atRest() {
	c.midChange()
	c.stalled = c.stalled[:0]
	c.stall()
	err := c.w.state.Check()
	c.w.require(err == nil || !c.w.sound(), func() string { return err.Error() })
}

func (c *checker) read() {
	w, rev := c.w, c.w.state.Head().Revision
	if c.era != w.follower.era {
		c.era, c.last, c.stalled = w.follower.era, 0, nil
	}
	if !w.sound() {
		return
	}
	w.require(rev >= c.last, func() string { return "P3: the revision fell" })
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
