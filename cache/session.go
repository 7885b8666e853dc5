package cache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A SessionID names a session in the store. Zero is no session.
type SessionID = store.LeaseID

// A Session keeps keys alive for as long as its owner is. When it is closed, or
// the store has not heard from it for its time to live, the store deletes all of
// its keys in one revision.
//
// A key stops being the session's when anyone deletes it or writes it without the
// session, and the session goes on with its other keys; see [IfHeld]. But if the
// cache finds a key gone and cannot tell why, the store may have lost it, and the
// session is lost too.
type Session struct {
	c     *Cache
	id    SessionID
	ttl   time.Duration // as granted
	epoch state.Epoch
	ctx   context.Context
	end   context.CancelCauseFunc

	mu       sync.Mutex
	deadline time.Time
	expiry   *time.Timer                // ends the session at the deadline
	stops    map[chan struct{}]struct{} // one for each function given to OnEnd, closed when it is over

	closed    chan struct{} // closed by Close
	closeOnce sync.Once
	revoking  chan struct{} // holds a token while a revocation is in flight
	revoked   chan struct{} // closed once the store has said that the lease is gone
}

// NewSession starts a session and renews it in the background, three times in
// each ttl. The store may round ttl up: etcd, to whole seconds and at least two.
// ctx bounds the start only. Closing the cache closes its sessions.
func (c *Cache) NewSession(ctx context.Context, ttl time.Duration) (*Session, error) {
	s, err := c.newSession(ctx, ttl)
	if err != nil {
		return nil, fmt.Errorf("cache: new session: %w", err)
	}
	return s, nil
}

func (c *Cache) newSession(ctx context.Context, ttl time.Duration) (*Session, error) {
	if ttl <= 0 {
		return nil, fmt.Errorf("the time to live, %v, must be positive", ttl)
	}
	epoch, err := c.follower.CurrentEpoch(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := c.follower.Bind(ctx)
	defer cancel()
	sent := time.Now()
	lease, err := c.st.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: ttl})
	switch {
	case c.life.Err() != nil:
		return nil, ErrClosed // a lease that was granted has no keys, and expires
	case err != nil:
		return nil, err
	}
	s := &Session{
		c: c, id: lease.ID, ttl: lease.TTL, epoch: epoch, deadline: safeUntil(sent, lease), stops: map[chan struct{}]struct{}{},
		closed: make(chan struct{}), revoking: make(chan struct{}, 1), revoked: make(chan struct{}),
	}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	// If this fails, the lease has no keys, and expires.
	return s, c.sessions.start(s, func() error { return s.run(sent) })
}

// ID returns the session's id, which [Entry.Session] gives for each of its keys.
func (s *Session) ID() SessionID { return s.id }

// Context returns a context that ends with the session; its cause is [Session.Err].
//
// If the store cannot be reached, the session ends by a local deadline, before
// the store can expire it and give its keys to another. That deadline is late by
// any time that the process is paused, so guard the writes that depend on it.
//
// The owner of a lost session has a tenth of its time to live to stop. Then the
// cache waits for the functions given to [Session.OnEnd], and deletes the session's
// keys as soon as the store answers.
func (s *Session) Context() context.Context { return s.ctx }

// Err returns nil while the session lasts. Afterwards it matches [ErrClosed], or
// [ErrSessionLost] if it expired or was revoked, or the store was restored. It
// reads the clock, so it is right even just after a pause.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !time.Now().Before(s.deadline) {
		s.lose(errors.New("it was not renewed in time"))
	}
	return context.Cause(s.ctx)
}

func (s *Session) lose(cause error) { s.end(fmt.Errorf("%w: %w", ErrSessionLost, cause)) }

// Close ends the session and deletes its keys. If it returns nil, they are gone,
// for readers of the cache too. It waits at most 2 s for the functions given to
// [Session.OnEnd], and 2 s for the store. If it fails, the cache goes on trying for as
// long as it is open. Close may be called more than once, and after the session was lost.
func (s *Session) Close() error {
	s.end(ErrClosed)
	s.closeOnce.Do(func() { close(s.closed) })
	if err := s.awaitStops(s.closed); err != nil {
		return fmt.Errorf("cache: close session: its keys may still exist: %w", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
	defer cancel()
	if err := s.revoke(ctx); err != nil {
		return fmt.Errorf("cache: close session: its keys may still exist: %w", err)
	}
	if err := s.c.follower.Sync(ctx); err != nil && s.c.life.Err() == nil {
		return fmt.Errorf("cache: close session: its keys are gone, but the cache may still show them: %w", err)
	}
	return nil
}

// run is the session's goroutine. It returns nil once the lease is gone, and an
// error if the cache is closed first.
func (s *Session) run(granted time.Time) error {
	stop := context.AfterFunc(s.c.life, func() { s.end(ErrClosed) })
	defer stop()
	s.keepAlive(granted)
	if err := s.Err(); errors.Is(err, ErrSessionLost) {
		s.c.sessions.lost.Add(1)
		s.c.log.Warn("session is lost", slog.String("prefix", s.c.prefix), slog.Int64("session", int64(s.id)), slog.Any("cause", err))
		s.awaitOwner()
	}
	if err := s.awaitStops(s.c.life.Done()); err != nil {
		return err
	}
	return s.keepRevoking()
}

// WithSession binds the written key to s, a session of the same cache, so that it
// is deleted when s ends. If s has ended, the write fails with [Session.Err].
//
// Given to a transaction, it binds each key that the transaction creates or Puts.
// A key that Update or Upsert edits keeps the session that it has, or stays durable.
func WithSession(s *Session) WriteOption { return sessionOption{s} }

type sessionOption struct{ s *Session }

func (o sessionOption) applyWrite(cfg *writeConfig) error {
	if o.s == nil {
		return errors.New("WithSession: the session is nil")
	}
	cfg.session = o.s
	cfg.sessions = append(cfg.sessions, o.s)
	return o.s.Err()
}
