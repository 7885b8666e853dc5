package state

import (
	"errors"
	"fmt"

	"github.com/metacache/metacache/store"
)

// A Reader makes one read of the store, and gives take each page in turn. It is how the
// long jobs of this package see the store, so a test can run them against a model.
type Reader func(req store.ReadRequest, take func(store.Page) error) error

// A Target is what a reload is to reach: the start of a new watch.
type Target struct {
	Point
	Cluster string
	// Evidence is what Search found there, if the store was restored.
	Evidence Evidence
	// Untrusted says that the entries may be wrong, so that a difference from them proves nothing.
	Untrusted bool
}

// Reload replaces all entries by the store's at a target, in one step. Maps are emptied,
// and mirrors get the difference. An error that matches store.ErrRestored is proof that
// the target's epoch has ended.
//
// After a search, it calls isWatched before it publishes. That must fail unless the store
// that has answered is the target's. Another would have answered from its own past.
func (s *State) Reload(read Reader, to Target, isWatched func() error) error {
	since := Point{Epoch: to.Epoch}
	if h := s.Head(); !to.Untrusted && !h.Restored {
		since.Revision = h.Revision
	}
	for compared := map[collection]comparer{}; ; { // again if a mirror has opened meanwhile
		for _, c := range s.uncompared(since, compared) {
			// A mirror that is closed, or over its limit, fails alone.
			if err := c.run(read, to.Revision); err != nil && !errors.Is(err, errMirrorEnded) {
				return err
			}
		}
		if err := s.checkSource(read, since, to, isWatched); err != nil { // safeguard: reload-checks-its-source
			return err
		}
		done, err := s.finishReload(to, compared)
		if done || err != nil {
			return err
		}
	}
}

// uncompared returns a comparer for each open mirror that compared lacks, and adds it.
func (s *State) uncompared(since Point, compared map[collection]comparer) (added []comparer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.routes.all() {
		if compared[c] == nil && c.published(s.Head()) != nil {
			compared[c] = c.comparerLocked(since)
			added = append(added, compared[c])
		}
	}
	return added
}

// checkSource makes sure, before a reload is published, that it has not read a stranger.
// To a comparison, a store that lacks every key looks as if they had been deleted.
func (s *State) checkSource(read Reader, since Point, to Target, isWatched func() error) error {
	if to.Evidence != NotSearched {
		found, err := s.Search(read, to.Revision)
		if err != nil {
			return err
		}
		if found != to.Evidence {
			return fmt.Errorf("%w: it changed again during the reload", store.ErrRestored)
		}
		return isWatched() // safeguard: search-and-watch-share-a-store
	}
	if since.Revision == 0 {
		return nil
	}
	return s.checkPast(read, since.Revision)
}

// finishReload publishes a reload, and reports false if a mirror has yet to be compared.
func (s *State) finishReload(to Target, compared map[collection]comparer) (done bool, _ error) {
	s.stepping.Lock() // which also keeps mirrors from opening
	defer s.stepping.Unlock()
	s.mu.Lock()
	all := s.routes.all()
	s.mu.Unlock()
	var updates []update
	for _, c := range all {
		if c.published(s.Head()) == nil {
			continue
		}
		if compared[c] == nil {
			return false, nil
		}
		if u := c.(mirror).reloadUpdate(compared[c]); u != nil {
			updates = append(updates, u)
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.Head()
	switch {
	case next.Closed: // which cuts comparisons short, so that their mirrors would end
		return false, store.ErrClosed
	case next.Epoch != to.Epoch:
		return false, store.ErrRestored
	}
	for _, c := range s.routes.all() {
		c.resetLocked() // safeguard: reload-empties-maps
		s.interleave()
	}
	s.gaps++
	s.witnesses = nil
	s.feeds.FallBehindLocked(to.Revision)
	next.Revision, next.Cluster, next.EntriesEpoch = to.Revision, to.Cluster, to.Epoch
	next.Restored, next.Offline, next.Refusal = false, false, nil
	next.Reloads++
	s.advanceLocked(next, updates)
	s.flawed.Store(nil)
	return true, nil
}

// Verify compares every collection with the store at the head's revision. Any difference
// proves a restore, and is an error that matches store.ErrRestored.
func (s *State) Verify(read Reader) error {
	s.mu.Lock()
	h := s.Head()
	var comparers []comparer
	for _, c := range s.routes.all() {
		if comparer := c.comparerLocked(Point{h.Epoch, h.Revision}); comparer != nil {
			comparers = append(comparers, comparer)
		}
	}
	// The reads that are in flight may have seen the history that is in doubt.
	s.restartLoadsLocked()
	s.gaps++
	s.mu.Unlock()

	for _, c := range comparers {
		switch err := c.run(read, h.Revision); {
		case errors.Is(err, store.ErrFutureRevision):
			return fmt.Errorf("%w: it no longer has revision %d", store.ErrRestored, h.Revision)
		case err != nil && !errors.Is(err, errMirrorEnded):
			return err
		}
	}
	return nil
}
