package cacheotel_test

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cacheotel"
	"github.com/metacache/metacache/store/memory"
)

func TestS5_NamesFollowTheSemanticConventions(t *testing.T) {
	spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	c := must(cache.Open(t.Context(), memory.New(), "/b/"))
	defer c.Close()
	must(cacheotel.Instrument("c", c, traces, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
	ctx, _ := traces.Tracer("").Start(t.Context(), "root")
	_, err := c.Txn(ctx, func(*cache.Tx) error { return errors.New("the caller's own") })
	require.Error(t, err)

	const namespaced = `^(metacache(\.[a-z]+(_[a-z]+)*)+|error\.type)$`
	other := attribute.String("error.type", "_OTHER")
	checkAttributes := func(attrs []attribute.KeyValue) {
		assert.Contains(t, attrs, attribute.String("metacache.cache.name", "c"))
		for _, a := range attrs {
			assert.Regexp(t, namespaced, string(a.Key))
		}
	}
	require.NotEmpty(t, spans.Ended())
	for _, s := range spans.Ended() {
		checkAttributes(s.Attributes())
		if s.Name() == "metacache.txn" {
			assert.Contains(t, s.Attributes(), other)
			assert.Equal(t, sdktrace.Status{Code: codes.Error}, s.Status(), "the description does not repeat error.type")
		}
	}

	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(ctx, &data))
	manual := string(must(os.ReadFile("../../docs/monitoring.md")))
	var timed []attribute.KeyValue
	for _, m := range data.ScopeMetrics[0].Metrics {
		assert.Regexp(t, namespaced, m.Name)
		assert.NotRegexp(t, `total|seconds|bytes|revisions`, m.Name)
		assert.Regexp(t, `^(s|By|\{[a-z]*([^s]|ss)\})$`, m.Unit, m.Name)
		assert.Regexp(t, "`(metacache)?"+m.Name[len("metacache"):]+"`", manual, "the manual names it")
		switch d := m.Data.(type) {
		case metricdata.Sum[float64]:
			checkAttributes(d.DataPoints[0].Attributes.ToSlice())
			if !d.IsMonotonic {
				assert.NotRegexp(t, `s$`, m.Name, "an UpDownCounter is not plural")
			}
		case metricdata.Gauge[float64]:
			checkAttributes(d.DataPoints[0].Attributes.ToSlice())
		case metricdata.Histogram[float64]:
			for _, p := range d.DataPoints {
				checkAttributes(p.Attributes.ToSlice())
				timed = append(timed, p.Attributes.ToSlice()...)
			}
		}
	}
	assert.Contains(t, timed, other)
}
