package cache_test

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
)

// sumOf applies events to an empty copy, and returns a function that gives the copy.
func sumOf(t *testing.T, events iter.Seq2[cache.Event[string], error]) func() map[string]string {
	var mu sync.Mutex
	sum := map[string]string{}
	go func() {
		for ev, err := range events {
			if err != nil || ev.Kind == cache.Synced {
				continue
			}
			mu.Lock()
			if _, had := sum[ev.Key]; had == (ev.Kind == cache.Created) {
				t.Errorf("%q is %v, and the subscriber has it: %v", ev.Key, ev.Kind, had)
			}
			delete(sum, ev.Key)
			if ev.New != nil {
				sum[ev.Key] = ev.New.Value()
			}
			mu.Unlock()
		}
	}()
	return func() map[string]string {
		mu.Lock()
		defer mu.Unlock()
		return maps.Clone(sum)
	}
}

var oddKeys = []string{"a", "a\x00", "a\x00\x00", "a/b", "a\xff", "ab", "b", "\x00", "\xff", "\xff\xff"}

// churn writes, reads, compacts, and opens and closes collections, at random.
func churn(t *testing.T, b *testbed.Bed, c *cache.Cache, m *cache.Map[string], random *rand.Rand, steps int, between func()) {
	for i := range steps {
		key := oddKeys[random.IntN(len(oddKeys))]
		switch random.IntN(20) {
		case 0, 1, 2, 3:
			b.Delete("/b/" + key)
		case 4:
			b.Put("/b/"+key, strings.Repeat("x", 300<<10))
		case 5:
			b.Compact(c.Revision())
		case 6:
			require.NoError(t, newMirror(t, c, "a/").Close())
		case 7, 8, 9, 10, 11:
			_, _ = m.Get(t.Context(), key)
		case 12:
			ctx, cancel := context.WithTimeout(t.Context(), 4*bound)
			must(m.Upsert(ctx, key, addOne))
			cancel()
		default:
			b.Put("/b/"+key, fmt.Sprint(i))
		}
		between()
	}
}

func TestEverythingAddsUpAfterAWatchThatLied(t *testing.T) {
	for seed := range uint64(testbed.Size(4, 400)) {
		synctest.Test(t, func(t *testing.T) {
			random, lies, b := rand.New(rand.NewPCG(seed, 0)), new(atomic.Int64), testbed.Memory(t)
			b.Put("/b/old", "")
			dir := t.TempDir()
			c := open(t, testbed.Lying(b.Store, func(ev *store.Event) bool {
				if seed%4 == 0 || lies.Add(1)%11 != 0 {
					return true
				}
				if ev.Deleted || seed%4 != 1 {
					return false
				}
				ev.Value = []byte("garbled")
				return true
			}), cache.WithMaxBytes(2<<10), cache.WithCheckpoint(dir))
			m, all := newMap(t, c, "", cache.String()), newMirror(t, c, "")
			short := func(key string) bool { return len(key) == 1 }
			filtered, bare := newMirror(t, c, "", cache.WithKeyFilter(short)), newMirror(t, c, "a", cache.WithBarePrefix())
			only := newMirror(t, c, "", cache.WithOnlyKey("a"))
			index := cache.NewIndex(all, func(e *cache.Entry[string]) []string { return []string{fmt.Sprint(len(e.Value()) == 2)} })
			ctx := t.Context()
			sumAll, sumKey, sumTerm := sumOf(t, all.Watch(ctx)), sumOf(t, all.WatchKey(ctx, "a")), sumOf(t, index.Watch(ctx, "true"))

			churn(t, b, c, m, random, 150, func() { time.Sleep(time.Duration(random.IntN(3)) * time.Second) })
			time.Sleep(30 * bound)

			want := func(prefix string, keep func(key, value string) bool) map[string]string {
				values := map[string]string{}
				for whole, kv := range b.Dump(prefix) {
					if key := whole[len(prefix):]; keep(key, string(kv.Value)) {
						values[key] = string(kv.Value)
					}
				}
				return values
			}
			same := func(want, got map[string]string) {
				t.Helper()
				require.True(t, maps.Equal(want, got), "seed %d: want %.20q, got %.20q", seed, want, got)
			}
			every, a := func(_, _ string) bool { return true }, want("/b/", func(key, _ string) bool { return key == "a" })
			same(want("/b/", every), held(c, all))
			same(want("/b/", every), sumAll())
			same(want("/b/", func(key, _ string) bool { return short(key) }), held(c, filtered))
			same(want("/b/a", func(key, _ string) bool { return key != "" }), held(c, bare))
			same(a, held(c, only))
			same(a, sumKey())
			same(want("/b/", func(_, value string) bool { return len(value) == 2 }), sumTerm())
			require.Zero(t, must(c.Audit(ctx)).Mismatched, seed)
			if seed%4 == 0 {
				require.Zero(t, c.Stats().Mismatched+c.Stats().Restores, seed)
			}

			require.NoError(t, c.Close())
			b.Cut()
			c = open(t, b.Store, cache.WithCheckpoint(dir), cache.WithOfflineStart(0))
			same(want("/b/", every), held(c, newMirror(t, c, "")))
		})
	}
}

func TestAHealthyCacheUnderChurnReportsNoDifference(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c := open(t, b.Store, cache.WithMaxStaleness(20*time.Millisecond), cache.WithMaxBytes(2<<10))
		m := newMap(t, c, "", cache.String())
		newMirror(t, c, "")
		newMirror(t, c, "a", cache.WithBarePrefix(), cache.WithKeyFilter(func(key string) bool { return len(key) == 1 }))
		newMirror(t, c, "", cache.WithOnlyKey("a"))
		for random := rand.New(rand.NewPCG(1, 0)); c.Stats().Audited < uint64(testbed.Size(50, 1000)); {
			churn(t, b, c, m, random, 10, func() {})
		}
		require.Zero(t, c.Stats().Mismatched+c.Stats().Restores)
	})
}
