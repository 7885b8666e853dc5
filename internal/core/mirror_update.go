package core

import (
	"github.com/metacache/metacache/internal/contract"
	"github.com/metacache/metacache/store"
)

// A mirrorUpdate takes a mirror from one view to the next. All of it is worked
// out beforehand, on copies, so that it can be dropped.
type mirrorUpdate[T any] struct {
	m       *Mirror[T]
	view    *View[T]
	changes []change[T]
	terms   [][]string // for each change, for each index
	moved   int        // postings removed or added
	failure error      // if set, there is no next view
}

func (m *Mirror[T]) stage(epoch Epoch, events []*store.Event) update {
	if o := m.opening; o != nil {
		for _, ev := range events {
			o.backlog[ev.Key] = *ev
		}
		return nil
	}
	view := m.view()
	if view == nil {
		return nil
	}
	entries := m.decodeEvents(epoch, events)
	if len(entries) == 0 {
		return nil
	}
	return m.update(view, entries)
}

func (m *Mirror[T]) decodeEvents(epoch Epoch, events []*store.Event) []*Entry[T] {
	entries := make([]*Entry[T], 0, len(events))
	for _, ev := range events {
		if _, ok := m.Relative(ev.Key); ok {
			entries = append(entries, m.Entry(epoch, ev.KeyValue))
		}
	}
	return entries
}

// update plans to put new entries, one for each key, into base. It needs the turn.
func (m *Mirror[T]) update(base *View[T], entries []*Entry[T]) *mirrorUpdate[T] {
	u := &mirrorUpdate[T]{m: m, view: base.fork(), changes: make([]change[T], len(entries))}
	for i, e := range entries {
		u.repost(e)
		var old *Entry[T]
		if e.Absent() {
			old, _ = u.view.tree.Delete(e)
		} else {
			old, _ = u.view.tree.Set(e)
			u.view.bytes += e.weight()
		}
		if old != nil {
			u.view.bytes -= old.weight()
		}
		u.changes[i] = change[T]{old, e}
	}
	u.failure = m.tooLarge(u.view.bytes)
	return u
}

// repost moves e's key to its new terms in every index. If one index function
// panics, e is spoiled and the key leaves them all.
func (u *mirrorUpdate[T]) repost(e *Entry[T]) {
	first := len(u.terms)
	for _, x := range u.m.indexes {
		terms, err := x.termsOf(e)
		if err != nil {
			u.m.spoil(e, err)
			clear(u.terms[first:])
		}
		u.terms = append(u.terms, terms)
	}
	for i, x := range u.m.indexes {
		u.moved += len(x.terms[e.Key]) + len(u.terms[first+i])
		x.repost(u.view.postings[i], e, u.terms[first+i])
	}
}

func (*mirrorUpdate[T]) readyLocked() bool { return true }

func (*mirrorUpdate[T]) decode() {}

func (u *mirrorUpdate[T]) check() error {
	for _, c := range u.changes {
		if cur := c.cur; cur.Created < cur.Modified && (c.old == nil || c.old.Created != cur.Created) {
			return contract.Breach("its watch updates an incarnation of %q that it never showed", cur.Prefix+cur.Key)
		}
	}
	return nil
}

func (u *mirrorUpdate[T]) installLocked(next *Head) {
	m := u.m
	if u.failure != nil {
		u.changes = nil
		m.failLocked(next, u.failure)
		return
	}
	for i, c := range u.changes {
		// A deletion stays in the index until it is published, to lead to prev.
		c.cur.Stamp = next.Stamp
		c.cur.prev.Store(c.old)
		c.old.checkSeal()
		m.index.Put(&c.cur.Node)
		m.broken.note(&c.cur.Header)
		for j, x := range m.indexes {
			x.remember(c.cur.Key, u.terms[i*len(m.indexes)+j])
		}
		m.state.step()
	}
	m.setViewLocked(next, u.view)
}

func (u *mirrorUpdate[T]) settleLocked(h *Head) {
	for _, c := range u.changes {
		if c.cur.Absent() {
			u.m.index.Delete(c.cur.Key)
		}
		c.cur.prev.Store(nil)
		u.m.state.step()
	}
	announceLocked(&u.m.audience, u.m, h, u.changes, u.moved)
}
