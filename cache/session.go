package cache

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/metacache/metacache/internal/session"
	"github.com/metacache/metacache/internal/write"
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
type Session struct{ core *session.Session }

// NewSession starts a session and renews it in the background, three times in
// each ttl. The store may round ttl up: etcd, to whole seconds and at least two.
// ctx bounds the start only. Closing the cache closes its sessions.
func (c *Cache) NewSession(ctx context.Context, ttl time.Duration) (*Session, error) {
	cfg := session.Config{Store: c.st, Follower: c.follower, Log: c.Logger(), Prefix: c.prefix}
	s, err := c.sessions.Start(ctx, cfg, ttl)
	if err != nil {
		return nil, fmt.Errorf("cache: new session: %w", err)
	}
	return &Session{s}, nil
}

// ID returns the session's id, which [Entry.Session] gives for each of its keys.
func (s *Session) ID() SessionID { return s.core.ID() }

// Context returns a context that ends with the session; its cause is [Session.Err].
//
// If the store cannot be reached, the session ends by a local deadline, before
// the store can expire it and give its keys to another. That deadline is late by
// any time that the process is paused, so guard the writes that depend on it.
//
// The owner of a lost session has a tenth of its time to live to stop. Then the
// cache waits for the functions given to [Session.OnEnd], and deletes the session's
// keys as soon as the store answers.
func (s *Session) Context() context.Context { return s.core.Context() }

// Err returns nil while the session lasts. Afterwards it matches [ErrClosed], or
// [ErrSessionLost] if it expired or was revoked, or the store was restored. It
// reads the clock, so it is right even just after a pause.
func (s *Session) Err() error { return s.core.Err() }

// OnEnd calls stop, in a goroutine of its own, once the session has ended. It differs from
// [context.AfterFunc] in that the cache does not delete the session's keys until stop has
// returned. Use it to cancel work that must not outlast the keys. The store does not wait,
// so the keys of a lost session may be gone already. If the session is over when OnEnd is
// called, stop runs at once, and the deletion may not wait for it. A nil stop is ignored.
//
// stop must be quick. Closing the session or the cache waits 2 s for it and then fails, and
// a closed cache leaves the keys to expire. So if stop is to close either, or to resign a
// term that is on the session, it should start a goroutine for that.
//
// remove withdraws stop and reports true, unless stop has begun or was withdrawn before.
// It does not wait for stop.
func (s *Session) OnEnd(stop func()) (remove func() bool) { return s.core.OnEnd(stop) }

// Close ends the session and deletes its keys. If it returns nil, they are gone,
// for readers of the cache too. It waits at most 2 s for the functions given to
// [Session.OnEnd], and 2 s for the store. If it fails, the cache goes on trying for as
// long as it is open. Close may be called more than once, and after the session was lost.
func (s *Session) Close() error {
	if err := s.core.Close(); err != nil {
		return fmt.Errorf("cache: close session: %w", err)
	}
	return nil
}

// WithSession binds the written key to s, a session of the same cache, so that it
// is deleted when s ends. If s has ended, the write fails with [Session.Err].
//
// Given to a transaction, it binds each key that the transaction creates or Puts.
// A key that Update or Upsert edits keeps the session that it has, or stays durable.
func WithSession(s *Session) WriteOption { return sessionOption{s} }

type sessionOption struct{ s *Session }

func (o sessionOption) applyWrite(opts *write.Options) error {
	if o.s == nil || o.s.core == nil {
		return errors.New("WithSession: the session is nil")
	}
	opts.Session, opts.Sessions = o.s.core, append(opts.Sessions, o.s.core)
	return o.s.Err()
}
