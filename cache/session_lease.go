package cache

import (
	"context"
	"errors"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
)

// revokeTimeout bounds one attempt to revoke a lease, and so how long closing
// waits for the store.
const revokeTimeout = 2 * time.Second

// safeUntil returns the local deadline of a lease whose request was sent at a
// time. The store counts from some later time, and the last tenth is left for
// clocks that run at different rates and for the owner to stop.
func safeUntil(sent time.Time, lease store.Lease) time.Time {
	return sent.Add(lease.TTL - lease.TTL/10)
}

// keepAlive renews the lease until the session ends.
func (s *Session) keepAlive(granted time.Time) {
	s.mu.Lock()
	s.expiry = time.AfterFunc(time.Until(s.deadline), func() { _ = s.Err() })
	s.mu.Unlock()
	defer s.expiry.Stop()
	period := s.ttl / 3
	retry := backoff.Backoff{Min: s.ttl / 100, Max: s.ttl / 10}
	for wait := time.Until(granted.Add(period)); s.sleep(wait); {
		sent := time.Now()
		if s.renew(sent, period) {
			retry.Reset()
			wait = time.Until(sent.Add(period))
		} else {
			wait = retry.Next()
		}
	}
}

func (s *Session) sleep(d time.Duration) (alive bool) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-s.ctx.Done():
	}
	return s.Err() == nil
}

func (s *Session) renew(sent time.Time, timeout time.Duration) (ok bool) {
	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	lease, err := s.c.st.Lease(ctx, store.LeaseRequest{Op: store.Renew, ID: s.id})
	if errors.Is(err, store.ErrLeaseNotFound) {
		s.lose(err)
	}
	if err != nil || s.Err() != nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline = safeUntil(sent, lease)
	s.expiry.Reset(time.Until(s.deadline))
	return true
}

// awaitOwner gives the owner of a lost session time to stop before its keys go.
func (s *Session) awaitOwner() {
	timer := time.NewTimer(s.ttl / 10)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-s.closed:
	case <-s.c.life.Done():
	}
}

// keepRevoking tries to revoke the lease until it is gone, and once more when the
// cache is closed. Waiting for it to expire is not enough: etcd gives every lease
// its whole time again when it restarts or changes leader.
func (s *Session) keepRevoking() error {
	try := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, revokeTimeout)
		defer cancel()
		return s.revoke(ctx)
	}
	life := s.c.life
	for retry := (backoff.Backoff{Min: 20 * time.Millisecond, Max: 500 * time.Millisecond}); life.Err() == nil; _ = retry.Wait(life) {
		if try(life) == nil { // safeguard: revoke-until-it-is-gone
			return nil
		}
	}
	return try(context.Background())
}

// revoke makes one attempt, unless another has succeeded. One is in flight at a time.
func (s *Session) revoke(ctx context.Context) error {
	select {
	case s.revoking <- struct{}{}:
		defer func() { <-s.revoking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-s.revoked:
		return nil
	default:
	}
	_, err := s.c.st.Lease(ctx, store.LeaseRequest{Op: store.Revoke, ID: s.id})
	if err != nil && !errors.Is(err, store.ErrLeaseNotFound) {
		return err
	}
	close(s.revoked)
	return nil
}
