// Package metrics lists what both exporters make of a cache's Stats. The names are
// promised to users.
package metrics

import (
	"time"

	"github.com/metacache/metacache/cache"
)

// A Summary is Stats with its collections added up. They get no series of their
// own, since a program may open any number.
type Summary struct {
	cache.Stats
	mirrorBytes                                   int64
	mapEntries, mirrorEntries, broken, unreadable int
}

// Summarize adds up the collections of stats.
func Summarize(stats cache.Stats) *Summary {
	s := &Summary{Stats: stats}
	for _, col := range stats.Collections {
		if col.Mirror {
			s.mirrorBytes += col.Bytes
			s.mirrorEntries += col.Entries
		} else {
			s.mapEntries += col.Entries
		}
		if s.broken += col.Broken; col.Err != nil {
			s.unreadable++
		}
	}
	return s
}

// A Metric is one series. Those that share a name differ in Outcome.
type Metric struct {
	Name, Help string // the name is as in Prometheus, less the namespace
	Counter    bool   // or else a gauge
	Outcome    string // the value of the label "outcome", if it has that
	Value      func(*Summary) float64
}

// The histogram of latencies, which has the label "operation".
const (
	LatencyName = "operation_duration_seconds"
	LatencyHelp = "Time taken by calls that wait for the store."
)

func counter(name, help string, value func(*Summary) uint64) Metric {
	return Metric{name + "_total", help, true, "", func(s *Summary) float64 { return float64(value(s)) }}
}

func commits(outcome string, value func(*Summary) uint64) Metric {
	m := counter("commits", "Transactions given to the store.", value)
	m.Outcome = outcome
	return m
}

func gauge[N ~int | ~int64 | ~float64](name, help string, value func(*Summary) N) Metric {
	return Metric{name, help, false, "", func(s *Summary) float64 { return float64(value(s)) }}
}

// age returns the seconds since t, or zero if t is.
func age(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return time.Since(t).Seconds()
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}

// All has every metric but the latencies.
var All = []Metric{
	counter("hits", "Keys answered from memory, known absences too.", func(s *Summary) uint64 { return s.Hits }),
	counter("misses", "Keys that were not in memory.", func(s *Summary) uint64 { return s.Misses }),
	counter("loads", "Keys read from the store; concurrent misses share one.", func(s *Summary) uint64 { return s.Loads }),
	counter("load_errors", "Loads that failed.", func(s *Summary) uint64 { return s.LoadErrors }),
	counter("evictions", "Entries dropped to stay within the budget.", func(s *Summary) uint64 { return s.Evictions }),
	counter("reloads", "Times that the history broke and all state was replaced.", func(s *Summary) uint64 { return s.Reloads }),
	counter("restores", "Restores of the store that the cache could prove.", func(s *Summary) uint64 { return s.Restores }),
	counter("conflicts", "Commits that lost to a guard, retried or not.", func(s *Summary) uint64 { return s.Conflicts }),
	counter("decode_errors", "Values that were broken when they arrived.", func(s *Summary) uint64 { return s.DecodeErrors }),

	gauge("map_bytes", "Bytes accounted to maps.", func(s *Summary) int64 { return s.Bytes }),
	gauge("map_max_bytes", "The budget of maps.", func(s *Summary) int64 { return s.MaxBytes }),
	gauge("map_entries", "Entries in maps, known absences too.", func(s *Summary) int { return s.mapEntries }),
	gauge("mirror_bytes", "Bytes of the keys and encoded values in mirrors.", func(s *Summary) int64 { return s.mirrorBytes }),
	gauge("mirror_entries", "Entries in mirrors.", func(s *Summary) int { return s.mirrorEntries }),
	gauge("broken_entries", "Entries in memory whose values are broken.", func(s *Summary) int { return s.broken }),
	gauge("unreadable_collections", "Open collections that fail every read.", func(s *Summary) int { return s.unreadable }),
	gauge("revision", "How far the cache has followed the store.", func(s *Summary) cache.Revision { return s.Revision }),
	gauge("confirmation_age_seconds", "Time since the store last confirmed the cache.", func(s *Summary) float64 { return time.Since(s.Confirmed).Seconds() }),
	gauge("stale", "1 while Get fails because the cache is stale, else 0.", func(s *Summary) int { return oneIf(s.Stale) }),
	gauge("reloading", "1 while the cache is reloading, else 0.", func(s *Summary) int { return oneIf(s.Reloading) }),
	gauge("subscribers", "Loops over a Watch.", func(s *Summary) int { return s.Subscribers }),
	gauge("subscriber_lag_revisions", "Revisions since the oldest change that a subscriber has not taken.", func(s *Summary) int64 { return s.SubscriberLag }),

	commits("succeeded", func(s *Summary) uint64 { return s.Commits }),
	commits("conflict", func(s *Summary) uint64 { return s.Conflicts }),
	commits("failed", func(s *Summary) uint64 { return s.CommitErrors }),
	commits("unknown", func(s *Summary) uint64 { return s.UnknownCommits }),
	gauge("sessions", "Sessions that have not ended.", func(s *Summary) int { return s.Sessions }),
	counter("sessions_lost", "Sessions that ended without being closed.", func(s *Summary) uint64 { return s.SessionsLost }),

	gauge("offline", "1 while the cache has started without the store and not reached it, else 0.", func(s *Summary) int { return oneIf(s.Offline) }),
	gauge("checkpoint_age_seconds", "Time since the checkpoint was written; 0 if there is none.", func(s *Summary) float64 { return age(s.Checkpoint.Written) }),
	gauge("checkpoint_read_error", "1 if the checkpoint that was found could not be used, else 0.", func(s *Summary) int { return oneIf(s.Checkpoint.ReadErr != nil) }),
	gauge("checkpoint_write_error", "1 while the last checkpoint could not be written, else 0.", func(s *Summary) int { return oneIf(s.Checkpoint.WriteErr != nil) }),
	counter("checkpoint_errors", "Failures to write or use a checkpoint.", func(s *Summary) uint64 { return s.Checkpoint.Errors }),
}
