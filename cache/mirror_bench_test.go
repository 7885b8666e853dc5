package cache_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
)

// BenchmarkMirrorLoad opens a mirror on etcd while its keys are being written.
func BenchmarkMirrorLoad(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			bed := testbed.Etcd(b)
			key := func(i int) string { return fmt.Sprintf("/b/%037d", i%n) }
			value := fmt.Sprintf(`{"partitions":3,"owner":%q}`, strings.Repeat("x", 173))
			bed.Fill(n, func(i int) (string, string) { return key(i), value })
			c := open(b, bed.Direct)
			type partition struct {
				Partitions int
				Owner      string
			}
			var heap, writes int64
			for b.Loop() {
				b.StopTimer()
				heap -= liveHeap()
				ctx, stop := context.WithCancel(b.Context())
				writer := testbed.Go(func() (written int, err error) {
					tick := time.NewTicker(time.Millisecond)
					defer tick.Stop()
					for ; ctx.Err() == nil && err == nil; written++ {
						<-tick.C
						_, err = bed.Direct.Commit(b.Context(), store.Txn{Puts: []store.Put{{Key: key(written * 7919), Value: []byte(value)}}})
					}
					return written, err
				})
				b.StartTimer()
				m := must(cache.NewMirror(b.Context(), c, "", cache.JSON[partition]()))
				b.StopTimer()
				stop()
				written := must(writer())
				require.Equal(b, n, must(m.Len()))
				require.Equal(b, bed.Revision(), must(m.Refresh(b.Context(), key((written - 1) * 7919)[3:])).Modified())
				heap, writes = heap+liveHeap(), writes+int64(written)
				m.Close()
				b.StartTimer()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/key")
			b.ReportMetric(float64(heap)/float64(b.N*n), "heap-B/key")
			b.ReportMetric(float64(writes)/float64(b.N), "writes/load")
		})
	}
}
