package cacheotel_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cacheotel"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

type dropMisses struct{ sdktrace.Sampler }

func (s dropMisses) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if p.Name == "metacache.miss" {
		return sdktrace.SamplingResult{Decision: sdktrace.Drop}
	}
	return s.Sampler.ShouldSample(p)
}

// The misses of Bulk's goroutines then all link the one span, at the same time.
func TestASamplerMayDropMisses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, spans := storetest.Wrap(memory.New()), tracetest.NewSpanRecorder()
		traces := sdktrace.NewTracerProvider(sdktrace.WithSampler(dropMisses{sdktrace.AlwaysSample()}), sdktrace.WithSpanProcessor(spans))
		c := must(cache.Open(t.Context(), st, "/b/"))
		defer c.Close()
		stop := must(cacheotel.Instrument("c", c, traces, nil))
		defer func() { require.NoError(t, stop()) }()
		m := must(cache.NewMap(c, "", cache.String()))
		ctx, _ := traces.Tracer("").Start(t.Context(), "root")
		st.Delay(storetest.BeforeRead, time.Millisecond)
		keys := make([]string, 400)
		for i := range keys {
			keys[i] = fmt.Sprint(i)
		}
		create := func(tx *cache.Tx, key string) error { return m.In(tx).Create(key, "") }
		require.NoError(t, cache.Bulk(ctx, c, keys, create))
		_, err := c.Txn(ctx, func(tx *cache.Tx) error { return create(tx, "1") })
		require.ErrorIs(t, err, cache.ErrExists)

		byName := map[string]sdktrace.ReadOnlySpan{}
		for _, s := range spans.Ended() {
			byName[s.Name()] = s
		}
		require.NotEmpty(t, byName["metacache.bulk"].Links())
		require.Equal(t, codes.Unset, byName["metacache.txn"].Status().Code, "an answer about a key is no fault")
	})
}
