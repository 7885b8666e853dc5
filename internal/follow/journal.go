package follow

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

// A TransitionKind names a change in a cache's state. More kinds may be added.
type TransitionKind string

const (
	// TransitionStale means that Get now fails with [ErrStale].
	TransitionStale TransitionKind = "stale"
	// TransitionReloading means that the watch cannot continue the history that
	// the cache has followed, so all state is about to be replaced.
	TransitionReloading TransitionKind = "reloading"
	// TransitionRestore means that the store has lost history that the cache had
	// seen. A reload follows.
	TransitionRestore TransitionKind = "restore"
	// TransitionRecovered means that the cache is neither stale nor reloading any more.
	TransitionRecovered TransitionKind = "recovered"
)

// A Transition is one change in a cache's state.
type Transition struct {
	Kind     TransitionKind
	Time     time.Time
	Revision store.Revision // the cache's, at that time
	Cause    error          // for TransitionRecovered, that of the first trouble
}

// keptTransitions is how many Stats reports.
const keptTransitions = 16

// A journal records each change of state once. Its lock is taken last.
type journal struct {
	mu               sync.Mutex
	recent           []Transition
	stale, reloading bool
	epoch            core.Epoch // the last whose start was recorded
	trouble          error      // the first cause since the cache was last well
}

// noteStale records the head's Stale flag, with its cause if it is set.
func (c *Follower) noteStale(cause error) { c.noteFlag(&c.journal.stale, TransitionStale, cause) }

// noteReloading records that a reload has a cause or, with nil, that it is over.
func (c *Follower) noteReloading(cause error) {
	c.noteFlag(&c.journal.reloading, TransitionReloading, cause)
}

func (c *Follower) noteFlag(flag *bool, kind TransitionKind, cause error) {
	j := &c.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	h, was := c.State.Head(), *flag
	*flag = cause != nil && !h.Closed // closing ends the watch too
	switch {
	case *flag && !was:
		c.addLocked(h, kind, cause)
	case j.trouble != nil && !j.stale && !j.reloading && !h.Lost && h.Epoch >= j.epoch:
		c.addLocked(h, TransitionRecovered, j.trouble)
		j.trouble = nil
	}
}

// noteRestore records that a restore began epoch, unless that is known.
func (c *Follower) noteRestore(epoch core.Epoch, cause error) {
	j := &c.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if epoch > j.epoch {
		j.epoch = epoch
		c.addLocked(c.State.Head(), TransitionRestore, cause)
	}
}

func (c *Follower) addLocked(h *core.Head, kind TransitionKind, cause error) {
	j := &c.journal
	if h.Closed {
		return
	}
	if j.trouble == nil {
		j.trouble = cause
	}
	t := Transition{Kind: kind, Time: time.Now(), Revision: h.Revision, Cause: cause}
	j.recent = append(j.recent[max(len(j.recent)+1-keptTransitions, 0):], t)
	c.logTransition(t)
}

func (j *journal) read() (recent []Transition, reloading bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.recent), j.reloading
}

func (c *Follower) logTransition(t Transition) {
	level, message := slog.LevelWarn, "cache is "+string(t.Kind)
	switch t.Kind {
	case TransitionRecovered:
		level, message = slog.LevelInfo, "cache has recovered"
	case TransitionRestore:
		level, message = slog.LevelError, "store was restored"
	}
	c.Log.LogAttrs(context.Background(), level, message,
		slog.String("transition", string(t.Kind)), slog.String("prefix", c.Prefix),
		slog.Int64("revision", int64(t.Revision)), slog.Any("cause", t.Cause))
}
