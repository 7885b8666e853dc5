// Package state holds a cache's entries, and has the rules for changing them. It opens no
// connection or file and reads no clock: a job that needs the store is given a [Reader]. So
// a test can drive it one call at a time. Packages driver and load feed it from a real store.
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
	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/store"
)

// A Config sets a state's limits.
type Config struct {
	Prefix           string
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
	routes  routes
	budget  *budget.Budget
	feeds   *feed.Hub
	retired Counts // of closed collections
	// changes rises whenever a mirror's image does; see Images.
	changes uint64
	// gaps counts the times that the watch has been in doubt: the reloads and the verifications.
	gaps uint64
	// witnesses are those of the lost history, while the head is Restored.
	witnesses []witnesses

	known knownPoint
	// flawed has the entries that the next reload must replace; see Distrust.
	flawed atomic.Pointer[map[*Header]bool]
}

// New returns a state with no collections. It must be reloaded once before it is read.
func New(config Config) *State {
	s := &State{config: config, budget: budget.New(config.MaxBytes)}
	s.feeds = feed.NewHub(&s.mu, config.SubscriberBuffer, func() store.Revision { return s.Head().Revision })
	s.head.Store(&Head{views: new(feed.Views)})
	return s
}

func (s *State) interleave() {
	if s.config.Interleave != nil {
		s.config.Interleave()
	}
}

// BudgetLeft returns how many more bytes maps can hold before anything is evicted.
func (s *State) BudgetLeft() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.config.MaxBytes - s.budget.Bytes()
}

// Release frees all that a shut state holds.
func (s *State) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.routes.all() {
		s.detachLocked(c)
	}
	s.witnesses = nil
	s.flawed.Store(nil)
	s.budget.Close()
}
