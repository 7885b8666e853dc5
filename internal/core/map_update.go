package core

import "github.com/metacache/metacache/store"

// A mapUpdate is one revision's events for a Map. Only those for keys that the
// map holds or has registered are decoded, unless it has subscribers.
type mapUpdate[T any] struct {
	m       *Map[T]
	epoch   Epoch
	events  []mapEvent[T]
	heard   bool       // whether there are subscribers
	changes changes[T] // for them
}

type mapEvent[T any] struct {
	*store.Event
	key    string
	wanted bool
	item   *Item[T] // nil until decoded
}

func (m *Map[T]) stage(epoch Epoch, events []*store.Event) update {
	u := &mapUpdate[T]{m: m, epoch: epoch, events: make([]mapEvent[T], 0, len(events))}
	for _, ev := range events {
		if key, ok := m.Relative(ev.Key); ok {
			u.events = append(u.events, mapEvent[T]{Event: ev, key: key, wanted: m.Lookup(key) != nil})
		}
	}
	u.decode()
	return u
}

func (u *mapUpdate[T]) readyLocked() bool {
	ready := true
	u.heard = len(u.m.subs) > 0
	for i := range u.events {
		ev := &u.events[i]
		ev.wanted = u.m.slots[ev.key] != nil || u.m.Lookup(ev.key) != nil
		ready = ready && (ev.item != nil || !ev.wanted && !u.heard)
	}
	return ready
}

func (u *mapUpdate[T]) decode() {
	for i := range u.events {
		if ev := &u.events[i]; (ev.wanted || u.heard) && ev.item == nil {
			ev.item = new(Item[T])
			u.m.fill(&ev.item.Entry, u.epoch, ev.KeyValue)
		}
	}
}

func (*mapUpdate[T]) check() error { return nil }

func (u *mapUpdate[T]) installLocked(next *Head) {
	for _, ev := range u.events {
		var old *Entry[T]
		if ev.wanted {
			if it := u.m.Lookup(ev.key); it != nil {
				old = &it.Entry
			}
			ev.item.Stamp = next.Stamp
			ev.item.prev.Store(old)
			u.m.storeLocked(ev.item)
			u.m.state.step()
		}
		if u.heard {
			if old != nil && old.Absent() {
				old = nil
			}
			u.changes = append(u.changes, change[T]{old, &ev.item.Entry})
		}
	}
}

func (u *mapUpdate[T]) settleLocked(h *Head) {
	for _, ev := range u.events {
		if ev.wanted {
			ev.item.prev.Store(nil)
			u.m.state.step()
		}
	}
	announceLocked(&u.m.audience, u.m, h, u.changes, 0)
}
