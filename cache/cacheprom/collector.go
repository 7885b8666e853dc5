// Package cacheprom exports a cache's [cache.Stats] to Prometheus. The file
// docs/monitoring.md lists the metrics, with rules to alert on them.
package cacheprom

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/metrics"
	"github.com/metacache/metacache/internal/observe"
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
	for _, m := range metrics.All {
		labels := prometheus.Labels{"cache": name}
		if m.Outcome != "" {
			labels["outcome"] = m.Outcome
		}
		col.descs = append(col.descs, prometheus.NewDesc("metacache_"+m.Prom, m.Help, nil, labels))
	}
	col.latency = prometheus.NewDesc("metacache_operation_duration_seconds", metrics.LatencyHelp, []string{"operation"}, prometheus.Labels{"cache": name})
	return col
}

type collector struct {
	c       *cache.Cache
	descs   []*prometheus.Desc // by position in metrics.All
	latency *prometheus.Desc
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
	out <- col.latency
}

func (col *collector) Collect(out chan<- prometheus.Metric) {
	if col.invalid != nil {
		out <- prometheus.NewInvalidMetric(col.descs[0], col.invalid)
		return
	}
	send := func(desc *prometheus.Desc, sample prometheus.Metric, err error) {
		if err != nil {
			sample = prometheus.NewInvalidMetric(desc, err)
		}
		out <- sample
	}
	s := metrics.Summarize(col.c.Stats())
	for i, m := range metrics.All {
		kind := prometheus.GaugeValue
		if m.Kind == metrics.Counter {
			kind = prometheus.CounterValue
		}
		sample, err := prometheus.NewConstMetric(col.descs[i], kind, m.Value(s))
		send(col.descs[i], sample, err)
	}
	for kind := range observe.Kinds {
		count, sum, buckets := cache.Attached[observe.Recorder](col.c).Latency(kind)
		sample, err := prometheus.NewConstHistogram(col.latency, count, sum, buckets, kind.String())
		send(col.latency, sample, err)
	}
}
