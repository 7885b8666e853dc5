package driver

import "slices"

// TransitionsAfter returns the kept transitions that follow the first seen, how many
// there have been, and a channel that is closed at the next. If seen is negative, it
// returns those since the cache last recovered.
func (f *Follower) TransitionsAfter(seen int) (_ []Transition, total int, next <-chan struct{}) {
	s := &f.status
	s.mu.Lock()
	defer s.mu.Unlock()
	from := max(len(s.recent)-(s.recorded-seen), 0)
	if seen < 0 {
		for from = len(s.recent); from > 0 && s.recent[from-1].Kind != "recovered"; {
			from--
		}
	}
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return slices.Clone(s.recent[from:]), s.recorded, s.next
}

// announceLocked counts a new transition, and wakes those who wait for one.
func (s *status) announceLocked() {
	if s.recorded++; s.next != nil {
		close(s.next)
		s.next = nil
	}
}
