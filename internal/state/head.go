package state

import "github.com/metacache/metacache/store"

// A stamp numbers the steps that a state has published. Unlike a revision, it
// keeps rising when the store is restored.
type stamp uint64

// A Head is what a state has published. It never changes.
type Head struct {
	// hitBelow is stamp+1, or zero if Get may not answer from memory. So one
	// comparison tells a hit both that, and whether its entry is published.
	hitBelow stamp
	// stamp rises by one with each step. An entry is published once its own
	// stamp is at most this.
	stamp stamp
	// Revision says how much of the store's history the entries reflect. It
	// rises, except in the reload that follows a restore.
	Revision store.Revision
	Epoch    Epoch
	// Reloads counts the times that all state was replaced, the first included.
	Reloads uint64
	// Restored says that Epoch has begun, but the entries and Revision are still
	// those of the epoch before. The next reload clears it.
	Restored bool
	// Offline says that the entries are from a checkpoint, which the store has not
	// vouched for yet. The next reload clears it.
	Offline bool
	Stale   bool
	Closed  bool

	views *viewSet
}

// Reached reports whether h reflects everything up to rev in the store's history.
func (h *Head) Reached(rev store.Revision) bool {
	return !h.Restored && !h.Offline && h.Revision >= rev
}

// Serving reports whether Get may answer from the entries that h publishes.
func (h *Head) Serving() bool { return !h.Stale && !h.Restored && !h.Closed }

// Head returns what is published now.
func (s *State) Head() *Head { return s.head.Load() }

// publishLocked makes next, an edited copy of the head, the head.
func (s *State) publishLocked(next Head) {
	next.hitBelow = 0
	if next.Serving() {
		next.hitBelow = next.stamp + 1
	}
	s.head.Store(&next)
	s.interleave()
}
