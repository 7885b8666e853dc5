package core

import "github.com/metacache/metacache/store"

// A Refill reads one mirror afresh for a reload. It keeps only what differs from
// the view that readers still have, so unchanged keys are not decoded again.
type Refill interface {
	Prefix() string
	// Add takes the next keys of the read. It returns false if no more are needed.
	Add(kvs []store.KeyValue) bool
	// update ends the read. It needs the turn.
	update() update
}

// A Reloading gathers a Refill for each mirror. The zero value is empty.
type Reloading struct{ refills map[collection]Refill }

// Unread returns a new Refill for each open mirror that has none in r yet.
func (s *State) Unread(r *Reloading, epoch Epoch) []Refill {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	if r.refills == nil {
		r.refills = map[collection]Refill{}
	}
	var unread []Refill
	for _, c := range s.collectionsLocked() {
		if r.refills[c] == nil && c.published(s.Head()) != nil {
			r.refills[c] = c.(mirror).refill(epoch)
			unread = append(unread, r.refills[c])
		}
	}
	return unread
}

// A mirror is a *Mirror of any type.
type mirror interface {
	refill(Epoch) Refill
	viewID() uint64
}

type refill[T any] struct {
	*Mirror[T]
	epoch   Epoch
	olds    *cursor[T]
	entries []*Entry[T] // that differ
	bytes   int64
}

func (m *Mirror[T]) refill(epoch Epoch) Refill {
	return &refill[T]{Mirror: m, epoch: epoch, olds: newCursor(m.view())}
}

func (r *refill[T]) Add(kvs []store.KeyValue) bool {
	for _, kv := range kvs {
		key, ok := r.Relative(kv.Key)
		if !ok {
			continue
		}
		r.bytes += int64(len(key) + len(kv.Value))
		for r.olds.at != nil && r.olds.at.Key < key {
			r.dropOld()
		}
		if r.olds.at != nil && r.olds.at.Key == key {
			// The bytes are compared too, since a restore can pass for a compaction.
			if old := r.olds.take(); old.Epoch == r.epoch && old.Is(kv) {
				continue
			}
		}
		r.entries = append(r.entries, r.Entry(r.epoch, kv))
	}
	return r.tooLarge(r.bytes) == nil && r.Err() == nil
}

func (r *refill[T]) dropOld() {
	r.entries = append(r.entries, r.Absence(r.epoch, r.olds.take().Key))
}

func (r *refill[T]) update() update {
	if err := r.tooLarge(r.bytes); err != nil {
		return &mirrorUpdate[T]{m: r.Mirror, failure: err}
	}
	for r.olds.at != nil {
		r.dropOld()
	}
	return r.Mirror.update(r.view(), r.entries)
}
