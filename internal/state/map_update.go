package state

import "github.com/metacache/metacache/internal/feed"

// A mapUpdate is a step's events for a Map. It decodes only the last event of each
// key that the map holds or has a slot for, and every event that has a subscriber.
type mapUpdate[T any] struct {
	m       *Map[T]
	step    *step
	events  []event
	results []mapResult[T] // by position in events
}

type mapResult[T any] struct {
	held     bool // the map has an entry or a slot for the key
	followed bool // a subscriber follows the key
	decoded  bool
	item     *Item[T]  // nil if the key does not belong to the map
	old      *Entry[T] // what the map held before the step
}

func (m *Map[T]) updateLocked(st *step, events []event) update {
	return &mapUpdate[T]{m: m, step: st, events: events, results: make([]mapResult[T], len(events))}
}

// needsDecoding reports whether an event has yet to be decoded, for the map or for a subscriber.
func (u *mapUpdate[T]) needsDecoding(i int) bool {
	r := &u.results[i]
	return r.item == nil && (r.held && !u.events[i].replaced || r.followed && !r.decoded)
}

func (u *mapUpdate[T]) readyLocked() bool {
	m, ready := u.m, true
	allFollowed := m.audience.FollowsLocked(feed.Topic{})
	for i, ev := range u.events {
		key := m.keyOf(ev.Key)
		u.results[i].held = !m.closed.Load() && (m.slots[key] != nil || m.Lookup(key) != nil) // safeguard: events-fill-slots
		u.results[i].followed = allFollowed || m.audience.FollowsLocked(feed.KeyTopic(key))
		ready = ready && !u.needsDecoding(i)
	}
	return ready
}

func (u *mapUpdate[T]) prepare() error {
	for i, ev := range u.events {
		if !u.needsDecoding(i) {
			continue
		}
		r := &u.results[i]
		var err error
		belongs := r.held // a key that the filter refuses cannot be acquired
		if !belongs {
			belongs, err = u.m.Contains(u.m.keyOf(ev.Key))
		}
		r.decoded = true
		if belongs || err != nil {
			r.item = u.m.item(u.step.epoch, &ev.KeyValue, err)
		}
	}
	return nil
}

func (u *mapUpdate[T]) installLocked(next *Head) {
	for i, ev := range u.events {
		r := &u.results[i]
		if !r.held {
			continue
		}
		if it := u.m.Lookup(u.m.keyOf(ev.Key)); it != nil {
			r.old = &it.Entry
		}
		if !ev.replaced && r.item != nil {
			r.item.stamp = next.stamp // safeguard: entry-waits-for-its-step
			r.item.prev.Store(r.old)
			u.m.storeLocked(r.item)
			u.m.state.interleave()
		}
	}
}

func (u *mapUpdate[T]) settleLocked(notices []feed.Notice) []feed.Notice {
	var told changeList[T]
	for i, ev := range u.events {
		r := &u.results[i]
		if r.item == nil {
			continue
		}
		if r.held {
			r.item.prev.Store(nil)
			u.m.state.interleave()
		}
		if !r.followed {
			continue
		}
		c := change[T]{old: r.old, cur: &r.item.Entry, revision: u.step.batches[ev.batch].Revision}
		if r.held && ev.earlier > 0 && u.results[ev.earlier-1].item != nil {
			c.old = &u.results[ev.earlier-1].item.Entry
		}
		if c.old != nil && c.old.Absent() {
			c.old = nil
		}
		// Comparing Created with Modified would not do on a store that merges commits.
		c.created = c.cur.Created > u.step.before(ev.batch)
		told = append(told, c)
	}
	if u.m.audience.FollowsLocked(feed.Topic{}) {
		notices = appendNotices(notices, u.m, feed.Topic{}, told, nil)
	}
	return appendTopicNotices(notices, u.m, told, nil)
}
