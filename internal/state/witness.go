package state

import (
	"errors"
	"fmt"
	"math"

	"github.com/metacache/metacache/store"
)

// Evidence says what a store with another history has in common with the cache.
//
// It rests on witnesses: the durable keys that the cache holds. A backup of the cache's
// data is likely to have one of them, with the same Created, and a stranger is not. Keys
// on sessions do not count, since they are gone from any store soon after their owners.
type Evidence int

const (
	// NotSearched is for a store that is not known to have another history.
	NotSearched Evidence = iota
	// NothingHeld means that the cache has no witness.
	NothingHeld
	// SharedKey means that the store has a witness.
	SharedKey
	// EmptyStore means that it has no durable key under the cache's prefix, besides those
	// that were created after the cache had seen it.
	EmptyStore
	// OtherKeys means that it has durable keys, and no witness among them.
	OtherKeys
)

// witnesses are those of one collection, whatever its type.
type witnesses interface {
	// example returns the key and the Created of one of them.
	example() store.KeyValue
	// search reports whether the store has any of them at a revision.
	search(read Reader, rev store.Revision) (bool, error)
}

// witnessesLocked returns those of each collection that has any.
//
// A map shows a loaded value before the watch has reached the revision of that read, so a
// value that was loaded just now may be a stranger's. Such values count only if there are
// no others.
func (s *State) witnessesLocked() (all []witnesses) {
	for _, reachedOnly := range []bool{true, false} {
		for _, c := range s.routes.all() {
			if w := c.witnessesLocked(reachedOnly); w != nil { // safeguard: early-load-is-no-witness
				all = append(all, w)
			}
		}
		if all != nil {
			break
		}
	}
	return all
}

// errFound ends a read that has found what it was looking for.
var errFound = errors.New("found")

// find reports whether a read has a key for which match is true.
func find(read Reader, req store.ReadRequest, match func(*store.KeyValue) (bool, error)) (bool, error) {
	err := read(req, func(page store.Page) error {
		for i := range page.KVs {
			switch matches, err := match(&page.KVs[i]); {
			case err != nil:
				return err
			case matches:
				return errFound
			}
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}

// Search looks in the store, at a revision, for the witnesses that the cache had when its
// history was lost. Collections that were closed since then still count.
func (s *State) Search(read Reader, rev store.Revision) (Evidence, error) {
	s.mu.Lock()
	all := s.witnesses
	s.mu.Unlock()
	if len(all) == 0 {
		return NothingHeld, nil
	}
	for _, w := range all {
		if found, err := w.search(read, rev); found || err != nil {
			return SharedKey, err
		}
	}
	prefix := store.ReadRequest{Ranges: []store.Range{{Key: s.config.Prefix, Prefix: true}}, Revision: rev}
	s.known.mu.Lock()
	seen := s.lowestLocked()
	s.known.mu.Unlock()
	found, err := find(read, prefix, func(kv *store.KeyValue) (bool, error) {
		return kv.Lease == 0 && kv.Created <= seen, nil // safeguard: later-writes-are-no-backup
	})
	if found {
		return OtherKeys, nil
	}
	return EmptyStore, err
}

// checkPast asks the store for one witness as of the head's revision, rev. If the store
// still has that revision and lacks the key there, it has another history.
func (s *State) checkPast(read Reader, rev store.Revision) error {
	s.mu.Lock()
	all := s.witnessesLocked()
	s.mu.Unlock()
	if len(all) == 0 {
		return nil
	}
	held := all[0].example()
	req := store.ReadRequest{Ranges: []store.Range{{Key: held.Key}}, Revision: rev, KeysOnly: true}
	found, err := find(read, req, func(kv *store.KeyValue) (bool, error) { return kv.Created == held.Created, nil })
	switch {
	case found || errors.Is(err, store.ErrCompacted):
		return nil
	case err == nil || errors.Is(err, store.ErrFutureRevision):
		return fmt.Errorf("%w: it does not have %q as the cache saw it at revision %d", store.ErrRestored, held.Key, rev)
	}
	return err
}

type witnessesOf[T any] struct {
	holdings[T]
	one *Entry[T]
}

func (e *Entry[T]) durable() bool { return !e.absent && e.Lease == 0 }

func (m *Map[T]) witnessesLocked(reachedOnly bool) witnesses {
	var held []*Entry[T]
	for _, e := range m.heldLocked() {
		if e.durable() && (!reachedOnly || ItemOf[T](&e.Header).readAt() <= m.state.Head().Revision) {
			held = append(held, e)
		}
	}
	if held == nil {
		return nil
	}
	return witnessesOf[T]{m.holding(held), held[0]}
}

func (m *Mirror[T]) witnessesLocked(bool) witnesses {
	if v := m.view(); v != nil {
		for e := range v.tree.Scan {
			if e.durable() {
				return witnessesOf[T]{m.holdingView(v), e}
			}
		}
	}
	return nil
}

func (w witnessesOf[T]) example() store.KeyValue {
	return store.KeyValue{Key: w.one.Prefix + w.one.Key, Created: w.one.Created}
}

// maxContradictions bounds the reads of one collection's search, which a refusing cache repeats.
const maxContradictions = 32

func (w witnessesOf[T]) search(read Reader, rev store.Revision) (bool, error) {
	held := w.merge()
	// Once a version is contradicted, the histories have parted before it, and no later key is shared.
	parted, contradictions := store.Revision(math.MaxInt64), 0
	return find(read, store.ReadRequest{Ranges: w.ranges(), Revision: rev, KeysOnly: true}, func(kv *store.KeyValue) (bool, error) {
		e := held.seek(w.keyOf(kv.Key), func(*Entry[T]) {})
		if e == nil || !e.durable() || e.Created != kv.Created || e.Created >= parted || contradictions == maxContradictions {
			return false, nil
		}
		differs, err := e.contradictedBy(read, kv, rev)
		if differs {
			parted, contradictions = min(parted, e.Modified), contradictions+1
		}
		return !differs, err // safeguard: coincidence-is-no-witness
	})
}

// contradictedBy reports whether the store, which has listed kv at rev, has other bytes for
// e's version of the key. A new store gives out the same low revisions as the old one did,
// so a key that is written there may get the same Created by chance.
func (e *Entry[T]) contradictedBy(read Reader, kv *store.KeyValue, rev store.Revision) (bool, error) {
	if kv.Modified < e.Modified {
		return false, nil
	}
	if kv.Modified > e.Modified {
		rev = e.Modified
	}
	differs, err := find(read, store.ReadRequest{Ranges: []store.Range{{Key: kv.Key}}, Revision: rev}, func(then *store.KeyValue) (bool, error) {
		return then.Modified == e.Modified && !e.Is(*then), nil
	})
	if errors.Is(err, store.ErrCompacted) && kv.Modified > e.Modified {
		return false, nil
	}
	return differs, err
}
