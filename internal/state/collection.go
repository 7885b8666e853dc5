package state

import "github.com/metacache/metacache/store"

// A collection is a Map or a Mirror, whatever its type.
type collection interface {
	routed
	// resetLocked drops what a gap in the watch has made unreliable.
	resetLocked()
	// restartLoadsLocked makes the reads in flight for the collection count for nothing.
	restartLoadsLocked()
	closeLocked(next *Head)
	// published returns a mirror's view in h, or nil if it has none.
	published(h *Head) view
	// comparisonLocked returns nil if the collection publishes nothing.
	comparisonLocked(since Point) Comparison
	// auditLocked likewise.
	auditLocked() Audit
	statsLocked() CollectionStats
	// checkLocked returns what the collection is charged, or a broken invariant.
	checkLocked(h *Head) (int64, error)
}

// A member is what every collection has. It is guarded by State.mu.
type member struct {
	id uint64 // rises with each collection that the state has had; never changes
	audience
}

func (m *member) base() *member { return m }

// attach starts routing events to c, those of a step that is being prepared too.
func (s *State) attach(c collection) error {
	s.mu.Lock()
	defer s.mu.Unlock()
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
	if !s.routes.remove(c) {
		return
	}
	s.retired.add(c.statsLocked().Counts)
	next := *s.Head()
	c.closeLocked(&next)
	s.publishLocked(next)
}
