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
		s.broken += col.Broken
		if col.Err != nil {
			s.unreadable++
		}
	}
	return s
}

// A Kind says how a metric's values may be combined.
type Kind int

// The kinds. Prometheus has gauges for the last two.
const (
	Counter Kind = iota // only grows
	Amount              // rises and falls, and can be added up across caches
	Gauge               // cannot be added up
)

// A Metric is one series. Those that share a name differ in Outcome.
type Metric struct {
	Kind       Kind
	Prom, OTel string // its names, less the namespace
	Unit       string // as OpenTelemetry writes it
	Help       string
	Value      func(*Summary) float64
	Outcome    string // the value of the label "outcome", if it has that
}

// LatencyHelp describes the histogram of latencies.
const LatencyHelp = "Time taken by calls that wait for the store."

func metric[N ~int | ~int64 | ~uint64 | ~float64](kind Kind, prom, otel, unit, help string, value func(*Summary) N) Metric {
	return Metric{kind, prom, otel, unit, help, func(s *Summary) float64 { return float64(value(s)) }, ""}
}

func commits(outcome string, value func(*Summary) uint64) Metric {
	m := metric(Counter, "commits_total", "commits", "{commit}", "Transactions given to the store.", value)
	m.Outcome = outcome
	return m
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
	metric(Counter, "hits_total", "hits", "{hit}", "Keys answered from memory, known absences too.", func(s *Summary) uint64 { return s.Hits }),
	metric(Counter, "misses_total", "misses", "{miss}", "Keys that were not in memory.", func(s *Summary) uint64 { return s.Misses }),
	metric(Counter, "loads_total", "loads", "{load}", "Keys read from the store; concurrent misses share one.", func(s *Summary) uint64 { return s.Loads }),
	metric(Counter, "load_errors_total", "load.errors", "{error}", "Loads that failed.", func(s *Summary) uint64 { return s.LoadErrors }),
	metric(Counter, "evictions_total", "evictions", "{eviction}", "Entries dropped to stay within the budget.", func(s *Summary) uint64 { return s.Evictions }),
	metric(Counter, "reloads_total", "reloads", "{reload}", "Times that the history broke and all state was replaced.", func(s *Summary) uint64 { return s.Reloads }),
	metric(Counter, "restores_total", "restores", "{restore}", "Restores of the store that the cache could prove.", func(s *Summary) uint64 { return s.Restores }),
	metric(Counter, "audited_keys_total", "audit.keys", "{key}", "Keys that audits have compared with the store.", func(s *Summary) uint64 { return s.Audited }),
	metric(Counter, "audit_mismatches_total", "audit.mismatches", "{key}", "Keys that audits found to differ from the store.", func(s *Summary) uint64 { return s.Mismatched }),
	metric(Counter, "conflicts_total", "conflicts", "{conflict}", "Commits that lost to a guard, retried or not.", func(s *Summary) uint64 { return s.Conflicts }),
	metric(Counter, "decode_errors_total", "decode.errors", "{error}", "Values that were broken when they arrived.", func(s *Summary) uint64 { return s.DecodeErrors }),

	metric(Amount, "map_bytes", "map.memory.usage", "By", "Bytes accounted to maps.", func(s *Summary) int64 { return s.Bytes }),
	metric(Amount, "map_max_bytes", "map.memory.limit", "By", "The budget of maps.", func(s *Summary) int64 { return s.MaxBytes }),
	metric(Amount, "map_entries", "map.entry.count", "{entry}", "Entries in maps, known absences too.", func(s *Summary) int { return s.mapEntries }),
	metric(Amount, "mirror_bytes", "mirror.size", "By", "Bytes of the keys and encoded values in mirrors.", func(s *Summary) int64 { return s.mirrorBytes }),
	metric(Amount, "mirror_entries", "mirror.entry.count", "{entry}", "Entries in mirrors.", func(s *Summary) int { return s.mirrorEntries }),
	metric(Amount, "broken_entries", "entry.broken", "{entry}", "Entries in memory whose values are broken.", func(s *Summary) int { return s.broken }),
	metric(Amount, "unreadable_collections", "collection.unreadable", "{collection}", "Open collections that fail every read.", func(s *Summary) int { return s.unreadable }),
	metric(Gauge, "revision", "revision", "{revision}", "How far the cache has followed the store.", func(s *Summary) cache.Revision { return s.Revision }),
	metric(Gauge, "confirmation_age_seconds", "confirmation.age", "s", "Time since the store last confirmed the cache.", func(s *Summary) float64 { return time.Since(s.Confirmed).Seconds() }),
	metric(Gauge, "stale", "stale", "{cache}", "1 while Get fails because the cache is stale, else 0.", func(s *Summary) int { return oneIf(s.Stale) }),
	metric(Gauge, "reloading", "reloading", "{cache}", "1 while the cache is reloading, else 0.", func(s *Summary) int { return oneIf(s.Reloading) }),
	metric(Gauge, "refused", "refused", "{cache}", "1 while the cache refuses a store that is empty or has other data, else 0.", func(s *Summary) int { return oneIf(s.Refused) }),
	metric(Amount, "subscribers", "subscriber.count", "{subscriber}", "Loops over a Watch.", func(s *Summary) int { return s.Subscribers }),
	metric(Gauge, "subscriber_lag_revisions", "subscriber.lag", "{revision}", "Revisions since the oldest change that a subscriber has not taken.", func(s *Summary) int64 { return s.SubscriberLag }),

	commits("succeeded", func(s *Summary) uint64 { return s.Commits }),
	commits("conflict", func(s *Summary) uint64 { return s.Conflicts }),
	commits("failed", func(s *Summary) uint64 { return s.CommitErrors }),
	commits("unknown", func(s *Summary) uint64 { return s.UnknownCommits }),
	metric(Amount, "sessions", "session.count", "{session}", "Sessions that have not ended.", func(s *Summary) int { return s.Sessions }),
	metric(Counter, "sessions_lost_total", "session.losses", "{session}", "Sessions that ended without being closed.", func(s *Summary) uint64 { return s.SessionsLost }),

	metric(Gauge, "offline", "offline", "{cache}", "1 while the cache has started without the store and not reached it, else 0.", func(s *Summary) int { return oneIf(s.Offline) }),
	metric(Gauge, "checkpoint_age_seconds", "checkpoint.age", "s", "Time since the checkpoint was written; 0 if there is none.", func(s *Summary) float64 { return age(s.Checkpoint.Written) }),
	metric(Gauge, "checkpoint_read_error", "checkpoint.read_error", "{error}", "1 if the checkpoint that was found could not be used, else 0.", func(s *Summary) int { return oneIf(s.Checkpoint.ReadErr != nil) }),
	metric(Gauge, "checkpoint_write_error", "checkpoint.write_error", "{error}", "1 while the last checkpoint could not be written, else 0.", func(s *Summary) int { return oneIf(s.Checkpoint.WriteErr != nil) }),
	metric(Counter, "checkpoint_errors_total", "checkpoint.errors", "{error}", "Failures to write or use a checkpoint.", func(s *Summary) uint64 { return s.Checkpoint.Errors }),
}
