package core

import "fmt"

// Check returns an error if s breaks one of the invariants that hold whenever
// its lock is free. It visits every entry, and is meant for tests.
func (s *State) Check() error {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	h := s.Head()
	if !h.Lost && h.Revision > s.high {
		return fmt.Errorf("revision %d is above the store's highest known, %d", h.Revision, s.high)
	}
	var charged int64
	for _, c := range s.collectionsLocked() {
		n, err := c.checkLocked(h)
		if err != nil {
			return fmt.Errorf("collection %q: %w", c.Prefix(), err)
		}
		charged += n
	}
	if charged != s.budget.Bytes() || charged > s.budget.Limit() {
		return fmt.Errorf("entries are charged %d bytes; the budget counts %d of %d", charged, s.budget.Bytes(), s.budget.Limit())
	}
	return nil
}

func (e *Entry[T]) check(h *Head) error {
	switch key := e.Key; {
	case e.Stamp > h.Stamp || e.Modified > h.Revision:
		return fmt.Errorf("%q at revision %d is ahead of revision %d", key, e.Modified, h.Revision)
	case e.prev.Load() != nil:
		return fmt.Errorf("%q still holds the entry before it", key)
	case !h.Lost && e.Epoch != h.Epoch:
		return fmt.Errorf("%q is from epoch %d, not %d", key, e.Epoch, h.Epoch)
	}
	return nil
}

func (m *Map[T]) checkLocked(h *Head) (int64, error) {
	var size, charged int64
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
		size += it.size()
		charged += it.ticket.Charge()
	}
	for key, slot := range m.slots {
		if slot.refs <= 0 {
			return 0, fmt.Errorf("the slot of %q has %d holders", key, slot.refs)
		}
	}
	if size != m.bytes {
		return 0, fmt.Errorf("entries take %d bytes, but %d are counted", size, m.bytes)
	}
	return charged, nil
}

// Registered returns how many keys have a slot.
func (m *Map[T]) Registered() int {
	m.state.Mu.Lock()
	defer m.state.Mu.Unlock()
	return len(m.slots)
}

func (m *Mirror[T]) checkLocked(h *Head) (int64, error) {
	v := m.viewIn(h.views)
	if v == nil {
		return 0, nil
	}
	var bytes int64
	for e := range v.tree.Scan {
		if err := e.check(h); err != nil {
			return 0, err
		}
		if e.Absent() || m.Lookup(e.Key) != e {
			return 0, fmt.Errorf("the view and the index disagree on %q", e.Key)
		}
		bytes += e.weight()
	}
	for _, postings := range v.postings {
		for p := range postings.Scan {
			if p.entry.Err != nil || m.Lookup(p.entry.Key) != p.entry {
				return 0, fmt.Errorf("term %q leads to an entry of %q that is not current", p.term, p.entry.Key)
			}
		}
	}
	if v.Len() != m.index.Len() || bytes != v.bytes {
		return 0, fmt.Errorf("the view has %d keys of %d bytes, but %d keys are indexed and %d bytes counted", v.Len(), bytes, m.index.Len(), v.bytes)
	}
	return 0, nil
}
