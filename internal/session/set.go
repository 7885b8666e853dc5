// Package session keeps a cache's leases alive, tells their owners when one is lost, and
// sees to it that the keys of a session that has ended are deleted.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// ErrLost means that a session ended without being closed.
var ErrLost = errors.New("session is lost")

// A Follower keeps the cache current. It is the part of the driver that sessions use.
type Follower interface {
	CurrentEpoch(context.Context) (state.Epoch, error)
	Head() *state.Head
	Sync(context.Context) error
	Life() context.Context
	BindWrite(context.Context, state.Epoch) (context.Context, context.CancelFunc)
}

// A Config says where a session lives.
type Config struct {
	Store    store.Store
	Follower Follower
	Log      *slog.Logger
	Prefix   string // the cache's, for the log
}

// A Set has a cache's sessions whose leases may still exist, and their keys. It forgets
// those from before a restore, except to wait for their goroutines. The zero Set is empty.
type Set struct {
	running sync.WaitGroup // their goroutines
	lost    atomic.Uint64

	mu     sync.Mutex
	byID   map[store.LeaseID]*Session
	epoch  state.Epoch // sessions from before it are lost
	closed bool

	keys      map[string]*boundKey     // by their names in the store
	unsettled *btree.BTreeG[*boundKey] // those with news that has not been judged
	doubted   map[*boundKey]struct{}   // those with a doubt
	freeing   []*flight                // those that would free a key, which a later write may bind first
	reached   store.Revision           // by the follower
	verified  store.Revision           // where the last gap in the watch ended

	// Of the leases that could not be revoked before the cache was closed.
	left     int
	firstErr error
}

// Start grants a lease, and renews it until the session or the follower ends.
func (ss *Set) Start(ctx context.Context, cfg Config, ttl time.Duration) (*Session, error) {
	if ttl <= 0 {
		return nil, fmt.Errorf("the time to live, %v, must be positive", ttl)
	}
	epoch, err := cfg.Follower.CurrentEpoch(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := cfg.Follower.BindWrite(ctx, epoch)
	defer cancel()
	sent := time.Now()
	lease, err := cfg.Store.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: ttl})

	// A lease that is not taken up here has no keys, and expires.
	ss.mu.Lock()
	defer ss.mu.Unlock()
	switch {
	case ss.closed || cfg.Follower.Life().Err() != nil:
		return nil, store.ErrClosed
	case err != nil:
		return nil, err
	case epoch < ss.epoch:
		return nil, store.ErrRestored
	case ss.byID == nil:
		ss.byID = map[store.LeaseID]*Session{}
		ss.forgetKeysLocked()
	}
	s := &Session{
		config: cfg, set: ss, id: lease.ID, ttl: lease.TTL, epoch: epoch, deadline: safeUntil(sent, lease),
		stops: map[chan struct{}]struct{}{}, revoking: make(chan struct{}, 1), revoked: make(chan struct{}),
	}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	s.closing, s.beginClosing = context.WithCancel(cfg.Follower.Life())
	ss.byID[s.id] = s
	ss.running.Go(func() { ss.finish(s, s.run(sent)) })
	return s, nil
}

func (ss *Set) finish(s *Session, err error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	delete(ss.byID, s.id)
	if err != nil {
		ss.left, ss.firstErr = ss.left+1, cmp.Or(ss.firstErr, err)
	}
}

// Check returns why the cache cannot write with s, or nil.
func (ss *Set) Check(s *Session) error {
	if s.set != ss {
		return errors.New("WithSession: the session belongs to another cache")
	}
	return s.Err()
}

// LoseBefore ends the sessions from before an epoch. A restore may have kept a
// lease and lost its keys.
func (ss *Set) LoseBefore(epoch state.Epoch) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if epoch <= ss.epoch {
		return
	}
	ss.epoch, ss.freeing = epoch, nil
	for id, s := range ss.byID {
		if s.epoch < epoch {
			s.lose(store.ErrRestored)
			// Events of the lost history may still be applied. They must not bring its
			// keys back, with revisions that would hide those of the new history.
			delete(ss.byID, id)
		}
	}
	ss.forgetKeysLocked()
}

func (ss *Set) forgetKeysLocked() {
	ss.keys, ss.unsettled, ss.doubted = map[string]*boundKey{}, newKeyQueue(), map[*boundKey]struct{}{}
}

// Counts returns how many sessions have not ended, and how many were lost.
func (ss *Set) Counts() (live int, lost uint64) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, s := range ss.byID {
		if s.ctx.Err() == nil {
			live++
		}
	}
	return live, ss.lost.Load()
}

// Close waits for the sessions of a cache whose follower has been stopped.
func (ss *Set) Close() error {
	ss.mu.Lock()
	ss.closed = true
	ss.mu.Unlock()
	ss.running.Wait()
	if ss.left > 0 {
		return fmt.Errorf("cache: close: the keys of %d sessions may exist until those expire: %w", ss.left, ss.firstErr)
	}
	return nil
}
