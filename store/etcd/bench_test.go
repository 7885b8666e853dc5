package etcd_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

func BenchmarkOneKey(b *testing.B) {
	client := dial(b, serve(b).Endpoint())
	s, ctx := etcd.New(client), b.Context()
	key, value := "p/"+strings.Repeat("k", 38), strings.Repeat("v", 200)
	txn := putTxn(key, value)
	txn.Describe = []string{key}
	run := func(name string, fn func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := fn(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("clientv3.Put", func() error { _, err := client.Put(ctx, key, value); return err })
	run("Commit", func() error { _, err := s.Commit(ctx, txn); return err })
	run("clientv3.Get", func() error { _, err := client.Get(ctx, key); return err })
	run("Read", func() error { _, err := readKeys(ctx, s, store.Range{Key: key}); return err })
}

// BenchmarkAgainstClientv3 alternates between the store and etcd's own client,
// so that both meet the same noise, and reports the store's relative throughput.
func BenchmarkAgainstClientv3(b *testing.B) {
	client := dial(b, serve(b).Endpoint())
	s, value := etcd.New(client), strings.Repeat("v", 200)
	type op func(ctx context.Context, key string) error
	plainPut := func(ctx context.Context, key string) error { _, err := client.Put(ctx, key, value); return err }
	plainGet := func(ctx context.Context, key string) error { _, err := client.Get(ctx, key); return err }
	read := func(ctx context.Context, key string) error {
		_, err := readKeys(ctx, s, store.Range{Key: key})
		return err
	}
	commit := func(ctx context.Context, key string) error { _, err := s.Commit(ctx, putTxn(key, value)); return err }
	describe := func(ctx context.Context, key string) error {
		txn := putTxn(key, value)
		txn.Describe = []string{key}
		_, err := s.Commit(ctx, txn)
		return err
	}
	for _, c := range []struct {
		name       string
		callers    int
		ours, peer op
	}{
		{"Put", 1, commit, plainPut}, {"Put", 256, commit, plainPut},
		{"PutAndDescribe", 1, describe, plainPut}, {"PutAndDescribe", 256, describe, plainPut},
		{"Get", 1, read, plainGet}, {"Get", 256, read, plainGet},
	} {
		b.Run(fmt.Sprint(c.name, "/", c.callers), func(b *testing.B) {
			round := func(fn op) time.Duration {
				var calls atomic.Int64
				var wg sync.WaitGroup
				start := time.Now()
				for i := range c.callers {
					wg.Go(func() {
						for key := fmt.Sprint("p/", i); calls.Add(1) <= int64(100+4*c.callers); {
							if err := fn(b.Context(), key); err != nil {
								b.Error(err)
							}
						}
					})
				}
				wg.Wait()
				return time.Since(start)
			}
			var ratios []float64
			for b.Loop() {
				ratios = append(ratios, float64(round(c.peer))/float64(round(c.ours)))
			}
			slices.Sort(ratios)
			b.ReportMetric(ratios[len(ratios)/2], "x-clientv3")
		})
	}
}

func BenchmarkPrefix(b *testing.B) {
	for _, c := range []struct {
		name    string
		n, size int
	}{{"64x1MiB", 64, 1 << 20}, {"10000x200B", 10_000, 200}, {"100000x200B", 100_000, 200}, {"1000000x20B", 1_000_000, 20}} {
		b.Run(c.name, func(b *testing.B) {
			s := direct(b, serve(b))
			fill(b, s, c.n, c.size)
			b.Run("Read", func(b *testing.B) {
				for b.Loop() {
					keys, err := readKeys(b.Context(), s, prefix)
					require.NoError(b, err)
					require.Len(b, keys, c.n)
				}
			})
			b.Run("Watch", func(b *testing.B) {
				for b.Loop() {
					watch(b, s).Close()
				}
			})
			b.Run("WatchThatVerifies", func(b *testing.B) {
				for b.Loop() {
					verifying(b, s).Close()
				}
			})
		})
	}
}

// BenchmarkFleetAfterAnOutage stops etcd for five seconds under 1,000 watchers,
// each with a client of its own. It reports how long after the start the last one
// has a new event, and the most that opened a stream within any tenth of a second.
func BenchmarkFleetAfterAnOutage(b *testing.B) {
	var mu sync.Mutex
	var opened []time.Time
	m := serve(b, onStream(methodWatch, func(ss grpc.ServerStream, handle func(grpc.ServerStream) error) error {
		mu.Lock()
		opened = append(opened, time.Now())
		mu.Unlock()
		return handle(ss)
	}))
	writer := direct(b, m)
	fill(b, writer, 10_000, 200)
	watchers := make([]store.Watcher, 1000)
	for i := range watchers {
		w, err := direct(b, m).Watch(b.Context(), store.WatchRequest{Prefix: prefix.Key, Verifies: true})
		require.NoError(b, err)
		b.Cleanup(w.Close)
		watchers[i] = w
	}
	for b.Loop() {
		next := store.Revision(m.Server().KV().Rev() + 1)
		var fleet sync.WaitGroup
		for _, w := range watchers {
			fleet.Go(func() {
				if _, err := follow(w, next); err != nil {
					b.Error(err)
				}
			})
		}
		m.Stop()
		opened = nil
		time.Sleep(5 * time.Second)
		require.NoError(b, m.Start(b.Context()))
		start := time.Now()
		put(b, direct(b, m), "p/new", "")
		fleet.Wait()
		b.ReportMetric(time.Since(start).Seconds(), "s-until-all")

		mu.Lock()
		peak := 0
		for i, at := range opened {
			within, _ := slices.BinarySearchFunc(opened[i:], at.Add(100*time.Millisecond), time.Time.Compare)
			peak = max(peak, within)
		}
		mu.Unlock()
		b.ReportMetric(float64(peak), "peak-streams/100ms")
	}
}
