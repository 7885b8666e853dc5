package cacheotel_test

import (
	"context"
	"log"
	"os/exec"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cacheotel"
	"github.com/metacache/metacache/internal/testutil/troubles"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func ExampleInstrument() {
	c := must(cache.Open(context.Background(), memory.New(), "/broker/"))
	defer c.Close()
	stop, err := cacheotel.Instrument("metadata", c, otel.GetTracerProvider(), otel.GetMeterProvider())
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = stop() }()
	// Output:
}

// collect returns counters by "name:outcome", gauges by name, and the counts of timed
// calls by operation.
func collect(t *testing.T, reader sdkmetric.Reader) map[string]float64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))
	values := map[string]float64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		switch d := m.Data.(type) {
		case metricdata.Sum[float64]:
			for _, p := range d.DataPoints {
				outcome, _ := p.Attributes.Value("metacache.commit.outcome")
				values[m.Name+":"+outcome.AsString()] = p.Value
			}
		case metricdata.Gauge[float64]:
			for _, p := range d.DataPoints {
				values[m.Name] = p.Value
			}
		case metricdata.Histogram[float64]:
			for _, p := range d.DataPoints {
				op, _ := p.Attributes.Value("metacache.operation.name")
				values[op.AsString()] += float64(p.Count)
			}
		}
	}
	return values
}

func TestSpansAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, spans, reader := storetest.Wrap(memory.New()), tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
		traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		c := must(cache.Open(t.Context(), st, "/b/"))
		defer c.Close()
		stop := must(cacheotel.Instrument("c", c, traces, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
		m := must(cache.NewMap(c, "", cache.String()))
		ctx, root := traces.Tracer("").Start(t.Context(), "one")
		other, otherRoot := traces.Tracer("").Start(t.Context(), "two")
		seen := 0
		ended := func() map[string][]sdktrace.ReadOnlySpan {
			synctest.Wait()
			byName := map[string][]sdktrace.ReadOnlySpan{}
			for _, s := range spans.Ended()[seen:] {
				byName[s.Name()] = append(byName[s.Name()], s)
				seen++
			}
			return byName
		}

		gate := st.Hold(storetest.BeforeRead, nil)
		for _, ctx := range []context.Context{t.Context(), ctx, other} { // the first is in no trace
			go func() { _, _ = m.Get(ctx, "k\xff") }()
			synctest.Wait()
		}
		gate.Release()
		got := ended()
		require.Len(t, got["metacache.read"], 1)
		var parents []string
		for _, miss := range got["metacache.miss"] {
			parents = append(parents, miss.Parent().SpanID().String())
			require.Len(t, miss.Links(), 1)
			require.Equal(t, got["metacache.read"][0].SpanContext(), miss.Links()[0].SpanContext)
			require.Contains(t, miss.Attributes(), attribute.String("metacache.key", "/b/k\uFFFD"))
		}
		require.ElementsMatch(t, []string{root.SpanContext().SpanID().String(), otherRoot.SpanContext().SpanID().String()}, parents)

		require.Zero(t, testing.AllocsPerRun(10, func() { _, _ = m.Get(ctx, "k\xff") }))
		must(m.GetMany(ctx, "k\xff"))
		require.Empty(t, ended(), "hits")

		require.NoError(t, c.Sync(ctx))
		got = ended()
		require.Equal(t, got["metacache.read"][0].SpanContext(), got["metacache.sync"][0].Links()[0].SpanContext)

		must(m.Put(ctx, "a", ""))
		got = ended()
		require.Equal(t, got["metacache.put"][0].SpanContext(), got["metacache.commit"][0].Parent())
		st.Drop(storetest.AfterCommit, nil)
		require.Error(t, cache.Bulk(ctx, c, []string{"b"}, func(tx *cache.Tx, key string) error { return m.In(tx).Put(key, "") }))
		bulk := ended()["metacache.bulk"][0]
		require.Equal(t, codes.Error, bulk.Status().Code)
		require.Contains(t, bulk.Attributes(), attribute.String("error.type", "unknown_outcome"))

		require.Subset(t, collect(t, reader), map[string]float64{
			"metacache.misses:": 3, "metacache.commits:succeeded": 1, "metacache.commits:unknown": 1, "metacache.commits:failed": 0,
			"miss": 3, "sync": 1, "write": 1, "commit": 2, "bulk": 1,
		})

		for _, bad := range []struct {
			name, want string
			c          *cache.Cache
		}{{"c", "already", c}, {"", "empty", c}, {"c", "nil", nil}} {
			_, err := cacheotel.Instrument(bad.name, bad.c, traces, nil)
			require.ErrorContains(t, err, bad.want)
		}
		require.NoError(t, stop())
		require.NoError(t, c.Sync(ctx))
		require.Empty(t, ended())
	})
}

func TestMetricsReportAnOfflineCacheAndItsCheckpoint(t *testing.T) {
	troubles.Walk(t, func(t *testing.T, c *cache.Cache, want troubles.State) {
		reader := sdkmetric.NewManualReader()
		stop := must(cacheotel.Instrument("c", c, nil, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
		require.Subset(t, collect(t, reader), map[string]float64{
			"metacache.offline": want.Offline, "metacache.stale": want.Offline,
			"metacache.checkpoint.age": want.AgeSeconds, "metacache.checkpoint.errors:": want.Failures,
			"metacache.checkpoint.read_error": want.ReadError, "metacache.checkpoint.write_error": want.WriteError,
		})
		require.NoError(t, stop())
	})
}

func TestW11_MetricsReportARefusedStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := memory.New()
		empty := st.Backup()
		c, reader := must(cache.Open(t.Context(), st, "/b/")), sdkmetric.NewManualReader()
		defer c.Close()
		must(cacheotel.Instrument("c", c, nil, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
		must(must(cache.NewMirror(t.Context(), c, "", cache.String())).Put(t.Context(), "k", "v"))
		full := st.Backup()
		st.Restore(empty)
		time.Sleep(time.Minute) // of the bubble's clock
		require.Subset(t, collect(t, reader), map[string]float64{"metacache.refused": 1, "metacache.stale": 1})
		st.Restore(full)
		time.Sleep(time.Minute)
		require.Subset(t, collect(t, reader), map[string]float64{"metacache.refused": 0, "metacache.stale": 0})
	})
}

func TestOnlyThisPackageLinksOpenTelemetry(t *testing.T) {
	deps := func(packages ...string) string {
		return string(must(exec.Command("go", append([]string{"list", "-deps"}, packages...)...).Output()))
	}
	require.Contains(t, deps("."), "go.opentelemetry.io")
	require.NotContains(t, deps("..", "../cacheprom", "../cachehttp", "../../store/etcd", "../../recipes/..."), "go.opentelemetry.io")
}
