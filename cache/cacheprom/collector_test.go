package cacheprom_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cacheprom"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/troubles"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, st store.Store, opts ...cache.Option) *cache.Cache {
	c := must(cache.Open(t.Context(), st, "/b/", opts...))
	t.Cleanup(func() { c.Close() })
	return c
}

// gather returns the samples of one cache by name, less the namespace.
func gather(t *testing.T, registry *prometheus.Registry, name string) map[string]float64 {
	samples := map[string]float64{}
	for _, family := range must(registry.Gather()) {
		short, ok := strings.CutPrefix(family.GetName(), "metacache_")
		require.True(t, ok, family.GetName())
		for _, m := range family.GetMetric() {
			series := short
			for _, label := range m.GetLabel()[1:] {
				series += ":" + label.GetValue()
			}
			require.Equal(t, "cache", m.GetLabel()[0].GetName())
			if m.GetLabel()[0].GetValue() == name {
				samples[series] = float64(m.GetHistogram().GetSampleCount()) + m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return samples
}

// The names here are promised to users: add to them, but change none.
func TestMetricsFollowTheirOwnCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		b.Put("/b/map/good", "1")
		b.Put("/b/map/bad", "{")
		busy, idle := open(t, b.Store, cache.WithMaxBytes(1<<20)), open(t, memory.New())
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(cacheprom.NewCollector("busy", busy), cacheprom.NewCollector("idle", idle))

		m := must(cache.NewMap(busy, "map/", cache.JSON[int]()))
		mirror := must(cache.NewMirror(ctx, busy, "mirror/", cache.String()))
		must(cache.NewMirror(ctx, busy, "mirror/", cache.String(), cache.WithMirrorLimit(1)))
		go func() {
			for _, err := range mirror.Watch(ctx) {
				if err == nil {
					<-ctx.Done() // a subscriber that is stuck
				}
			}
		}()
		synctest.Wait()
		for _, key := range []string{"good", "good", "good", "good", "good", "good", "bad", "absent"} {
			_, _ = m.Get(ctx, key)
		}
		b.Store.Drop(storetest.BeforeRead, testbed.IsLoad)
		_, _ = m.Get(ctx, "lost")
		_, _ = m.Peek("unknown")
		for _, key := range []string{"a", "b", "a", "a", "a"} {
			_, _ = mirror.Create(ctx, key, "value")
		}
		require.NoError(t, busy.Sync(ctx))
		must(busy.NewSession(ctx, time.Hour))
		must(busy.NewSession(ctx, time.Second))
		b.Cut()
		time.Sleep(time.Minute) // of the bubble's clock

		require.Equal(t, map[string]float64{
			"hits_total": 5, "misses_total": 5, "loads_total": 4, "load_errors_total": 1, "evictions_total": 0,
			"reloads_total": 0, "restores_total": 0, "conflicts_total": 3, "decode_errors_total": 1,
			"audited_keys_total": 0, "audit_mismatches_total": 0,
			"map_bytes": float64(busy.Stats().Bytes), "map_max_bytes": 1 << 20, "map_entries": 3,
			"mirror_bytes": 12, "mirror_entries": 2, "broken_entries": 1, "unreadable_collections": 1,
			"revision": 5, "confirmation_age_seconds": 60, "stale": 1, "reloading": 0, "refused": 0,
			"subscribers": 1, "subscriber_lag_revisions": 2,
			"commits_total:succeeded": 2, "commits_total:conflict": 3, "commits_total:failed": 0, "commits_total:unknown": 0,
			"operation_duration_seconds:miss": 4, "operation_duration_seconds:sync": 1, "operation_duration_seconds:write": 5,
			"operation_duration_seconds:commit": 5, "operation_duration_seconds:bulk": 0, "sessions": 1, "sessions_lost_total": 1,
			"offline": 0, "checkpoint_age_seconds": 0, "checkpoint_read_error": 0, "checkpoint_write_error": 0, "checkpoint_errors_total": 0,
		}, gather(t, registry, "busy"))
		require.Zero(t, gather(t, registry, "idle")["hits_total"])
		require.Zero(t, gather(t, registry, "idle")["stale"])
	})
}

func TestMetricsCountEvictionsReloadsAndRestores(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, registry := testbed.Memory(t), prometheus.NewRegistry()
		c := open(t, b.Store, cache.WithMaxBytes(1))
		registry.MustRegister(cacheprom.NewCollector("c", c))
		restore := b.Backup()
		must(must(cache.NewMap(c, "", cache.String())).Put(t.Context(), "k", "v"))
		reload := b.Store.Hold(storetest.BeforeWatch, nil)
		restore()
		<-reload.Reached()
		require.Subset(t, gather(t, registry, "c"), map[string]float64{"evictions_total": 1, "restores_total": 1, "reloading": 1, "reloads_total": 0})
		reload.Release()
		synctest.Wait()
		require.Subset(t, gather(t, registry, "c"), map[string]float64{"reloading": 0, "reloads_total": 1})
	})
}

func TestMetricsCountWhatAuditsFind(t *testing.T) {
	b, registry := testbed.Memory(t), prometheus.NewRegistry()
	b.Put("/b/changed", "[1]")
	b.Put("/b/same", "[1]")
	c := open(t, b.Store)
	registry.MustRegister(cacheprom.NewCollector("c", c))
	must(must(cache.NewMirror(t.Context(), c, "", cache.JSON[[]int]())).Peek("changed")).Value()[0] = 2
	must(c.Audit(t.Context()))
	require.Subset(t, gather(t, registry, "c"), map[string]float64{"audited_keys_total": 2, "audit_mismatches_total": 1})
}

func TestMetricsReportAnOfflineCacheAndItsCheckpoint(t *testing.T) {
	troubles.Walk(t, func(t *testing.T, c *cache.Cache, want troubles.State) {
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(cacheprom.NewCollector("c", c))
		require.Subset(t, gather(t, registry, "c"), map[string]float64{
			"offline": want.Offline, "stale": want.Offline, "checkpoint_age_seconds": want.AgeSeconds, "checkpoint_errors_total": want.Failures,
			"checkpoint_read_error": want.ReadError, "checkpoint_write_error": want.WriteError,
		})
	})
}

func TestW11_MetricsReportARefusedStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := memory.New()
		empty := st.Backup()
		c, registry := open(t, st), prometheus.NewRegistry()
		registry.MustRegister(cacheprom.NewCollector("c", c))
		must(must(cache.NewMirror(t.Context(), c, "", cache.String())).Put(t.Context(), "k", "v"))
		full := st.Backup()
		st.Restore(empty)
		time.Sleep(time.Minute) // of the bubble's clock
		require.Subset(t, gather(t, registry, "c"), map[string]float64{"refused": 1, "stale": 1})
		st.Restore(full)
		time.Sleep(time.Minute)
		require.Subset(t, gather(t, registry, "c"), map[string]float64{"refused": 0, "stale": 0})
	})
}

func TestMetricsPassTheLinter(t *testing.T) {
	require.Empty(t, must(testutil.CollectAndLint(cacheprom.NewCollector("c", open(t, memory.New())))))
}

func TestBadInputFailsRegistration(t *testing.T) {
	c, registry := open(t, memory.New()), prometheus.NewRegistry()
	require.ErrorContains(t, registry.Register(cacheprom.NewCollector("c", nil)), "the cache is nil")
	require.ErrorContains(t, registry.Register(cacheprom.NewCollector("", c)), "the name is empty")
	require.ErrorContains(t, registry.Register(cacheprom.NewCollector("\xff", c)), "UTF-8")
	require.NoError(t, registry.Register(cacheprom.NewCollector("c", c)))
	require.ErrorContains(t, registry.Register(cacheprom.NewCollector("c", c)), "duplicate")
}

func TestTheManualNamesExactlyTheseMetrics(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(cacheprom.NewCollector("c", open(t, memory.New())))
	var exported []string
	for _, family := range must(registry.Gather()) {
		exported = append(exported, family.GetName())
	}
	named := regexp.MustCompile(`metacache_\w+`).FindAllString(string(must(os.ReadFile("../../docs/monitoring.md"))), -1)
	slices.Sort(named)
	require.Equal(t, exported, slices.Compact(named))
}
