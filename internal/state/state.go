// Package state is the cache's state and the rules for changing it. It does no
// I/O, reads no clock and waits for nothing but its own locks, so a test can
// drive it one call at a time. Packages follow and load feed it from a store.
//
// Readers take no lock. They load an entry and the [Head], and use the entry
// only if the head has published it. Writers install every entry of a step, each
// linked to the one that it replaces, and then swap the head. So a step, which is
// one or more whole revisions, appears at once in all collections.
package state

import (
	"sync"
	"sync/atomic"

	"github.com/metacache/metacache/internal/budget"
	"github.com/metacache/metacache/store"
)

// A Config sets a state's limits.
type Config struct {
	MaxBytes         int64 // for all maps together
	SubscriberBuffer int64 // for each subscriber's queue
	Checkpoints      bool  // whether Images will be asked for
	// Interleave, if set, is called wherever a reader could see a change half made,
	// or be overtaken by one. It lets a test act at those points.
	Interleave func()
}

// A State is one cache's collections and how far they have followed the store.
// Its locks are taken in the order in which they are declared.
type State struct {
	head   atomic.Pointer[Head]
	config Config
	_      [32]byte // keeps lock traffic off the cache line that every hit reads

	// stepping is held while a step is prepared and published. That runs codecs,
	// filters and index functions, which is why they must not call the cache.
	stepping sync.Mutex

	// mu guards the fields below it, and all changes to collections. It is never
	// held across user code. Methods whose names end in Locked need it.
	mu      sync.Mutex
	routes  routes[collection]
	budget  *budget.Budget
	subs    map[*Subscription]struct{}
	retired Counts // of closed collections
	// For checkpoints; see Images.
	closedMirrors routes[closedMirror]
	changes       uint64

	known knownPoint
}

// New returns a state with no collections. It must be reloaded once before it is read.
func New(config Config) *State {
	s := &State{config: config, subs: map[*Subscription]struct{}{}, budget: budget.New(config.MaxBytes)}
	s.head.Store(&Head{views: new(viewSet)})
	return s
}

func (s *State) interleave() {
	if s.config.Interleave != nil {
		s.config.Interleave()
	}
}

// SetStale opens or shuts Get's fast path.
func (s *State) SetStale(stale bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if next := *s.Head(); next.Stale != stale {
		next.Stale = stale
		s.publishLocked(next)
	}
}

// StartOffline takes the place of the first reload. The state is stale, and at the
// revision of a checkpoint, until the next.
func (s *State) StartOffline(rev store.Revision) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.Head()
	next.Revision, next.Reloads, next.Offline, next.Stale = rev, 1, true, true
	s.advanceLocked(next, nil)
}

// BudgetLeft returns how many more bytes maps can hold before anything is evicted.
func (s *State) BudgetLeft() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.config.MaxBytes - s.budget.Bytes()
}

// Shut makes every call from now on fail as closed.
func (s *State) Shut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.Head()
	next.Closed = true
	s.publishLocked(next)
}

// Release frees all that a shut state holds.
func (s *State) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.routes.all() {
		s.detachLocked(c)
	}
	s.closedMirrors = routes[closedMirror]{}
	s.budget.Close()
}
