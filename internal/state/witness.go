package state

import (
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
	// discount takes a version that somebody has written to a refused store.
	discount(kv *store.KeyValue)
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

// lostWitnesses returns those that the cache had when its history was lost. Collections that
// were closed since then still count.
func (s *State) lostWitnesses() []witnesses {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.witnesses
}

// FindWitness is the cheap part of [State.Search], which tells no EmptyStore from OtherKeys.
func (s *State) FindWitness(read Reader, rev store.Revision) (Evidence, error) {
	all := s.lostWitnesses()
	if len(all) == 0 {
		return NothingHeld, nil
	}
	for _, w := range all {
		if found, err := w.search(read, rev); found || err != nil {
			return SharedKey, err
		}
	}
	return OtherKeys, nil
}

// Search says what the store, at a revision, has in common with the lost history.
func (s *State) Search(read Reader, rev store.Revision) (Evidence, error) {
	if found, err := s.FindWitness(read, rev); found != OtherKeys {
		return found, err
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

// Discount takes events from the watch of a refused store. What they write is not from a backup.
func (s *State) Discount(events []store.Event) {
	for _, w := range s.lostWitnesses() {
		for i := range events {
			w.discount(&events[i].KeyValue)
		}
	}
}

// checkPast asks the store for one witness as of the head's revision, rev.
func (s *State) checkPast(read Reader, rev store.Revision) error {
	s.mu.Lock()
	all := s.witnessesLocked()
	s.mu.Unlock()
	if len(all) == 0 {
		return nil
	}
	return checkHad(read, all[0].example(), rev)
}

// checkHad fails if the store still has a revision, and lacks a key that the cache held there.
// It then has another history.
func checkHad(read Reader, held store.KeyValue, rev store.Revision) error {
	req := store.ReadRequest{Ranges: []store.Range{{Key: held.Key}}, Revision: rev, KeysOnly: true}
	answer, err := askPast(read, req, func(kv *store.KeyValue) (bool, error) { return kv.Created == held.Created, nil })
	if answer == lacked {
		return fmt.Errorf("%w: it does not have %q as the cache saw it at revision %d", store.ErrRestored, held.Key, rev)
	}
	return err
}

type witnessesOf[T any] struct {
	holdings[T]
	one      *Entry[T]
	imitated map[string]imitation // guarded by State.mu
}

// An imitation says how like a witness somebody has made a key of a refused store.
type imitation int

const (
	// sameCreated leaves the witness to count only in a store that has its very version.
	sameCreated imitation = iota + 1
	// sameVersion leaves it nothing to show.
	sameVersion
)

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
	return witnessesOf[T]{m.holding(held), held[0], map[string]imitation{}}
}

func (m *Mirror[T]) witnessesLocked(bool) witnesses {
	if v := m.view(); v != nil {
		for e := range v.tree.Scan {
			if e.durable() {
				return witnessesOf[T]{m.holdingView(v), e, map[string]imitation{}}
			}
		}
	}
	return nil
}

func (w witnessesOf[T]) example() store.KeyValue {
	return store.KeyValue{Key: w.one.Prefix + w.one.Key, Created: w.one.Created}
}

func (w witnessesOf[T]) discount(kv *store.KeyValue) {
	if !w.Range().Contains(kv.Key) {
		return
	}
	e := w.get(w.keyOf(kv.Key))
	if e == nil || e.Created != kv.Created {
		return
	}
	like := sameCreated
	if e.Is(*kv) {
		like = sameVersion
	}
	w.state.mu.Lock()
	defer w.state.mu.Unlock()
	w.imitated[e.Key] = max(w.imitated[e.Key], like)
}

// maxContradictions bounds the values that one collection's search reads.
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
		w.state.mu.Lock()
		like := w.imitated[e.Key]
		w.state.mu.Unlock()
		if like == sameVersion {
			return false, nil
		}
		same, differs, err := e.lookUp(read, kv, rev)
		if differs {
			parted, contradictions = min(parted, e.Modified), contradictions+1
		}
		return same || !differs && like != sameCreated, err // safeguard: coincidence-is-no-witness
	})
}

// lookUp compares e's bytes with those that the store, which has listed kv at rev, has for
// e's version of the key. Both results are false if it has no such version to show. A new store
// gives out the same low revisions as the old one did, so a key that is written there may get the
// same Created by chance.
func (e *Entry[T]) lookUp(read Reader, kv *store.KeyValue, rev store.Revision) (same, differs bool, _ error) {
	if kv.Modified < e.Modified {
		return false, false, nil
	}
	req := store.ReadRequest{Ranges: []store.Range{{Key: kv.Key}}, Revision: rev}
	isVersion := func(then *store.KeyValue) (bool, error) {
		same = e.Is(*then)
		return then.Modified == e.Modified, nil
	}
	if kv.Modified == e.Modified {
		found, err := find(read, req, isVersion)
		return same, found && !same, err
	}
	req.Revision = e.Modified
	answer, err := askPast(read, req, isVersion)
	return same, answer == had && !same, err
}
