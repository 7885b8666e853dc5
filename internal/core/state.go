// Package core is the cache's state and the rules for changing it. It does no
// I/O, reads no clock and waits for nothing but its own locks, so a test can
// drive it one step at a time. Package cache feeds it from a store.
//
// Readers take no lock. They load an entry and the [Head], and use the entry
// only if the head has published it. Writers install every entry of a
// revision, each linked to the one that it replaces, and then swap the head. So
// all of a revision, in all collections, appears in one atomic step.
package core

import (
	"sync"
	"sync/atomic"

	"github.com/metacache/metacache/internal/budget"
	"github.com/metacache/metacache/store"
)

// A Stamp orders the states that a cache has published. Unlike a revision, it
// keeps rising when the store is restored.
type Stamp uint64

// An Epoch counts the restores that a cache has noticed. Revisions can be
// compared only within one.
type Epoch uint64

// A Head is what a cache has published. It is immutable.
type Head struct {
	// Gate is the bound for Get's fast path: Stamp+1, or zero if the cache is
	// not serving, so that one comparison covers both.
	Gate Stamp
	// Stamp rises by one with each change to the entries. An entry is published once
	// its own stamp is at most this.
	Stamp Stamp
	// Revision says how much of the store's history the entries reflect. It
	// rises, except in the reload that follows a restore.
	Revision store.Revision
	Epoch    Epoch
	// Reloads counts the times that all state was replaced, the first included.
	Reloads uint64
	// Lost says that Epoch has begun but the entries, and Revision, are still
	// those of the epoch before. The next reload clears it.
	Lost   bool
	Stale  bool
	Closed bool
	// Replaced is closed when another head is published.
	Replaced chan struct{}

	views *viewSet
}

// Reached reports whether h reflects everything up to rev in its own epoch.
func (h *Head) Reached(rev store.Revision) bool { return !h.Lost && h.Revision >= rev }

// Serving reports whether Get may answer from the entries that h publishes.
func (h *Head) Serving() bool { return !h.Stale && !h.Lost && !h.Closed }

// A State is one cache's collections and how far they have followed the store.
type State struct {
	head atomic.Pointer[Head]
	// Step, if set, is called wherever a reader without the lock could see a
	// change half made, or be overtaken by one. It lets a test act at those points.
	Step func()
	_    [56]byte // keeps lock traffic off the line that every hit reads

	// turn is the right to advance, and to add or remove a collection. It is
	// held across codecs and filters, which is why they must not call the cache.
	// It is taken before Mu.
	turn   sync.Mutex
	routes map[string][]collection // by prefix; written under turn and Mu

	// Mu guards all mutation, and is never held across I/O or user code.
	// Methods that end in Locked need it; the others take it themselves.
	Mu     sync.Mutex
	budget *budget.Budget
	// high is the highest revision that the store is known to have reached in
	// this epoch. Head.Revision <= high, unless Head.Lost.
	high    store.Revision
	flights Flight // the last one begun
	mirrors uint64 // the last id given
	subs    map[*Subscription]struct{}
	retired Counts // of closed collections
}

// New returns a state whose maps may hold maxBytes. It must be reloaded once
// before it is read.
func New(maxBytes int64) *State {
	s := &State{routes: map[string][]collection{}, subs: map[*Subscription]struct{}{}, budget: budget.New(maxBytes)}
	s.head.Store(&Head{Replaced: make(chan struct{}), views: new(viewSet)})
	return s
}

// Head returns what is published now.
func (s *State) Head() *Head { return s.head.Load() }

// publishLocked makes next, an edited copy of the head, the head.
func (s *State) publishLocked(next Head) {
	next.Gate = next.Stamp + 1
	if !next.Serving() {
		next.Gate = 0
	}
	next.Replaced = make(chan struct{})
	close(s.head.Swap(&next).Replaced)
	s.step()
}

func (s *State) step() {
	if s.Step != nil {
		s.Step()
	}
}

// SetStale opens or shuts Get's fast path.
func (s *State) SetStale(stale bool) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	if next := *s.Head(); next.Stale != stale {
		next.Stale = stale
		s.publishLocked(next)
	}
}

// Shut makes every call from now on fail as closed.
func (s *State) Shut() {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	next := *s.Head()
	next.Closed = true
	s.publishLocked(next)
}

// Release frees all that a shut state holds.
func (s *State) Release() {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.Mu.Lock()
	defer s.Mu.Unlock()
	for _, c := range s.collectionsLocked() {
		s.detachLocked(c)
	}
	s.budget.Close()
}
