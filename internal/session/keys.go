package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tidwall/btree"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A boundKey is what is known of a key that a session has, or is being given.
//
// The cache tracks these keys because a restore may keep a lease and lose its keys, with no
// other sign. Events and the answers to the cache's own commits say whose a key should be.
// Once the follower has caught up with the newest of those, it must show the same.
type boundKey struct {
	name  string
	owner *Session       // whose it should be; nil for nobody's
	asOf  store.Revision // of the news that says so
	shown *Session       // whose the follower says it is

	// The cache's own writes that may explain a difference.
	sent  []store.LeaseID // in flight, by the lease that each would leave it with
	doubt *doubt          // with an unknown outcome; nil if there are none
}

// newKeyQueue returns a set of keys in the order in which the follower reaches their news.
func newKeyQueue() *btree.BTreeG[*boundKey] {
	return btree.NewBTreeGOptions(func(a, b *boundKey) bool {
		return cmp.Or(cmp.Compare(a.asOf, b.asOf), cmp.Compare(a.name, b.name)) < 0
	}, btree.Options{NoLocks: true})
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
		k := &boundKey{name: key}
		ss.keys[key] = k
		for _, f := range ss.freeing {
			if f.frees(key) {
				f.add(k, 0)
			}
		}
	}
	return ss.keys[key]
}

// expectLocked takes the news that k had a lease, or none, at a revision.
func (ss *Set) expectLocked(k *boundKey, lease store.LeaseID, rev store.Revision) {
	if rev > k.asOf { // safeguard: newest-news-of-a-key-wins
		ss.unsettled.Delete(k)
		k.owner, k.asOf = ss.byID[lease], rev
	}
	ss.unsettled.Set(k)
}

// settleLocked judges the keys whose news the follower has reached.
func (ss *Set) settleLocked() {
	for ss.unsettled != nil {
		k, ok := ss.unsettled.Min()
		if !ok || k.asOf > ss.reached { // safeguard: keys-are-judged-once-reached
			return
		}
		ss.unsettled.PopMin()
		ss.judgeLocked(k)
		if k.owner == nil && len(k.sent) == 0 && k.doubt == nil { // safeguard: settled-keys-are-forgotten
			delete(ss.keys, k.name)
		}
	}
}

// judgeLocked ends the session that should have k, if it has not and nothing explains that.
func (ss *Set) judgeLocked(k *boundKey) {
	if k.owner != nil && k.owner != k.shown && !ss.explainedLocked(k) { // safeguard: lost-key-ends-its-session
		if ss.mayShowLocked(k, k.sent) { // safeguard: verdict-waits-for-the-write
			return // it is judged again when that write returns
		}
		k.owner.lose(fmt.Errorf("%q is no longer bound to it, and no event says why; the store may have been restored", k.name))
	}
	k.owner = k.shown
}

// explainedLocked reports whether k may have left its owner with no loss of history.
func (ss *Set) explainedLocked(k *boundKey) bool {
	if k.asOf > ss.verified && k.owner.config.Store.Limits().MergesCommits { // safeguard: merged-key-is-no-loss
		return true // it came and went between two batches
	}
	return k.doubt != nil && ss.mayShowLocked(k, k.doubt.leases) // safeguard: unknown-outcome-explains-a-key
}

// mayShowLocked reports whether a write with one of these leases may have left k as it is shown.
// A key that was given to another session may have ended with it.
func (ss *Set) mayShowLocked(k *boundKey, leases []store.LeaseID) bool {
	return slices.ContainsFunc(leases, func(id store.LeaseID) bool {
		s := ss.byID[id]
		return s == k.shown || k.shown == nil && s.Err() != nil
	})
}

// Apply takes a batch of the watch.
func (ss *Set) Apply(b store.Batch) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.reached = b.Revision
	if len(ss.byID)+len(ss.keys) == 0 {
		return
	}
	for i := range b.Events {
		ev := &b.Events[i]
		lease := ev.Lease
		if ev.Deleted {
			lease = 0
		}
		if k := ss.trackLocked(ev.Key, lease); k != nil {
			k.show(ss.byID[lease])
			ss.expectLocked(k, lease, ev.Modified)
		}
	}
	ss.settleLocked()
}

// Verify reads the sessions' keys at a point that the cache is about to jump to,
// and ends each session that has lost one.
func (ss *Set) Verify(ctx context.Context, st store.Store, at state.Point) error {
	ss.LoseBefore(at.Epoch)
	req := store.ReadRequest{Revision: at.Revision}
	ss.mu.Lock()
	for key := range ss.keys {
		req.Ranges = append(req.Ranges, store.Range{Key: key})
	}
	ss.mu.Unlock()
	leases, err := readLeases(ctx, st, req)
	if err != nil {
		return err
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.reached, ss.verified = at.Revision, at.Revision
	for _, r := range req.Ranges {
		if k := ss.trackLocked(r.Key, leases[r.Key]); k != nil {
			k.show(ss.byID[leases[r.Key]])
			ss.unsettled.Set(k)
		}
	}
	ss.settleLocked()
	return nil
}

// readLeases returns the lease of each key that req finds.
func readLeases(ctx context.Context, st store.Store, req store.ReadRequest) (map[string]store.LeaseID, error) {
	leases := make(map[string]store.LeaseID, len(req.Ranges))
	if len(req.Ranges) == 0 {
		return leases, nil
	}
	for page, err := range st.Read(ctx, req) {
		if err != nil {
			return nil, err
		}
		for _, kv := range page.KVs {
			leases[kv.Key] = kv.Lease
		}
	}
	return leases, nil
}
