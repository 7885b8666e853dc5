package cache

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/metacache/metacache/internal/state"
)

// sessions has a cache's sessions whose leases may still exist, and their keys. It
// forgets those from before a restore, except to wait for their goroutines.
type sessions struct {
	running sync.WaitGroup // their goroutines
	lost    atomic.Uint64

	mu     sync.Mutex
	byID   map[SessionID]*Session
	keys   map[string]*boundKey // by their names in the store
	epoch  state.Epoch          // sessions from before it are lost
	closed bool
	// Of the leases that could not be revoked before the cache was closed.
	left     int
	firstErr error
}

// start adds s, and runs its goroutine.
func (ss *sessions) start(s *Session, run func() error) error {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	switch {
	case ss.closed:
		return ErrClosed
	case s.epoch < ss.epoch:
		return ErrRestored
	case ss.byID == nil:
		ss.byID, ss.keys = map[SessionID]*Session{}, map[string]*boundKey{}
	}
	ss.byID[s.id] = s
	ss.running.Go(func() { ss.finish(s, run()) })
	return nil
}

func (ss *sessions) finish(s *Session, err error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	delete(ss.byID, s.id)
	if err != nil {
		ss.left, ss.firstErr = ss.left+1, cmp.Or(ss.firstErr, err)
	}
}

// LoseBefore ends the sessions from before an epoch. A restore may have kept a
// lease and lost its keys.
func (ss *sessions) LoseBefore(epoch state.Epoch) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if epoch <= ss.epoch {
		return
	}
	ss.epoch = epoch
	for id, s := range ss.byID {
		if s.epoch < epoch {
			s.lose(ErrRestored)
			// Events of the lost history may still be applied. They must not bring its
			// keys back, with revisions that would hide those of the new history.
			delete(ss.byID, id)
		}
	}
	clear(ss.keys)
}

// close waits for the sessions of a cache that is closing.
func (ss *sessions) close() error {
	ss.mu.Lock()
	ss.closed = true
	ss.mu.Unlock()
	ss.running.Wait()
	if ss.left > 0 {
		return fmt.Errorf("cache: close: the keys of %d sessions may exist until those expire: %w", ss.left, ss.firstErr)
	}
	return nil
}
