package postgres

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/metacache/metacache/store"
)

// Lease implements [store.Store]. Any Store can renew or revoke any lease. Time counts against a
// lease only while the server is up, and some Store that may write is open.
func (s *Store) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	if err := s.admit(ctx, errors.Join(req.Validate(), s.checkWritable())); err != nil {
		return store.Lease{}, err
	}
	switch req.Op {
	case store.Grant:
		f, err := s.newFence(ctx)
		if err != nil {
			return store.Lease{}, err
		}
		defer signal(s.granted)
		micros := req.TTL.Microseconds()
		if req.TTL%time.Microsecond != 0 {
			micros++
		}
		return s.keepLease(ctx, f, 1+rand.N[store.LeaseID](math.MaxInt64), micros)
	case store.Renew:
		return s.keepLease(ctx, fence{}, req.ID, 0)
	}
	ended, err := s.endLeases(ctx, s.timeout, req.ID)
	switch {
	case err != nil:
		return store.Lease{}, err
	case ended == 0:
		return store.Lease{}, leaseNotFound(req.ID)
	}
	return store.Lease{ID: req.ID}, nil
}

// keepLease grants a lease for some microseconds, or renews it if that is zero.
func (s *Store) keepLease(ctx context.Context, f fence, id store.LeaseID, micros int64) (store.Lease, error) {
	var answer [][]int64
	err := s.call(ctx, func(ctx context.Context, l link) (err error) {
		if err := f.check(); err != nil { // safeguard: pg-grant-stays-in-its-history
			return err
		}
		answer, err = l.write(ctx, "keep_lease", 1, 1, number(id), number(micros))
		return err
	})
	switch {
	case err != nil:
		return store.Lease{}, err
	case answer[0][0] == 0:
		return store.Lease{}, leaseNotFound(id)
	case answer[0][0] > math.MaxInt64/1000: // it was rounded up
		return store.Lease{ID: id, TTL: math.MaxInt64}, nil
	}
	return store.Lease{ID: id, TTL: time.Duration(answer[0][0]) * time.Microsecond}, nil
}

// endLeases revokes a lease, or if id is zero, ends some that have expired. It returns how many.
func (s *Store) endLeases(ctx context.Context, timeout time.Duration, id store.LeaseID) (int64, error) {
	var answer [][]int64
	err := s.callWithin(ctx, timeout, func(ctx context.Context, l link) (err error) {
		answer, err = l.write(ctx, "end_leases", 1, 2, number(id))
		return err
	})
	if err != nil {
		return 0, err
	}
	s.reached(store.Revision(answer[0][1]))
	return answer[0][0], nil
}

func leaseNotFound(id store.LeaseID) error {
	return fmt.Errorf("postgres: lease %d: %w", id, store.ErrLeaseNotFound)
}
