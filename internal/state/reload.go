package state

// A Reload replaces all state by that of the store at a point, from which a new
// watch continues. Maps are emptied, and mirrors get the difference.
type Reload struct {
	state       *State
	at, since   Point
	comparisons map[collection]Comparison
}

// BeginReload begins a reload. trusted says that the state is the store's own at
// the head's revision, unless the store was restored.
func (s *State) BeginReload(at Point, trusted bool) *Reload {
	r := &Reload{state: s, at: at, since: Point{Epoch: at.Epoch}, comparisons: map[collection]Comparison{}}
	if h := s.Head(); trusted && !h.Restored {
		r.since.Revision = h.Revision
	}
	return r
}

// Unread returns a Comparison for each open mirror that has not had one. The caller
// gives each the store's keys at the reload's point.
func (r *Reload) Unread() (unread []Comparison) {
	s := r.state
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.routes.all() {
		if r.comparisons[c] == nil && c.published(s.Head()) != nil {
			r.comparisons[c] = c.comparisonLocked(r.since)
			unread = append(unread, r.comparisons[c])
		}
	}
	return unread
}

// Finish publishes the new state. It does nothing, and returns false, if the epoch
// has ended or a mirror is unread.
func (r *Reload) Finish() bool {
	s := r.state
	s.stepping.Lock() // which also keeps mirrors from opening
	defer s.stepping.Unlock()
	s.mu.Lock()
	all := s.routes.all()
	s.mu.Unlock()
	var updates []update
	for _, c := range all {
		if c.published(s.Head()) == nil {
			continue
		}
		if r.comparisons[c] == nil {
			return false
		}
		if u := c.(mirror).reloadUpdate(r.comparisons[c]); u != nil {
			updates = append(updates, u)
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.Head()
	if next.Epoch != r.at.Epoch {
		return false
	}
	for _, c := range s.routes.all() {
		c.resetLocked() // safeguard: reload-empties-maps
		s.interleave()
	}
	for sub := range s.subs {
		sub.fallBehindLocked(r.at.Revision)
	}
	for _, c := range s.closedMirrors.all() {
		c.stopLocked(&next)
	}
	next.Revision, next.Restored, next.Offline = r.at.Revision, false, false
	next.Reloads++
	s.advanceLocked(next, updates)
	return true
}

// Verify returns a Comparison for each collection. The caller gives each the store's
// keys at the head's revision, so any difference proves a restore. Loads in flight
// are started again, since they may have read the history that is in doubt.
func (s *State) Verify() (comparisons []Comparison) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.Head()
	for _, c := range s.routes.all() {
		if comparison := c.comparisonLocked(Point{h.Epoch, h.Revision}); comparison != nil {
			comparisons = append(comparisons, comparison)
		}
		c.restartLoadsLocked()
	}
	return comparisons
}
