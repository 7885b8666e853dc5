package memory

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/metacache/metacache/store"
)

type lease struct {
	ttl     time.Duration
	renewed time.Time
	timer   *time.Timer
	keys    map[string]struct{}
}

// Lease implements [store.Store]. A lease lives exactly as long as was asked.
// Its ID is random, so that no other Store, and no other history, has the same.
func (s *Store) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	if err := s.admit(ctx, req.Validate()); err != nil {
		return store.Lease{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if req.Op == store.Grant {
		id := 1 + rand.N[store.LeaseID](math.MaxInt64)
		s.grantLocked(id, req.TTL)
		return store.Lease{ID: id, TTL: req.TTL}, nil
	}
	l := s.leases[req.ID]
	if l == nil {
		return store.Lease{}, leaseNotFound(req.ID)
	}
	if req.Op == store.Revoke {
		s.revokeLocked(req.ID)
		return store.Lease{ID: req.ID}, nil
	}
	l.renewed = time.Now()
	l.timer.Reset(l.ttl)
	return store.Lease{ID: req.ID, TTL: l.ttl}, nil
}

func (s *Store) grantLocked(id store.LeaseID, ttl time.Duration) {
	l := &lease{ttl: ttl, renewed: time.Now(), keys: make(map[string]struct{})}
	l.timer = time.AfterFunc(ttl, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		// A renewal, a revocation or a restore may have taken the lock between
		// the timer's firing and now.
		if s.leases[id] == l && time.Since(l.renewed) >= ttl {
			s.revokeLocked(id)
		}
	})
	s.leases[id] = l
}

func (s *Store) revokeLocked(id store.LeaseID) {
	l := s.leases[id]
	l.timer.Stop()
	deletes := make([]store.Range, 0, len(l.keys))
	for key := range l.keys {
		deletes = append(deletes, store.Range{Key: key})
	}
	s.writeLocked(deletes, nil)
	delete(s.leases, id)
}

// rebindLocked moves v's key from the lease of the version before it to v's own.
func (s *Store) rebindLocked(v *version) {
	if v.prev != nil && v.prev.Lease != 0 {
		delete(s.leases[v.prev.Lease].keys, v.Key)
	}
	if v.Lease != 0 {
		s.leases[v.Lease].keys[v.Key] = struct{}{}
	}
}

func leaseNotFound(id store.LeaseID) error {
	return fmt.Errorf("memory: lease %d: %w", id, store.ErrLeaseNotFound)
}
