package core

import "github.com/metacache/metacache/store"

// A mapUpdate is one revision's events for a Map. Only those for keys that the
// map holds or has registered are decoded.
type mapUpdate[T any] struct {
	m      *Map[T]
	epoch  Epoch
	events []mapEvent[T]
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
	for i := range u.events {
		ev := &u.events[i]
		ev.wanted = u.m.slots[ev.key] != nil || u.m.Lookup(ev.key) != nil
		ready = ready && (ev.item != nil || !ev.wanted)
	}
	return ready
}

func (u *mapUpdate[T]) decode() {
	for i := range u.events {
		if ev := &u.events[i]; ev.wanted && ev.item == nil {
			ev.item = new(Item[T])
			u.m.fill(&ev.item.Entry, u.epoch, ev.KeyValue)
		}
	}
}

func (u *mapUpdate[T]) installLocked(next *Head) {
	for _, ev := range u.events {
		if !ev.wanted {
			continue
		}
		ev.item.Stamp = next.Stamp
		if old := u.m.Lookup(ev.key); old != nil {
			ev.item.prev.Store(&old.Entry)
		}
		u.m.storeLocked(ev.item)
		u.m.state.step()
	}
}

func (u *mapUpdate[T]) settleLocked() {
	for _, ev := range u.events {
		if ev.wanted {
			ev.item.prev.Store(nil)
			u.m.state.step()
		}
	}
}
