package cache

import (
	"fmt"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// An EventKind says what an [Event] reports. More kinds may be added, so ignore
// any that you do not know.
type EventKind int

const (
	// Created reports a key that was absent. A mirror's subscriber first gets
	// one for each key that exists.
	Created EventKind = iota + 1
	// Updated reports a new version of the same incarnation. A key that was
	// deleted and created again is Deleted and then Created. If both happened in
	// one revision, a map that did not hold the key reports only Created.
	Updated
	// Deleted reports a key that is now absent.
	Deleted
	// Synced comes once: for a mirror after its current state, and for a map
	// first of all. Every later change follows it.
	Synced
	// Missed tells a map's subscriber that changes up to the event's revision
	// were lost, because it fell behind or the cache reloaded. Whatever it has
	// derived from the map must be read again. A mirror never sends it.
	Missed
)

var eventKinds = [...]EventKind{state.Created: Created, state.Updated: Updated, state.Deleted: Deleted, state.Synced: Synced, state.Missed: Missed}

func (k EventKind) String() string {
	if k < Created || k > Missed {
		return fmt.Sprintf("EventKind(%d)", int(k))
	}
	return [...]string{Created: "created", Updated: "updated", Deleted: "deleted", Synced: "synced", Missed: "missed"}[k]
}

// An Event is a change to one key of a collection, or news of the subscription.
type Event[T any] struct {
	Kind EventKind
	Key  string
	// Old is the entry that was updated or deleted. It is nil if its value was
	// broken, or if the collection is a map that did not hold the key.
	Old *Entry[T]
	// New is the entry that was created or updated. If its value is broken, New
	// is nil and Err is a *DecodeError.
	New *Entry[T]
	Err error
	// Revision is that of the state which the event's transaction leads to.
	Revision store.Revision
	// Last marks the final event of a transaction. Only then does what the
	// subscriber has seen add up to a state that the store was in.
	Last bool
}

func newEvent[T any](ev state.Event[T], rev store.Revision) Event[T] {
	out := Event[T]{Kind: eventKinds[ev.Kind], Key: ev.Key, Revision: rev}
	if ev.Old != nil {
		out.Old, _ = answer(ev.Old)
	}
	if ev.New != nil {
		out.New, out.Err = answer(ev.New)
	}
	return out
}
