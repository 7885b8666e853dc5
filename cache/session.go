package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

// A SessionID names a session in the store. Zero is no session.
type SessionID = store.LeaseID

// A Session keeps keys alive for as long as its owner is. When it is closed, or
// the store has not heard from it for its time to live, the store deletes all of
// its keys in one revision.
type Session struct {
	c      *Cache
	id     SessionID
	ctx    context.Context
	end    context.CancelCauseFunc
	ended  chan struct{} // closed when the renewals have stopped
	expiry *time.Timer

	mu       sync.Mutex
	deadline time.Time
	revoked  bool
}

// revokeTimeout bounds how long closing waits for the store. A session that
// cannot be revoked expires by itself.
const revokeTimeout = 2 * time.Second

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
	epoch, err := c.settled(ctx)
	if err != nil {
		return nil, err
	}
	sent := time.Now()
	lease, err := c.st.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: ttl})
	if err != nil {
		return nil, err
	}
	s := &Session{c: c, id: lease.ID, ended: make(chan struct{}), deadline: safeUntil(sent, lease)}
	s.ctx, s.end = context.WithCancelCause(context.Background())

	c.state.Mu.Lock()
	defer c.state.Mu.Unlock()
	if h := c.state.Head(); h.Closed {
		return nil, ErrClosed // the lease has no keys, and expires
	} else if h.Epoch != epoch {
		return nil, ErrRestored
	}
	s.expiry = time.AfterFunc(time.Until(s.deadline), func() { _ = s.Err() })
	c.sessions[s] = epoch
	c.goroutines.Go(func() { s.keepAlive(sent, lease.TTL) })
	return s, nil
}

// safeUntil returns the local deadline of a lease whose request was sent at a
// time. The store counts from some later time, and the last tenth is left for
// clocks that run at different rates and for the owner to stop.
func safeUntil(sent time.Time, lease store.Lease) time.Time {
	return sent.Add(lease.TTL - lease.TTL/10)
}

// ID returns the session's id, which [Entry.Session] gives for each of its keys.
func (s *Session) ID() SessionID { return s.id }

// Context returns a context that ends with the session; its cause is [Session.Err].
//
// If the store cannot be reached, the session ends by a local deadline, before
// the store can expire it and give its keys to another. That deadline is late by
// any time that the process is paused, so guard the writes that depend on it.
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

// Close ends the session and deletes its keys. If it returns nil, they are gone
// for readers of the cache too. Otherwise they go when the session expires. It
// waits at most 2 s for the store, and may be called more than once.
func (s *Session) Close() error {
	s.end(ErrClosed)
	<-s.ended
	ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
	defer cancel()
	err := s.revoke(ctx)
	if err == nil {
		err = s.c.confirm(ctx)
		if errors.Is(err, ErrClosed) {
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("cache: close session: %w", err)
	}
	return nil
}

func (s *Session) revoke(ctx context.Context) error {
	s.mu.Lock()
	done := s.revoked
	s.mu.Unlock()
	if done {
		return nil
	}
	_, err := s.c.st.Lease(ctx, store.LeaseRequest{Op: store.Revoke, ID: s.id})
	if err != nil && !errors.Is(err, store.ErrLeaseNotFound) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revoked = true
	return nil
}

// keepAlive renews the session until it ends. A lost session is not revoked: its
// owner may need the rest of the lease to stop.
func (s *Session) keepAlive(renewed time.Time, ttl time.Duration) {
	c := s.c
	defer close(s.ended)
	stop := context.AfterFunc(c.life, func() { s.end(ErrClosed) })
	retry := backoff.Backoff{Min: ttl / 100, Max: ttl / 10}
	for wait := time.Until(renewed.Add(ttl / 3)); s.sleep(wait); {
		sent := time.Now()
		if s.renew(sent, ttl/3) {
			retry.Reset()
			wait = time.Until(sent.Add(ttl / 3))
		} else {
			wait = retry.Next()
		}
	}
	s.expiry.Stop()
	if !stop() { // the cache is closing
		ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
		defer cancel()
		_ = s.revoke(ctx) // it expires otherwise
	}
	c.state.Mu.Lock()
	defer c.state.Mu.Unlock()
	delete(c.sessions, s)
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

// loseSessions ends the sessions from before an epoch. A restore may have kept
// a lease and lost its keys.
func (c *Cache) loseSessions(before core.Epoch) {
	c.state.Mu.Lock()
	defer c.state.Mu.Unlock()
	for s, epoch := range c.sessions {
		if epoch < before {
			s.lose(ErrRestored)
		}
	}
}

// WithSession binds the written key to s, a session of the same cache, so
// that it is deleted when s ends.
// Given to a transaction, it binds every key that is put. If s has ended, the
// write fails with [Session.Err].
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
