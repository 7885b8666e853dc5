package cache

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/store"
)

// Stats describe a cache at one moment. Counters run from [Open], and include
// collections that have been closed.
type Stats struct {
	Prefix       string
	Revision     store.Revision
	Confirmed    time.Time // reads see every write that was committed before this
	MaxStaleness time.Duration
	Stale        bool // whether Get fails with ErrStale
	Reloading    bool // whether the history has broken, and the state is not replaced yet
	Offline      bool // whether it started without the store, and has not reached it yet
	Refused      bool // whether it refuses the store; see TransitionRefused
	// Err says why Get cannot answer at once, if it cannot: the cache is closed,
	// stale, or reloading after a restore.
	Err error

	Bytes    int64 // accounted to maps; never above MaxBytes
	MaxBytes int64

	Hits         uint64 // keys answered from memory, known absences too
	Misses       uint64 // keys that were not in memory
	Loads        uint64 // keys read from the store; concurrent misses share one
	LoadErrors   uint64 // loads that failed
	Evictions    uint64 // entries dropped to stay within MaxBytes
	DecodeErrors uint64 // values that were broken when they arrived
	Conflicts    uint64 // commits that lost to a guard, retried or not
	Reloads      uint64 // times that the history broke and all state was replaced
	Restores     uint64 // restores of the store that the cache could prove
	Audited      uint64 // keys that audits have compared with the store; see [Cache.Audit]
	Mismatched   uint64 // those that differed, and were then read again

	// Each transaction given to the store counts in Conflicts or in one of these.
	Commits        uint64 // those that succeeded, also if they only checked guards
	CommitErrors   uint64 // those that failed, and wrote nothing
	UnknownCommits uint64 // those whose outcome is unknown

	Sessions     int    // that have not ended
	SessionsLost uint64 // sessions that ended without being closed

	Subscribers int // loops over a Watch
	// SubscriberLag counts the revisions since the oldest change that a
	// subscriber has not taken yet.
	SubscriberLag int64

	Checkpoint CheckpointStats // zero without WithCheckpoint

	Collections []CollectionStats // the open ones, by prefix
	Transitions []Transition      // the last 16, oldest first
}

// CollectionStats describe one collection. The counters are as in [Stats].
type CollectionStats struct {
	Prefix  string // relative to the cache's
	Mirror  bool   // or else a map
	Entries int    // in memory; a map's known absences too
	Bytes   int64  // as WithMaxBytes, or WithMirrorLimit, counts them
	Err     error  // why it cannot be read, if it cannot

	Broken int // entries whose values are broken
	// BrokenKeys has the errors of the first 20 of those, in key order.
	BrokenKeys []*DecodeError

	Hits, Misses, Loads, Evictions, DecodeErrors uint64
}

// Stats returns the cache's figures. It does no I/O.
func (c *Cache) Stats() Stats {
	s := c.state.Stats()
	stats := Stats{
		Prefix: c.prefix, Revision: s.Head.Revision, Stale: s.Head.Stale, Offline: s.Head.Offline, Refused: s.Head.Refusal != nil,
		MaxStaleness: c.config.maxStaleness, Err: c.follower.WhyNotServing(s.Head),
		Bytes: s.Bytes, MaxBytes: c.config.maxBytes,
		Hits: s.Hits, Misses: s.Misses, Loads: s.Loads, LoadErrors: c.loader.Failed(),
		Evictions: s.Evictions, DecodeErrors: s.DecodeErrors, Conflicts: c.writer.Conflicts.Load(),
		Reloads: s.Head.Reloads - 1, Restores: uint64(s.Head.Epoch),
		Commits: c.writer.Succeeded.Load(), CommitErrors: c.writer.Failed.Load(), UnknownCommits: c.writer.Unknown.Load(),
		Audited: c.follower.Audited.Load(), Mismatched: c.follower.Mismatched.Load(),
		Subscribers: s.Subscribers, SubscriberLag: int64(s.Lag),
	}
	stats.Sessions, stats.SessionsLost = c.sessions.Counts()
	if c.keeper != nil {
		stats.Checkpoint = CheckpointStats(c.keeper.Status())
	}
	status := c.follower.Status()
	stats.Confirmed, stats.Reloading = status.Confirmed, status.Phase == follow.Reloading || status.Phase == follow.Restored
	transitions, _, _ := c.follower.TransitionsAfter(0)
	for _, t := range transitions {
		stats.Transitions = append(stats.Transitions, newTransition(t))
	}
	for _, col := range s.Collections {
		stats.Collections = append(stats.Collections, CollectionStats{
			Prefix: strings.TrimPrefix(col.Prefix, c.prefix), Mirror: col.Mirror, Entries: col.Entries, Bytes: col.Bytes, Err: col.Err,
			Hits: col.Hits, Misses: col.Misses, Loads: col.Loads, Evictions: col.Evictions, DecodeErrors: col.DecodeErrors,
			Broken: col.Broken, BrokenKeys: decodeErrors(col.BrokenKeys),
		})
	}
	slices.SortStableFunc(stats.Collections, func(a, b CollectionStats) int { return cmp.Compare(a.Prefix, b.Prefix) })
	return stats
}

func decodeErrors(errs []error) (list []*DecodeError) {
	for _, err := range errs {
		if broken, ok := errors.AsType[*DecodeError](err); ok {
			list = append(list, broken)
		}
	}
	return list
}
