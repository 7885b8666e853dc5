package state

import (
	"sync"

	"github.com/metacache/metacache/store"
)

// An Epoch counts the restores that a cache has noticed. Revisions can be
// compared only within one.
type Epoch uint64

// A Point is a place in the store's history.
type Point struct {
	Epoch    Epoch
	Revision store.Revision
}

// A knownPoint is the latest point that the store is known to have reached. Its
// epoch is the head's, and Head.Revision <= its revision unless Head.Restored. It
// has a lock of its own, so that a request never waits for a step.
type knownPoint struct {
	mu sync.Mutex
	Point
}

// Known returns the latest point that the store is known to have reached. Call it
// before a linearizable request, and give the result to Observe.
func (s *State) Known() Point {
	s.known.mu.Lock()
	defer s.known.mu.Unlock()
	return s.known.Point
}

// Observe takes the revision at which the store answered a linearizable request.
// An answer below what was known before the request began proves a restore, and
// then the caller must call BeginEpoch.
func (s *State) Observe(before Point, answered store.Revision) (restored bool) {
	if answered < before.Revision { // safeguard: old-answer-proves-a-restore
		return true
	}
	s.known.mu.Lock()
	defer s.known.mu.Unlock()
	if s.known.Epoch == before.Epoch {
		s.known.Revision = max(s.known.Revision, answered)
	}
	return false
}

// BeginEpoch begins the epoch after one whose history the store has lost, and
// reports false if that has begun already. No event is applied, and no load
// completes, until the next reload.
func (s *State) BeginEpoch(lost Epoch) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.Head()
	if next.Epoch != lost {
		return false
	}
	next.Epoch++
	next.Restored = true
	s.known.mu.Lock()
	defer s.known.mu.Unlock()
	s.known.Point = Point{Epoch: next.Epoch}
	s.publishLocked(next)
	return true
}
