package state

import (
	"slices"

	"github.com/metacache/metacache/internal/contract"
	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/store"
)

// A mirrorUpdate takes a mirror from one view to the next. All of it is worked
// out beforehand, on copies, so that it can be dropped.
type mirrorUpdate[T any] struct {
	m    *Mirror[T]
	base *View[T]

	// For an update that comes from the watch.
	step    *step
	events  []event
	decoded bool
	// wantViews says that a subscriber can ask for the view after each revision.
	// Then between has those views, all but the last.
	wantViews bool
	between   map[store.Revision]feed.View

	changes changeList[T]
	// rejected has the events of keys that do not belong, if there are checkpoints.
	rejected    []*store.Event
	namesDiffer bool     // whether the rejected keys are not the published view's
	view        *View[T] // nil until it is built
	failure     error    // if set, the mirror ends
}

func (m *Mirror[T]) updateLocked(st *step, events []event) update {
	if m.opening != nil {
		return setAside{m.opening.setAside, events}
	}
	if v := m.view(); v != nil {
		return &mirrorUpdate[T]{m: m, base: v, step: st, events: events}
	}
	return nil
}

// updateWith returns the update that puts entries, at most one for each key, into base.
// It skips nil ones. It needs State.stepping.
func (m *Mirror[T]) updateWith(base *View[T], entries []*Entry[T]) *mirrorUpdate[T] {
	u := &mirrorUpdate[T]{m: m, base: base, changes: make(changeList[T], 0, len(entries))}
	for _, e := range entries {
		if e != nil {
			u.add(change[T]{cur: e, revision: m.state.Head().Revision}, nil)
		}
	}
	u.build()
	return u
}

func (u *mirrorUpdate[T]) readyLocked() bool {
	u.wantViews = u.m.audience.WantsSnapshotsLocked() && u.events[0].batch != u.events[len(u.events)-1].batch
	return u.m.closed.Load() || u.view != nil && (u.between != nil || !u.wantViews)
}

func (u *mirrorUpdate[T]) prepare() error {
	if !u.decoded {
		u.decode()
	}
	u.build()
	for _, c := range u.changes {
		if !c.created && !c.cur.Absent() && (c.old == nil || c.old.Created != c.cur.Created) && !u.m.Closed() {
			return contract.Breach("its watch updates an incarnation of %q that it never showed", c.cur.Prefix+c.cur.Key)
		}
	}
	return nil
}

func (u *mirrorUpdate[T]) decode() {
	kvs := make([]*store.KeyValue, len(u.events))
	for i, ev := range u.events {
		kvs[i] = &ev.KeyValue
	}
	u.decoded, u.changes = true, make(changeList[T], 0, len(kvs))
	changes := make([]*change[T], len(kvs)) // by position in events
	for i, e := range u.m.entries(u.step.epoch, kvs) {
		if ev := u.events[i]; e != nil {
			var earlier *change[T]
			if ev.earlier > 0 {
				earlier = changes[ev.earlier-1]
			}
			changes[i] = u.add(change[T]{
				cur: e, revision: u.step.batches[ev.batch].Revision, created: e.Created > u.step.before(ev.batch),
			}, earlier)
		} else if u.m.state.config.Checkpoints {
			u.rejected = append(u.rejected, ev.Event)
		}
	}
}

// add appends c, which follows an earlier change to its key unless that is nil, and
// asks each index for its terms. If one index function panics, the entry counts as
// broken, and its key leaves every index.
func (u *mirrorUpdate[T]) add(c change[T], earlier *change[T]) *change[T] {
	if len(u.base.postings) > 0 {
		c.terms = make([]termChange, len(u.base.postings))
	}
	for i, p := range u.base.postings {
		if earlier != nil {
			c.terms[i].old = earlier.terms[i].cur
		} else {
			c.terms[i].old = p.termsByKey[c.cur.Key]
		}
		terms, err := p.index.termsOf(c.cur)
		if err != nil {
			u.m.markBroken(c.cur, err)
			for j := range i {
				c.terms[j].cur = nil
			}
		}
		c.terms[i].cur = terms
		if slices.Equal(terms, c.terms[i].old) {
			c.terms[i].cur = c.terms[i].old
		}
	}
	if earlier != nil {
		earlier.replaced = true
	}
	u.changes = append(u.changes, c) // there is room, so earlier changes stay in place
	return &u.changes[len(u.changes)-1]
}

// build makes the next view, and finds the entry that each change replaces.
func (u *mirrorUpdate[T]) build() {
	if u.wantViews {
		u.between = map[store.Revision]feed.View{}
	}
	u.view = u.base
	if len(u.changes)+len(u.rejected) == 0 {
		return
	}
	u.view = u.base.fork()
	for _, ev := range u.rejected {
		if key := u.m.keyOf(ev.Key); ev.Deleted {
			u.view.rejected.own().Delete(key)
			u.namesDiffer = true
		} else if !u.view.rejected.has(key) {
			u.view.rejected.own().Set(key, struct{}{})
			u.namesDiffer = true
		}
	}
	for i := range u.changes {
		c := &u.changes[i]
		if u.wantViews && i > 0 && c.revision != u.changes[i-1].revision {
			u.between[u.changes[i-1].revision], u.view = u.view, u.view.fork()
		}
		c.old = u.view.put(c.cur)
		for j, terms := range c.terms {
			u.view.postings[j].move(c.cur, terms)
		}
	}
	u.failure = u.m.checkSize(u.view.bytes)
}

func (u *mirrorUpdate[T]) installLocked(next *Head) {
	m := u.m
	if m.closed.Load() || u.failure != nil {
		u.changes, u.view = nil, nil
		if !m.closed.Load() {
			m.failLocked(next, u.failure)
		}
		return
	}
	for i := range u.changes {
		c := &u.changes[i]
		c.old.checkMutation()
		if c.replaced {
			continue
		}
		// A deletion stays in the index until it is published, to lead to prev.
		c.cur.stamp = next.stamp
		c.cur.prev.Store(m.Lookup(c.cur.Key)) // safeguard: link-to-the-published-entry
		m.index.Put(&c.cur.Node)
		for j, terms := range c.terms {
			u.view.postings[j].remember(c.cur.Key, terms.cur)
		}
		m.state.interleave()
	}
	if len(u.changes) > 0 || u.namesDiffer {
		m.state.changes++
	}
	m.setViewLocked(next, u.view)
}

func (u *mirrorUpdate[T]) settleLocked(notices []feed.Notice) []feed.Notice {
	m := u.m
	for i := range u.changes {
		if c := &u.changes[i]; !c.replaced {
			if c.cur.Absent() {
				m.index.Delete(c.cur.Key)
			}
			c.cur.prev.Store(nil)
			m.state.interleave()
		}
	}
	switch {
	case u.view == nil || m.audience.EmptyLocked():
		return notices
	case len(u.changes) == 0: // but the view may have a new index
		return append(notices, feed.Notice{From: &m.audience, View: u.view})
	}
	if m.audience.FollowsLocked(feed.Topic{}) {
		notices = appendNotices(notices, m, feed.Topic{}, u.changes, u.between)
		notices[len(notices)-1].View = u.view
	}
	return appendTopicNotices(notices, m, u.changes, u.view)
}
