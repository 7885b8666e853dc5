package state

import "github.com/metacache/metacache/store"

// AuditGuard takes a guard that the store has found to fail, at a revision that the cache has
// reached. If the cache's entry still meets it, either the key has changed back or an event
// was lost, and the entry is compared with the store. Otherwise nothing is read or checked.
func (s *State) AuditGuard(read Reader, g store.Guard) (*Findings, error) {
	s.mu.Lock()
	found := &Findings{Head: s.Head()}
	var suspects []slice
	for _, c := range s.routes.covering(g.Key) {
		if suspect := c.suspectLocked(g); suspect != nil {
			suspects = append(suspects, suspect)
		}
	}
	s.mu.Unlock()
	for _, suspect := range suspects {
		if err := suspect(read, found); err != nil || found.Checked > 0 { // the others say the same of g
			return found, err
		}
	}
	return found, nil
}

func (m *Map[T]) suspectLocked(g store.Guard) slice {
	key := m.keyOf(g.Key)
	if it := m.Lookup(key); it != nil {
		return m.suspect(&it.Entry, g)
	}
	if slot := m.slots[key]; slot != nil && slot.entry != nil {
		return m.suspect(slot.entry, g)
	}
	return nil
}

func (m *Mirror[T]) suspectLocked(g store.Guard) slice {
	v, key := m.view(), m.keyOf(g.Key)
	if v == nil {
		return nil
	}
	if e := v.Get(key); e != nil {
		return m.suspect(e, g)
	}
	return m.suspect(m.Absence(0, key), g)
}

// suspect returns the slice of e alone, or nil unless e meets g.
func (d *Decoder[T]) suspect(e *Entry[T], g store.Guard) slice {
	if !g.Holds(store.KeyValue{Created: e.Created, Modified: e.Modified, Lease: e.Lease}) {
		return nil
	}
	return func(read Reader, found *Findings) error {
		if _, belongs := d.Relative(g.Key); !belongs { // which may run a key filter, so not under the lock
			return nil
		}
		return d.singleKeys(e)(read, found)
	}
}
