package state

import (
	"math"
	"sync"

	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/store"
)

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
	// Cluster is the identity of the store that the entries came from, if it has one.
	Cluster string
	// EntriesEpoch is the epoch that they came from. It is Epoch, unless Restored.
	EntriesEpoch Epoch
	// Reloads counts the times that all state was replaced, the first included.
	Reloads uint64
	// Restored says that Epoch has begun, but the entries and Revision are still
	// those of the epoch before. The next reload clears it.
	Restored bool
	// Offline says that the entries are from a checkpoint, which the store has not
	// vouched for yet. The next reload clears it.
	Offline bool
	// Refusal, if not nil, says that the store is not the cache's own, and is the error for
	// calls that need it. The head is then Restored and Stale. The next reload clears it.
	Refusal error
	Stale   bool
	Closed  bool

	views *feed.Views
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
	// lowest is the lowest answer that has proved a restore since the last reload, and the
	// newest epoch that such an answer ended. Its revision is zero if there has been none.
	lowest Point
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
	s.known.mu.Lock()
	defer s.known.mu.Unlock()
	if answered < before.Revision { // safeguard: old-answer-proves-a-restore
		if before.Epoch >= s.Head().EntriesEpoch {
			s.known.lowest = Point{max(s.known.lowest.Epoch, before.Epoch), min(answered, s.lowestLocked())}
		}
		return true
	}
	if s.known.Epoch == before.Epoch {
		s.known.Revision = max(s.known.Revision, answered)
	}
	return false
}

// lowestLocked returns the lowest revision at which the store has been seen since it lost the
// history of the entries. It needs the known point's lock.
func (s *State) lowestLocked() store.Revision {
	if s.known.lowest.Revision == 0 || s.known.lowest.Epoch < s.Head().EntriesEpoch {
		return math.MaxInt64
	}
	return s.known.lowest.Revision
}

// BeginEpoch says that the store has lost the history of the epoch before. No event is
// applied, and no load completes, until the next reload.
func (s *State) BeginEpoch(epoch Epoch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.Head()
	if !next.Restored {
		s.witnesses = s.witnessesLocked()
	}
	next.Epoch, next.Restored = epoch, true
	s.known.mu.Lock()
	defer s.known.mu.Unlock()
	s.known.Point = Point{Epoch: epoch}
	s.publishLocked(next)
}

// change publishes an edited copy of the head.
func (s *State) change(edit func(next *Head)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.Head()
	edit(&next)
	s.publishLocked(next)
}

// SetStale opens or shuts Get's fast path.
func (s *State) SetStale(stale bool) { s.change(func(next *Head) { next.Stale = stale }) }

// Refuse says that the store is not the cache's own.
func (s *State) Refuse(err error) {
	s.change(func(next *Head) { next.Refusal, next.Stale = err, true })
}

// StartOffline takes the place of the first reload. The state is stale, and at the
// revision of a checkpoint, until the next.
func (s *State) StartOffline(rev store.Revision, cluster string) {
	s.change(func(next *Head) {
		next.Revision, next.Cluster, next.Reloads, next.Offline, next.Stale = rev, cluster, 1, true, true
		s.Observe(Point{Epoch: next.Epoch}, rev)
	})
}

// Shut makes every call from now on fail as closed.
func (s *State) Shut() {
	s.change(func(next *Head) {
		next.Closed = true
		s.feeds.CloseLocked()
	})
}
