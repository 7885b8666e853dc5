package memory

import (
	"fmt"
	"time"

	"github.com/metacache/metacache/store"
)

// A Backup is a copy of a store's keys, history and leases. It never changes,
// and may be restored many times, into any Store.
type Backup struct {
	history *history
	leases  map[store.LeaseID]time.Duration
}

// Backup copies the store. It takes time in proportion to the number of
// versions, but shares their values.
func (s *Store) Backup() *Backup {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := &Backup{history: s.history.clone(), leases: make(map[store.LeaseID]time.Duration)}
	for id, l := range s.leases {
		b.leases[id] = l.ttl
	}
	return b
}

// Restore takes the store back to b, which must come from [Store.Backup]. The
// revision goes back too, so later commits use the lost revisions again. The
// backup's leases start their time to live afresh, and all others are gone.
//
// A watcher that has yielded a revision that b lacks ends with
// [store.ErrRestored]. Any other carries on in the restored history, with a batch that
// is [store.Batch.Resumed].
func (s *Store) Restore(b *Backup) {
	h := b.history.clone()
	h.branch = &branch{parent: h.branch, fork: h.revision()}

	s.mu.Lock()
	defer s.mu.Unlock()
	lost := s.history.branch
	s.history = h

	for _, l := range s.leases {
		l.timer.Stop()
	}
	clear(s.leases)
	for id, ttl := range b.leases {
		s.grantLocked(id, ttl)
	}
	for _, v := range h.keys.Values() {
		if v.Lease != 0 {
			s.leases[v.Lease].keys[v.Key] = struct{}{}
		}
	}

	for w := range s.watchers {
		if lost.origin(w.yielded) != h.branch.origin(w.yielded) { // safeguard: restore-ends-watchers
			w.endLocked(fmt.Errorf("memory: watch at revision %d: %w", w.yielded, store.ErrRestored))
			continue
		}
		if lost.origin(w.cursor) != h.branch.origin(w.cursor) {
			w.cursor = w.yielded
		}
		w.resumed = true
		w.advanceLocked()
	}
}

// A branch is the run of revisions made since a store was created or restored.
// It tells apart states that share a revision number.
type branch struct {
	parent *branch
	fork   store.Revision // the last revision that it shares with parent
}

// origin returns the branch that made, or will make, revision rev of b. Two
// histories agree up to rev if it has the same origin in both.
func (b *branch) origin(rev store.Revision) *branch {
	for b.parent != nil && rev <= b.fork {
		b = b.parent
	}
	return b
}

// clone returns a copy of h that shares nothing that either may change.
func (h *history) clone() *history {
	out := &history{compacted: h.compacted, branch: h.branch}
	h.scan(store.Range{Prefix: true}, "", h.compacted, func(v *version) bool {
		out.keys.Load(v.Key, &version{Event: v.Event})
		return true
	})
	for _, c := range h.log {
		copied := make(commit, len(c))
		for i, v := range c {
			copied[i] = &version{Event: v.Event}
		}
		out.append(copied)
	}
	return out
}
