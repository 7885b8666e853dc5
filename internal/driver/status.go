package driver

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A Phase is what a follower is doing. In any of them the cache may also be stale.
//
//	Connecting → Live ⇄ Reloading
//	    ↓       ↗  ⇅      ↓
//	Offline  →  Restored ←┘
type Phase int

const (
	// Connecting lasts until the first watch has started.
	Connecting Phase = iota
	// Offline serves a checkpoint, as stale, until a watch has started.
	Offline
	// Live applies the watch's events.
	Live
	// Reloading follows the end of a watch. What is held was true, and is served
	// until it is stale.
	Reloading
	// Restored is Reloading when what is held is known to be false.
	Restored
)

// A Transition is one change in a cache's state. Package cache documents the kinds.
type Transition struct {
	Kind     string
	Time     time.Time
	Revision store.Revision
	Cause    error
}

// keptTransitions is how many a Status has.
const keptTransitions = 16

// A Status describes a follower at one moment.
type Status struct {
	Phase       Phase
	Confirmed   time.Time
	Transitions []Transition
}

// Status returns the follower's.
func (f *Follower) Status() Status {
	s := &f.status
	s.mu.Lock()
	defer s.mu.Unlock()
	return Status{s.phase, cmp.Or(s.confirmedAt, s.saved.Confirmed), slices.Clone(s.recent)}
}

// status holds a follower's phase and freshness, and records each change of either
// once. Its lock is taken before the state's.
type status struct {
	state  *state.State
	config Config

	mu      sync.Mutex
	phase   Phase
	stopped bool
	freshness
	saved    Saved // if it started offline
	recent   []Transition
	recorded int           // how many transitions there have been
	next     chan struct{} // closed at the next one; nil if nobody waits
	trouble  error         // the first cause since the cache was last live and fresh
}

func (s *status) init(state *state.State, config Config) { s.state, s.config = state, config }

// live records a reload that has every write from before asOf.
func (s *status) live(asOf time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.state.Head().Restored { // or else it is overtaken already
		s.phase = Live
	}
	s.confirmedLocked(asOf)
	s.noteRecoveryLocked()
}

// reloading records why the watch has ended.
func (s *status) reloading(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase == Live && !s.state.Head().Closed {
		s.phase = Reloading
		s.recordLocked("reloading", slog.LevelWarn, "cache is reloading", cause)
	}
}

// restored begins the epoch after lost, unless that has been done.
func (s *status) restored(lost state.Epoch, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.state.BeginEpoch(lost) {
		return
	}
	s.recordLocked("restore", slog.LevelError, "store was restored", cause)
	if s.phase == Live {
		s.recordLocked("reloading", slog.LevelWarn, "cache is reloading", store.ErrRestored)
	}
	s.phase = Restored
}

func (s *status) noteRecoveryLocked() {
	if s.trouble != nil && s.phase == Live && !s.state.Head().Stale {
		s.recordLocked("recovered", slog.LevelInfo, "cache has recovered", s.trouble)
		s.trouble = nil
	}
}

func (s *status) recordLocked(kind string, level slog.Level, message string, cause error) {
	h := s.state.Head()
	if h.Closed {
		return
	}
	if s.trouble == nil {
		s.trouble = cause
	}
	s.recent = append(s.recent[max(len(s.recent)+1-keptTransitions, 0):], Transition{kind, time.Now(), h.Revision, cause})
	s.announceLocked()
	s.config.Log.LogAttrs(context.Background(), level, message,
		slog.String("transition", kind), slog.String("prefix", s.config.Prefix),
		slog.Int64("revision", int64(h.Revision)), slog.Any("cause", cause))
}

// unlessStopped calls fn, which must not block, unless stop has been called.
func (s *status) unlessStopped(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		fn()
	}
}

func (s *status) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped = true; s.expiry != nil {
		s.expiry.Stop()
	}
}
