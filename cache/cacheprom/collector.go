// Package cacheprom exports a cache's [cache.Stats] to Prometheus. The file
// docs/monitoring.md lists the metrics, with rules to alert on them.
package cacheprom

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/metacache/metacache/cache"
)

// NewCollector returns a collector of c's metrics, each with the label
// cache=name. Caches with different names can share a registry. If c is nil or
// name is empty, registering it fails and says so.
func NewCollector(name string, c *cache.Cache) prometheus.Collector {
	col := &collector{c: c}
	switch {
	case c == nil:
		col.invalid = errors.New("cacheprom: the cache is nil")
	case name == "":
		col.invalid = errors.New("cacheprom: the name is empty")
	}
	for _, m := range metrics {
		col.descs = append(col.descs, prometheus.NewDesc("metacache_"+m.name, m.help, nil, prometheus.Labels{"cache": name}))
	}
	return col
}

type collector struct {
	c       *cache.Cache
	descs   []*prometheus.Desc // by position in metrics
	invalid error
}

func (col *collector) Describe(out chan<- *prometheus.Desc) {
	if col.invalid != nil {
		out <- prometheus.NewInvalidDesc(col.invalid)
		return
	}
	for _, desc := range col.descs {
		out <- desc
	}
}

func (col *collector) Collect(out chan<- prometheus.Metric) {
	if col.invalid != nil {
		out <- prometheus.NewInvalidMetric(col.descs[0], col.invalid)
		return
	}
	s := summarize(col.c.Stats())
	for i, m := range metrics {
		sample, err := prometheus.NewConstMetric(col.descs[i], m.kind, m.value(s))
		if err != nil {
			sample = prometheus.NewInvalidMetric(col.descs[i], err)
		}
		out <- sample
	}
}

// A summary is Stats with its collections added up. They get no series of their
// own, since a program may open any number.
type summary struct {
	cache.Stats
	mirrorBytes                                   int64
	mapEntries, mirrorEntries, broken, unreadable int
}

func summarize(stats cache.Stats) *summary {
	s := &summary{Stats: stats}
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

type metric struct {
	name, help string
	kind       prometheus.ValueType
	value      func(*summary) float64
}

func counter(name, help string, value func(*summary) uint64) metric {
	return metric{name + "_total", help, prometheus.CounterValue, func(s *summary) float64 { return float64(value(s)) }}
}

func gauge[N ~int | ~int64 | ~float64](name, help string, value func(*summary) N) metric {
	return metric{name, help, prometheus.GaugeValue, func(s *summary) float64 { return float64(value(s)) }}
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}

var metrics = []metric{
	counter("hits", "Keys answered from memory, known absences too.", func(s *summary) uint64 { return s.Hits }),
	counter("misses", "Keys that were not in memory.", func(s *summary) uint64 { return s.Misses }),
	counter("loads", "Keys read from the store; concurrent misses share one.", func(s *summary) uint64 { return s.Loads }),
	counter("load_errors", "Loads that failed.", func(s *summary) uint64 { return s.LoadErrors }),
	counter("evictions", "Entries dropped to stay within the budget.", func(s *summary) uint64 { return s.Evictions }),
	counter("reloads", "Times that the history broke and all state was replaced.", func(s *summary) uint64 { return s.Reloads }),
	counter("restores", "Restores of the store that the cache could prove.", func(s *summary) uint64 { return s.Restores }),
	counter("conflicts", "Commits that lost to a guard, retried or not.", func(s *summary) uint64 { return s.Conflicts }),
	counter("decode_errors", "Values that were broken when they arrived.", func(s *summary) uint64 { return s.DecodeErrors }),

	gauge("map_bytes", "Bytes accounted to maps.", func(s *summary) int64 { return s.Bytes }),
	gauge("map_max_bytes", "The budget of maps.", func(s *summary) int64 { return s.MaxBytes }),
	gauge("map_entries", "Entries in maps, known absences too.", func(s *summary) int { return s.mapEntries }),
	gauge("mirror_bytes", "Bytes of the keys and encoded values in mirrors.", func(s *summary) int64 { return s.mirrorBytes }),
	gauge("mirror_entries", "Entries in mirrors.", func(s *summary) int { return s.mirrorEntries }),
	gauge("broken_entries", "Entries in memory whose values are broken.", func(s *summary) int { return s.broken }),
	gauge("unreadable_collections", "Open collections that fail every read.", func(s *summary) int { return s.unreadable }),
	gauge("revision", "How far the cache has followed the store.", func(s *summary) cache.Revision { return s.Revision }),
	gauge("confirmation_age_seconds", "Time since the store last confirmed the cache.", func(s *summary) float64 { return time.Since(s.Confirmed).Seconds() }),
	gauge("stale", "1 while Get fails because the cache is stale, else 0.", func(s *summary) int { return oneIf(s.Stale) }),
	gauge("reloading", "1 while the cache is reloading, else 0.", func(s *summary) int { return oneIf(s.Reloading) }),
	gauge("subscribers", "Loops over a Watch.", func(s *summary) int { return s.Subscribers }),
	gauge("subscriber_lag_revisions", "Revisions since the oldest change that a subscriber has not taken.", func(s *summary) int64 { return s.SubscriberLag }),
}
