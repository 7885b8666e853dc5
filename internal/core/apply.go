package core

import "github.com/metacache/metacache/store"

// An update is one collection's share of one step forward.
type update interface {
	// readyLocked reports whether all that installLocked needs is decoded.
	readyLocked() bool
	// decode decodes what readyLocked found missing. It runs without Mu.
	decode()
	// check returns an error if the events show that the watch skipped others.
	check() error
	// installLocked puts the entries in place, stamped for next.
	installLocked(next *Head)
	// settleLocked tidies up and tells subscribers, once h is published.
	settleLocked(h *Head)
}

// Apply advances by one batch from a watch that began in epoch. One goroutine
// at a time calls Apply and Reload. It fails, and changes nothing, if the batch
// cannot follow from what a mirror holds.
func (s *State) Apply(epoch Epoch, b store.Batch) error {
	s.turn.Lock()
	defer s.turn.Unlock()
	updates := s.route(epoch, b.Events)
	s.lockReady(updates)
	defer s.Mu.Unlock()
	next := *s.Head()
	if next.Epoch != epoch {
		return nil
	}
	for _, u := range updates {
		if err := u.check(); err != nil {
			return err
		}
	}
	next.Revision = b.Revision
	s.advanceLocked(next, updates)
	return nil
}

// Reload replaces all state by that of the store at a point, from which a new
// watch continues. Maps are emptied, and mirrors get what r read at that point.
// It does nothing, and returns false, if the epoch has ended or r lacks a mirror.
func (s *State) Reload(at Mark, r *Reloading) bool {
	s.turn.Lock()
	defer s.turn.Unlock()
	var updates []update
	all := s.collectionsLocked() // the turn is enough to read them
	for _, c := range all {
		if c.published(s.Head()) != nil && r.refills[c] == nil {
			return false
		}
	}
	for _, c := range all {
		if c.published(s.Head()) != nil {
			updates = append(updates, r.refills[c].update())
		}
	}
	s.Mu.Lock()
	defer s.Mu.Unlock()
	next := *s.Head()
	if next.Epoch != at.Epoch {
		return false
	}
	for _, c := range all {
		c.resetLocked()
		s.step()
	}
	for sub := range s.subs {
		sub.fallBehindLocked(at.Revision)
	}
	next.Revision, next.Lost = at.Revision, false
	next.Reloads++
	s.advanceLocked(next, updates)
	return true
}

// lockReady takes Mu at a moment when every update is ready. Codecs must run
// without it, and meanwhile a key may be registered whose event had seemed to
// be of no interest; so it looks again. Each round decodes at least one more
// event, so the rounds end.
func (s *State) lockReady(updates []update) {
	for {
		s.Mu.Lock()
		ready := true
		for _, u := range updates {
			ready = u.readyLocked() && ready
		}
		if ready {
			return
		}
		s.Mu.Unlock()
		for _, u := range updates {
			u.decode()
		}
	}
}

// advanceLocked installs every update and only then publishes them.
func (s *State) advanceLocked(next Head, updates []update) {
	next.Stamp++
	for _, u := range updates {
		u.installLocked(&next)
	}
	s.budget.Trim() // first, so that no published state is over the budget
	s.high = max(s.high, next.Revision)
	s.publishLocked(next)
	for _, u := range updates {
		u.settleLocked(s.Head())
	}
}
