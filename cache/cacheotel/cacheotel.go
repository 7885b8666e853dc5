// Package cacheotel reports a cache's spans and metrics to OpenTelemetry. The file
// docs/monitoring.md lists them. Programs that do not import it link no OpenTelemetry.
package cacheotel

import (
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/metrics"
	"github.com/metacache/metacache/internal/observe"
)

const scope = "github.com/metacache/metacache/cache/cacheotel"

// Instrument makes c report spans to traces and metrics to meters, each with the
// attribute metacache.cache.name, until stop is called. Either provider may be nil, to do
// without that signal. A cache can have one such instrumentation at a time.
//
// A miss, a Sync or a write gets a span if its context has one. Hits get none, and cost
// no more than before. meters keeps c in memory until stop is called.
func Instrument(name string, c *cache.Cache, traces trace.TracerProvider, meters metric.MeterProvider) (stop func() error, err error) {
	switch {
	case c == nil:
		return nil, errors.New("cacheotel: the cache is nil")
	case name == "" || !utf8.ValidString(name):
		return nil, fmt.Errorf("cacheotel: the name %q is empty or is not UTF-8", name)
	case traces == nil && meters == nil:
		return nil, errors.New("cacheotel: both providers are nil")
	}
	e, unregister := &exporter{name: attribute.String("metacache.cache.name", name)}, func() error { return nil }
	if traces != nil {
		e.tracer = traces.Tracer(scope)
	}
	if meters != nil {
		registration, err := e.register(meters.Meter(scope), c)
		if err != nil {
			return nil, fmt.Errorf("cacheotel: %w", err)
		}
		unregister = registration.Unregister
	}
	detach, ok := cache.Attached[observe.Recorder](c).Attach(e)
	if !ok {
		return nil, errors.Join(errors.New("cacheotel: the cache is instrumented already"), unregister())
	}
	return func() error {
		detach()
		return unregister()
	}, nil
}

type exporter struct {
	name    attribute.KeyValue
	tracer  trace.Tracer            // or nil
	latency metric.Float64Histogram // or nil
	ofKind  [observe.Kinds]metric.MeasurementOption
}

func (e *exporter) Took(ctx context.Context, kind observe.Kind, d time.Duration, err error) {
	switch {
	case e.latency == nil:
	case err == nil:
		e.latency.Record(ctx, d.Seconds(), e.ofKind[kind])
	default:
		errorType, _ := classify(err)
		e.latency.Record(ctx, d.Seconds(), e.ofKind[kind], metric.WithAttributes(errorType))
	}
}

// register makes the instruments.
func (e *exporter) register(meter metric.Meter, c *cache.Cache) (_ metric.Registration, err error) {
	e.latency, err = meter.Float64Histogram("metacache.operation.duration", metric.WithDescription(metrics.LatencyHelp),
		metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(observe.Bounds[:]...))
	if err != nil {
		return nil, err
	}
	for kind := range observe.Kinds {
		e.ofKind[kind] = metric.WithAttributes(e.name, attribute.Stringer("metacache.operation.name", kind))
	}
	instruments := make([]metric.Observable, len(metrics.All))
	for i, m := range metrics.All {
		name, help, unit := "metacache."+m.OTel, metric.WithDescription(m.Help), metric.WithUnit(m.Unit)
		switch m.Kind {
		case metrics.Counter:
			instruments[i], err = meter.Float64ObservableCounter(name, help, unit)
		case metrics.Amount:
			instruments[i], err = meter.Float64ObservableUpDownCounter(name, help, unit)
		case metrics.Gauge:
			instruments[i], err = meter.Float64ObservableGauge(name, help, unit)
		}
		if err != nil {
			return nil, err
		}
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		s := metrics.Summarize(c.Stats())
		for i, m := range metrics.All {
			attrs := []attribute.KeyValue{e.name}
			if m.Outcome != "" {
				attrs = append(attrs, attribute.String("metacache.commit.outcome", m.Outcome))
			}
			o.ObserveFloat64(instruments[i].(metric.Float64Observable), m.Value(s), metric.WithAttributes(attrs...))
		}
		return nil
	}, instruments...)
}
