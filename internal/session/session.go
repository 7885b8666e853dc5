package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Session is one lease. Its goroutine renews the lease until the session ends, lets the
// owner stop, and then revokes the lease. cache.Session documents its methods.
type Session struct {
	config Config
	set    *Set
	id     store.LeaseID
	ttl    time.Duration // as granted
	epoch  state.Epoch

	shownKeys int         // how many boundKeys show it; guarded by the set's mu
	used      atomic.Bool // whether it may ever have had a key

	ctx context.Context // ends with the session
	end context.CancelCauseFunc

	mu       sync.Mutex
	deadline time.Time                  // when the session is lost, unless it is renewed
	stops    map[chan struct{}]struct{} // one for each function given to OnEnd, closed when it is over

	closing      context.Context // ends when the session or its cache is closed
	beginClosing context.CancelFunc
	revoking     chan struct{} // holds a token while a revocation is in flight
	revoked      chan struct{} // closed once the store has said that the lease is gone
}

// ID returns the lease's ID.
func (s *Session) ID() store.LeaseID { return s.id }

// Context returns a context that ends with the session.
func (s *Session) Context() context.Context { return s.ctx }

// Err returns why the session has ended, or nil. It ends one whose deadline has passed.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !time.Now().Before(s.deadline) {
		s.lose(errors.New("it was not renewed in time"))
	}
	return context.Cause(s.ctx)
}

func (s *Session) lose(cause error) { s.end(fmt.Errorf("%w: %w", ErrLost, cause)) }

// run is the session's goroutine. It returns nil once the lease is gone, and an
// error if the cache is closed first.
func (s *Session) run(granted time.Time) error {
	defer s.beginClosing()
	life := s.config.Follower.Life()
	stop := context.AfterFunc(life, func() { s.end(store.ErrClosed) })
	defer stop()
	s.keepAlive(granted)
	if err := s.Err(); errors.Is(err, ErrLost) {
		s.set.lost.Add(1)
		s.config.Log.Warn("session is lost", slog.String("prefix", s.config.Prefix), slog.Int64("session", int64(s.id)), slog.Any("cause", err))
		sleep(s.closing, s.ttl/10) // the owner's time to stop before its keys go
	}
	if err := s.awaitStops(life); err != nil {
		return err
	}
	return s.keepRevoking(life)
}

// safeUntil returns the local deadline of a lease whose request was sent at a
// time. The store counts from some later time, and the last tenth is left for
// clocks that run at different rates and for the owner to stop.
func safeUntil(sent time.Time, lease store.Lease) time.Time {
	return sent.Add(lease.TTL - lease.TTL/10)
}

// keepAlive renews the lease until the session ends.
func (s *Session) keepAlive(granted time.Time) {
	expiry := time.AfterFunc(time.Until(s.deadline), func() { _ = s.Err() })
	defer expiry.Stop()
	period := s.ttl / 3
	retry := backoff.Backoff{Min: s.ttl / 100, Max: s.ttl / 10}
	sleep(s.ctx, time.Until(granted.Add(period)))
	for s.Err() == nil {
		sent := time.Now()
		lease, err := s.renew(period)
		if err != nil || s.Err() != nil {
			sleep(s.ctx, retry.Next())
			continue
		}
		s.mu.Lock()
		s.deadline = safeUntil(sent, lease)
		s.mu.Unlock()
		expiry.Reset(time.Until(s.deadline))
		retry.Reset()
		sleep(s.ctx, time.Until(sent.Add(period)))
	}
}

func (s *Session) renew(timeout time.Duration) (store.Lease, error) {
	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	lease, err := s.config.Store.Lease(ctx, store.LeaseRequest{Op: store.Renew, ID: s.id})
	if errors.Is(err, store.ErrLeaseNotFound) {
		s.lose(err)
	}
	return lease, err
}

// sleep waits for d, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) { _ = backoff.Sleep(ctx, d) }
