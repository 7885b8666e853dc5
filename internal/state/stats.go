package state

import "github.com/metacache/metacache/store"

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
	st.Subscribers = len(s.subs)
	for sub := range s.subs {
		if sub.owed != 0 {
			st.Lag = max(st.Lag, st.Head.Revision-sub.owed+1)
		}
	}
	return st
}
