package core

import (
	"slices"

	"github.com/metacache/metacache/store"
)

// A collection is a Map or a Mirror, whatever its type.
type collection interface {
	Prefix() string
	// stage starts work on one revision's events under the prefix. It is called
	// with the turn and without Mu, and returns nil if there is nothing to do.
	stage(epoch Epoch, events []*store.Event) update
	// resetLocked drops what a break in the history has made unreliable.
	resetLocked()
	closeLocked(next *Head)
	// published returns a mirror's view in h, or nil if it has none.
	published(h *Head) view
	listeners() *audience
	statsLocked() CollectionStats
	// auditLocked returns nil if the collection publishes nothing.
	auditLocked() Audit
	// checkLocked returns what the collection is charged, or a broken invariant.
	checkLocked(h *Head) (int64, error)
}

// attachLocked starts routing events to c. The caller has the turn, so c cannot
// miss a revision that was routed before it came and published after.
func (s *State) attachLocked(c collection) error {
	if s.Head().Closed {
		return store.ErrClosed
	}
	s.routes[c.Prefix()] = append(s.routes[c.Prefix()], c)
	return nil
}

// detach closes c, unless it is closed already.
func (s *State) detach(c collection) {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.detachLocked(c)
}

func (s *State) detachLocked(c collection) {
	peers := s.routes[c.Prefix()]
	i := slices.Index(peers, c)
	if i < 0 {
		return
	}
	if len(peers) == 1 {
		delete(s.routes, c.Prefix())
	} else {
		s.routes[c.Prefix()] = slices.Delete(peers, i, i+1)
	}
	s.retired.add(c.statsLocked().Counts)
	next := *s.Head()
	c.closeLocked(&next)
	s.publishLocked(next)
}

func (s *State) collectionsLocked() []collection {
	var all []collection
	for _, peers := range s.routes {
		all = append(all, peers...)
	}
	return all
}

// route gives each collection the events under its prefix. Prefixes are empty
// or end in a slash, so the cost does not grow with the number of collections.
func (s *State) route(epoch Epoch, events []store.Event) []update {
	var prefixes []string
	groups := map[string][]*store.Event{}
	for i := range events {
		key := events[i].Key
		for end := range len(key) {
			if end > 0 && key[end-1] != '/' || s.routes[key[:end]] == nil {
				continue
			}
			prefix := key[:end]
			if groups[prefix] == nil {
				prefixes = append(prefixes, prefix)
			}
			groups[prefix] = append(groups[prefix], &events[i])
		}
	}
	var updates []update
	for _, prefix := range prefixes {
		for _, c := range s.routes[prefix] {
			if u := c.stage(epoch, groups[prefix]); u != nil {
				updates = append(updates, u)
			}
		}
	}
	return updates
}
