package state

import (
	"cmp"
	"slices"

	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/store"
)

// A step is the batches that one new head covers. Readers skip the revisions in
// between, so a backlog costs one copy of each changed tree path and not one for
// each revision. Subscribers still get each of them.
type step struct {
	epoch   Epoch
	from    store.Revision
	batches []store.Batch
}

// before returns the revision that a batch of the step follows.
func (st *step) before(batch int) store.Revision {
	if batch == 0 {
		return st.from
	}
	return st.batches[batch-1].Revision
}

// An event is one of a step's.
type event struct {
	*store.Event
	batch int // its index in the step
	// earlier is the position, plus one, of the step's previous event for the key.
	earlier int
	// replaced says that the step has a later event for the key.
	replaced bool
}

// link relates the events that have the same key.
func link(events []event) []event {
	if events[0].batch == events[len(events)-1].batch {
		return events
	}
	last := make(map[string]int, len(events))
	for i := range events {
		if earlier := last[events[i].Key]; earlier > 0 {
			events[i].earlier, events[earlier-1].replaced = earlier, true
		}
		last[events[i].Key] = i + 1
	}
	return events
}

// An update is one collection's share of a step.
type update interface {
	// readyLocked reports whether all that installLocked needs is prepared.
	readyLocked() bool
	// prepare does what readyLocked found missing. It runs user code, without the
	// lock. It fails if the events cannot follow from what the collection holds.
	prepare() error
	// installLocked puts the entries in place, stamped for next.
	installLocked(next *Head)
	// settleLocked tidies up once they are published, and adds to notices what
	// subscribers are to be told.
	settleLocked(notices []feed.Notice) []feed.Notice
}

// Apply advances, in one step, by consecutive batches from a watch that began in
// epoch. One goroutine at a time calls Apply and Reload. It fails, and changes
// nothing, if the batches cannot follow from what a mirror holds.
//
// Codecs must run without the lock. Meanwhile a collection may be opened, or a key
// acquired whose event had seemed to be of no interest. So Apply looks again after
// each round of decoding, and installs only when it finds nothing missing.
func (s *State) Apply(epoch Epoch, batches ...store.Batch) error {
	s.stepping.Lock()
	defer s.stepping.Unlock()
	st := &step{epoch: epoch, from: s.Head().Revision, batches: batches}
	var updates []update
	var routed uint64 // the id of the newest collection that has had the events
	for {
		s.mu.Lock()
		next := *s.Head()
		if next.Epoch != epoch || next.Closed {
			s.mu.Unlock()
			return nil
		}
		if routed < s.routes.lastID { // safeguard: late-collection-gets-the-step
			updates, routed = append(updates, s.routes.route(st, routed)...), s.routes.lastID
		}
		var unready []update
		for _, u := range updates {
			if !u.readyLocked() {
				unready = append(unready, u)
			}
		}
		if len(unready) == 0 {
			defer s.mu.Unlock()
			next.Revision = batches[len(batches)-1].Revision
			if slices.ContainsFunc(batches, func(b store.Batch) bool { return b.Resumed }) { // safeguard: resumed-watch-restarts-loads
				s.restartLoadsLocked()
			}
			s.advanceLocked(next, updates)
			return nil
		}
		s.mu.Unlock()
		for _, u := range unready {
			if err := u.prepare(); err != nil {
				return err
			}
		}
	}
}

// advanceLocked installs every update, and only then publishes them.
func (s *State) advanceLocked(next Head, updates []update) {
	next.stamp++
	for _, u := range updates {
		u.installLocked(&next) // safeguard: install-before-publishing
	}
	s.budget.Trim() // first, so that no published state is over the budget
	// The store has reached whatever the cache has.
	if !next.Restored {
		s.Observe(Point{Epoch: next.Epoch}, next.Revision)
	}
	s.publishLocked(next)
	var notices []feed.Notice
	for _, u := range updates {
		notices = u.settleLocked(notices)
	}
	slices.SortStableFunc(notices, func(a, b feed.Notice) int { return cmp.Compare(a.Revision, b.Revision) })
	s.feeds.AnnounceLocked(notices)
}
