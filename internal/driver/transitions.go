package driver

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/store"
)

// A Transition is one change in a cache's state.
type Transition struct {
	follow.Report
	Time     time.Time
	Revision store.Revision
}

// keptTransitions is how many a Status has.
const keptTransitions = 16

// A journal has the last transitions.
type journal struct {
	recent []Transition
	total  int           // how many there have been
	next   chan struct{} // closed at the next one; nil if nobody waits
}

var logLines = map[follow.Change]struct {
	level   slog.Level
	message string
}{
	follow.BecameStale:   {slog.LevelWarn, "cache is stale"},
	follow.WatchEnded:    {slog.LevelWarn, "cache is reloading"},
	follow.StoreRestored: {slog.LevelError, "store was restored"},
	follow.WentOffline:   {slog.LevelWarn, "cache is offline"},
	follow.RefusedStore:  {slog.LevelError, "store is refused"},
	follow.Recovered:     {slog.LevelInfo, "cache has recovered"},
}

func (d *Driver) reportLocked(r follow.Report) {
	j, rev := &d.journal, d.state.Head().Revision
	j.recent = append(j.recent[max(len(j.recent)+1-keptTransitions, 0):], Transition{r, time.Now(), rev})
	j.total++
	if j.next != nil {
		close(j.next)
		j.next = nil
	}
	line := logLines[r.Change]
	d.config.Log.LogAttrs(context.Background(), line.level, line.message,
		slog.String("transition", string(r.Change)), slog.String("prefix", d.config.Prefix),
		slog.Int64("revision", int64(rev)), slog.Any("cause", r.Cause))
}

// TransitionsAfter returns the kept transitions that follow the first seen, how many
// there have been, and a channel that is closed at the next. If seen is negative, it
// returns those since the cache last recovered.
func (d *Driver) TransitionsAfter(seen int) (_ []Transition, total int, next <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	j := &d.journal
	from := max(len(j.recent)-(j.total-seen), 0)
	if seen < 0 {
		for from = len(j.recent); from > 0 && j.recent[from-1].Change != follow.Recovered; {
			from--
		}
	}
	if j.next == nil {
		j.next = make(chan struct{})
	}
	return slices.Clone(j.recent[from:]), j.total, j.next
}

// A Status describes the follower at one moment.
type Status struct {
	Phase follow.Phase
	// Confirmed is a time before which the cache, or its checkpoint, has every write.
	Confirmed time.Time
}

// Status returns the follower's.
func (d *Driver) Status() Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	return Status{d.machine.Phase(), d.machine.ConfirmedAt()}
}

func (d *Driver) staleError() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.machine.StaleError(time.Now())
}
