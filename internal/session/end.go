package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
)

const (
	// stopTimeout is how long Close waits for the functions given to OnEnd. It has a limit
	// because one of them may itself be waiting for Close.
	stopTimeout = 2 * time.Second
	// revokeTimeout bounds one attempt to revoke a lease, and so how long closing
	// waits for the store.
	revokeTimeout = 2 * time.Second
)

var (
	errStillStopping    = errors.New("a function given to OnEnd has not returned")
	errDeniedByStranger = errors.New("the store has no such lease, but may not be the one that granted it")
)

// OnEnd calls stop once the session has ended, and holds back the revocation until it returns.
func (s *Session) OnEnd(stop func()) (remove func() bool) {
	if stop == nil {
		return func() bool { return false }
	}
	done := make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stops[done] = struct{}{}
	finish := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.stops, done)
		close(done)
	}
	withdraw := context.AfterFunc(s.ctx, func() {
		defer finish()
		stop()
	})
	return func() bool {
		withdrawn := withdraw()
		if withdrawn {
			finish()
		}
		return withdrawn
	}
}

// awaitStops waits for the functions given to OnEnd, once the session has ended. It gives
// up stopTimeout after ctx has ended.
func (s *Session) awaitStops(ctx context.Context) error {
	s.mu.Lock()
	pending := slices.Collect(maps.Keys(s.stops))
	s.mu.Unlock()
	closing := ctx.Done()
	var late <-chan time.Time
	for len(pending) > 0 {
		select {
		case <-pending[0]:
			pending = pending[1:]
		case <-s.revoked: // there are no keys left to hold back
			return nil
		case <-closing:
			closing, late = nil, time.After(stopTimeout)
		case <-late:
			return errStillStopping
		}
	}
	return nil
}

// Close ends the session, and makes one attempt to delete its keys.
func (s *Session) Close() error {
	s.end(store.ErrClosed)
	s.beginClosing()
	if err := s.awaitStops(s.closing); err != nil {
		return fmt.Errorf("its keys may still exist: %w", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
	defer cancel()
	if err := s.revoke(ctx); err != nil {
		return fmt.Errorf("its keys may still exist: %w", err)
	}
	if err := s.config.Follower.Sync(ctx); err != nil && s.config.Follower.Life().Err() == nil {
		return fmt.Errorf("its keys are gone, but the cache may still show them: %w", err)
	}
	return nil
}

// keepRevoking tries to revoke the lease until it is gone, and once more when the
// cache is closed. Waiting for it to expire is not enough: etcd gives every lease
// its whole time again when it restarts or changes leader.
func (s *Session) keepRevoking(life context.Context) error {
	retry := backoff.Reconnect()
	for life.Err() == nil {
		err := s.revoke(life)
		if err == nil { // safeguard: revoke-until-it-is-gone
			return nil
		}
		sleep(life, retry.Next())
	}
	return s.revoke(context.Background())
}

// revoke makes one attempt, unless another has succeeded. One is in flight at a time.
func (s *Session) revoke(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, revokeTimeout)
	defer cancel()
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
	if err := s.askToRevoke(ctx); err != nil {
		return err
	}
	close(s.revoked)
	return nil
}

// askToRevoke returns nil if the cache's own store no longer has the lease. Any stranger says
// that it has no such lease. So that answer counts only if the cache followed one history from
// before the request until a Sync after it, and has by then seen the session's keys go.
// A closed cache cannot Sync, and doubts only a store that it knew to have another history.
func (s *Session) askToRevoke(ctx context.Context) error {
	follower := s.config.Follower
	for retry := backoff.Reconnect(); ; sleep(ctx, retry.Next()) {
		before := follower.Head()
		_, err := s.config.Store.Lease(ctx, store.LeaseRequest{Op: store.Revoke, ID: s.id})
		if !errors.Is(err, store.ErrLeaseNotFound) {
			return err
		}
		err = follower.Sync(ctx)
		oneHistory := !before.Restored && follower.Head().Epoch == before.Epoch
		if follower.Life().Err() != nil {
			if !oneHistory && s.used.Load() { // safeguard: closed-cache-doubts-a-stranger
				return errDeniedByStranger
			}
			return nil
		}
		if err != nil || oneHistory && !s.set.showsKeys(s) { // safeguard: stranger-revokes-nothing
			return err
		}
	}
}
