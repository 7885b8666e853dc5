package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A boundKey is what is known of a key that a session has, or is being given.
//
// The cache tracks these keys because a restore with a revision bump looks like a
// compaction, and may have kept a lease and lost its keys. News of a key comes from
// the watch and from the cache's own commits, in either order, and the newest wins.
type boundKey struct {
	owner  *Session       // nil if it has none
	asOf   store.Revision // of the newest news
	writes int            // the cache's own, in flight
	// shown is its owner by the follower's news alone. The follower will report the end of
	// a key that it has shown, but may never see one that came and went.
	shown *Session
}

// show sets k.shown, and keeps the sessions' counts.
func (k *boundKey) show(s *Session) {
	if k.shown != nil {
		k.shown.shownKeys--
	}
	if k.shown = s; s != nil {
		s.shownKeys++
		s.used.Store(true)
	}
}

// showsKeys reports whether the follower has seen a key bound to s, and has not seen it go.
func (ss *Set) showsKeys(s *Session) bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return ss.byID[s.id] == s && s.shownKeys > 0 // safeguard: keys-outweigh-a-denial
}

// trackLocked returns what is known of a key, or nil. It begins to track the key if lease is a session's.
func (ss *Set) trackLocked(key string, lease store.LeaseID) *boundKey {
	if ss.keys[key] == nil && ss.byID[lease] != nil {
		ss.keys[key] = &boundKey{}
	}
	return ss.keys[key]
}

// noteLocked records that a tracked key had a lease, or none, at a revision.
func (ss *Set) noteLocked(k *boundKey, key string, lease store.LeaseID, rev store.Revision) {
	if rev > k.asOf {
		k.owner, k.asOf = ss.byID[lease], rev
	}
	if k.owner == nil && k.shown == nil && k.writes == 0 {
		delete(ss.keys, key)
	}
}

// followLocked is noteLocked for news from the follower, which comes in order.
func (ss *Set) followLocked(key string, lease store.LeaseID, rev store.Revision) {
	if k := ss.trackLocked(key, lease); k != nil {
		k.show(ss.byID[lease])
		ss.noteLocked(k, key, lease, rev)
	}
}

// sweepLocked forgets the keys that came and went: the follower has passed their commits and
// has not shown them, so no news will come. It looks only when the keys have doubled in number.
func (ss *Set) sweepLocked() {
	if len(ss.keys) <= 2*ss.swept { // safeguard: unseen-keys-are-forgotten
		return
	}
	maps.DeleteFunc(ss.keys, func(_ string, k *boundKey) bool {
		return k.shown == nil && k.writes == 0 && k.asOf <= k.owner.config.Follower.Head().Revision
	})
	ss.swept = len(ss.keys)
}

// Apply takes the watch's events.
func (ss *Set) Apply(events []store.Event) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if len(ss.byID)+len(ss.keys) == 0 {
		return
	}
	for i := range events {
		ev := &events[i]
		if ev.Deleted {
			ss.followLocked(ev.Key, 0, ev.Modified)
		} else {
			ss.followLocked(ev.Key, ev.Lease, ev.Modified)
		}
	}
}

// Writing takes a transaction that is about to be sent, and done takes its outcome.
func (ss *Set) Writing(txn store.Txn) (done func(store.Result, error)) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.sweepLocked()
	type change struct {
		*boundKey
		key   string
		lease store.LeaseID
	}
	var changes []change
	note := func(key string, lease store.LeaseID) {
		if s := ss.byID[lease]; s != nil {
			s.used.Store(true)
		}
		if k := ss.trackLocked(key, lease); k != nil {
			k.writes++
			changes = append(changes, change{k, key, lease})
		}
	}
	for _, p := range txn.Puts {
		note(p.Key, p.Lease)
	}
	for _, r := range txn.Deletes {
		if !r.Prefix {
			note(r.Key, 0)
			continue
		}
		for key := range ss.keys {
			if r.Contains(key) {
				note(key, 0)
			}
		}
	}
	if len(changes) == 0 {
		return func(store.Result, error) {}
	}
	return func(res store.Result, err error) {
		ss.mu.Lock()
		defer ss.mu.Unlock()
		if errors.Is(err, store.ErrLeaseNotFound) {
			if s := ss.byID[onlyLease(txn)]; s != nil {
				s.lose(store.ErrLeaseNotFound)
			}
		}
		for _, ch := range changes {
			ch.writes--
			if errors.Is(err, store.ErrUnknownOutcome) && ch.owner != ss.byID[ch.lease] {
				ch.owner = nil // the owner may have given it up
			}
			if ss.keys[ch.key] == ch.boundKey { // or else a restore came between
				ss.noteLocked(ch.boundKey, ch.key, ch.lease, res.Revision) // zero, and so no news, after an error
			}
		}
	}
}

// onlyLease returns the one lease that txn binds keys to, or zero if there are several.
func onlyLease(txn store.Txn) (only store.LeaseID) {
	for _, p := range txn.Puts {
		only = cmp.Or(only, p.Lease)
		if p.Lease != 0 && p.Lease != only {
			return 0
		}
	}
	return only
}

// Verify checks the sessions' keys at a point that the cache is about to jump to,
// and ends each session that has lost one.
func (ss *Set) Verify(ctx context.Context, st store.Store, at state.Point) error {
	ss.LoseBefore(at.Epoch)
	req := store.ReadRequest{Revision: at.Revision}
	ss.mu.Lock()
	for key := range ss.keys {
		req.Ranges = append(req.Ranges, store.Range{Key: key})
	}
	ss.mu.Unlock()
	if len(req.Ranges) == 0 {
		return nil
	}
	leases := make(map[string]store.LeaseID, len(req.Ranges))
	for page, err := range st.Read(ctx, req) {
		if err != nil {
			return err
		}
		for _, kv := range page.KVs {
			leases[kv.Key] = kv.Lease
		}
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, r := range req.Ranges {
		k := ss.keys[r.Key]
		if k == nil {
			continue
		}
		if k.owner != nil && k.writes == 0 && k.asOf <= at.Revision && leases[r.Key] != k.owner.id { // safeguard: lost-key-ends-its-session
			k.owner.lose(fmt.Errorf("after a gap in the watch, %q is no longer bound to it; the store may have been restored", r.Key))
		}
		asOf := at.Revision
		if k.owner == nil && k.writes == 0 {
			asOf = 0 // no news of its owner, who may have given it up after this point
		}
		ss.followLocked(r.Key, leases[r.Key], asOf)
	}
	return nil
}
