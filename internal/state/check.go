package state

import "fmt"

// Check returns an error if s breaks one of the invariants that hold whenever
// its lock is free. It visits every entry, and is meant for tests.
func (s *State) Check() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.Head()
	if known := s.Known(); known.Epoch != h.Epoch || !h.Restored && h.Revision > known.Revision {
		return fmt.Errorf("revision %d of epoch %d is beyond the store's latest known point, %v", h.Revision, h.Epoch, known)
	}
	var charged int64
	for _, c := range s.routes.all() {
		n, err := c.checkLocked(h)
		if err != nil {
			return fmt.Errorf("collection %q: %w", c.Range().Key, err)
		}
		charged += n
	}
	if charged != s.budget.Bytes() || charged > s.config.MaxBytes {
		return fmt.Errorf("entries are charged %d bytes; the budget counts %d of %d", charged, s.budget.Bytes(), s.config.MaxBytes)
	}
	return nil
}

// Freeze calls fn while nothing can change, for tests of what must take no lock.
func (s *State) Freeze(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

func (e *Entry[T]) check(h *Head) error {
	switch key := e.Key; {
	case e.stamp > h.stamp || e.Modified > h.Revision:
		return fmt.Errorf("%q at revision %d is ahead of revision %d", key, e.Modified, h.Revision)
	case e.prev.Load() != nil:
		return fmt.Errorf("%q still holds the entry before it", key)
	case !h.Restored && e.Epoch != h.Epoch:
		return fmt.Errorf("%q is from epoch %d, not %d", key, e.Epoch, h.Epoch)
	}
	return nil
}

func (m *Map[T]) checkLocked(h *Head) (int64, error) {
	var size, charged int64
	broken := 0
	for e := range m.index.headers {
		key, it := e.Key, ItemOf[T](e)
		if err := it.check(h); err != nil {
			return 0, err
		}
		if m.Lookup(key) != it {
			return 0, fmt.Errorf("the index does not find %q", key)
		}
		if it.ticket == nil || it.ticket.Charge() < it.size() {
			return 0, fmt.Errorf("%q is not paid for", key)
		}
		if slot := m.slots[key]; slot != nil && slot.entry != &it.Entry {
			return 0, fmt.Errorf("the slot and the index disagree on %q", key)
		}
		if it.broken() {
			broken++
		}
		size += it.size()
		charged += it.ticket.Charge()
	}
	for key, slot := range m.slots {
		if slot.holders <= 0 || slot.entry != nil && slot.load != nil {
			return 0, fmt.Errorf("the slot of %q has %d holders, or both an entry and a load", key, slot.holders)
		}
	}
	if size != m.bytes || broken != m.broken.len() {
		return 0, fmt.Errorf("entries take %d bytes and %d are broken, but %d and %d are counted", size, broken, m.bytes, m.broken.len())
	}
	return charged, nil
}

// Slots returns how many keys are held or being loaded.
func (m *Map[T]) Slots() int {
	m.state.mu.Lock()
	defer m.state.mu.Unlock()
	return len(m.slots)
}

func (m *Mirror[T]) checkLocked(h *Head) (int64, error) {
	v := m.viewIn(h.views)
	if v == nil {
		return 0, nil
	}
	var bytes int64
	broken := 0
	for e := range v.tree.Scan {
		if err := e.check(h); err != nil {
			return 0, err
		}
		if e.Absent() || m.Lookup(e.Key) != e {
			return 0, fmt.Errorf("the view and the index disagree on %q", e.Key)
		}
		bytes += e.weight()
		if e.broken() {
			broken++
		}
	}
	for _, p := range v.postings {
		for term, list := range p.byTerm.Scan {
			for e := range list.all {
				if e.Err != nil || m.Lookup(e.Key) != e {
					return 0, fmt.Errorf("term %q leads to an entry of %q that is not current", term, e.Key)
				}
			}
		}
	}
	if v.Len() != m.index.Len() || bytes != v.bytes || broken != v.broken.len() {
		return 0, fmt.Errorf("the view has %d keys of %d bytes, %d broken, but %d keys are indexed, and %d and %d are counted",
			v.Len(), bytes, broken, m.index.Len(), v.bytes, v.broken.len())
	}
	return 0, nil
}
