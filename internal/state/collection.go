package state

import (
	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/store"
)

// A collection is a Map or a Mirror, whatever its type.
type collection interface {
	feed.Source
	Range() store.Range
	// updateLocked returns the work that a step's events in the range call for, or
	// nil if there is none.
	updateLocked(st *step, events []event) update
	// resetLocked drops what a gap in the watch has made unreliable.
	resetLocked()
	// restartLoadsLocked makes the loads in flight count for nothing.
	restartLoadsLocked()
	closeLocked(next *Head)
	// published returns a mirror's view in h, or nil if it has none.
	published(h *Head) feed.View
	// These five return nil if the collection has nothing for them.
	comparerLocked(since Point) comparer
	auditorLocked(Depth) auditor
	sliceLocked(at *place, maxKeys int) slice
	suspectLocked(store.Guard) slice
	witnessesLocked(reachedOnly bool) witnesses

	statsLocked() CollectionStats
	// checkLocked returns what the collection is charged, or a broken invariant.
	checkLocked(h *Head) (int64, error)
}

// A member is what every collection has.
type member struct {
	// audience is guarded by State.mu. Its ID rises with each collection that the state has
	// had, and never changes.
	audience feed.Audience
}

// Audience implements feed.Source.
func (m *member) Audience() *feed.Audience { return &m.audience }

// attachLocked starts routing events to c, those of a step that is being prepared too.
func (s *State) attachLocked(c collection) error {
	if s.Head().Closed {
		return store.ErrClosed
	}
	s.routes.add(c)
	return nil
}

// detach closes c, unless it is closed already.
func (s *State) detach(c collection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.detachLocked(c)
}

func (s *State) detachLocked(c collection) {
	attached := s.routes.remove(c)
	if !attached {
		return
	}
	s.retired.add(c.statsLocked().Counts)
	next := *s.Head()
	c.closeLocked(&next)
	s.publishLocked(next)
}

// Counts are a collection's counters.
type Counts struct {
	Hits, Misses, Loads, Evictions, DecodeErrors uint64
}

func (c *Counts) add(d Counts) {
	c.Hits += d.Hits
	c.Misses += d.Misses
	c.Loads += d.Loads
	c.Evictions += d.Evictions
	c.DecodeErrors += d.DecodeErrors
}

// CollectionStats describe one open collection.
type CollectionStats struct {
	Counts
	Prefix  string
	Mirror  bool
	Err     error // why it cannot be read
	Entries int
	Bytes   int64
	Broken  int
	// BrokenKeys has what Schema.Broken made for the first few, in key order.
	BrokenKeys []error
}

// Stats describe a state at one moment.
type Stats struct {
	Counts      // of all collections, closed ones too
	Head        *Head
	Bytes       int64 // charged to the budget
	Collections []CollectionStats
	Subscribers int
	// Lag is how many revisions the slowest subscriber has yet to take.
	Lag store.Revision
}

// Stats returns the state's figures.
func (s *State) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := Stats{Counts: s.retired, Head: s.Head(), Bytes: s.budget.Bytes()}
	for _, c := range s.routes.all() {
		cs := c.statsLocked()
		st.add(cs.Counts)
		st.Collections = append(st.Collections, cs)
	}
	st.Subscribers, st.Lag = s.feeds.StatsLocked()
	return st
}
