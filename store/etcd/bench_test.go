package etcd_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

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

func BenchmarkPrefix(b *testing.B) {
	for _, c := range []struct {
		name    string
		n, size int
	}{{"64x1MiB", 64, 1 << 20}, {"100000x200B", 100_000, 200}, {"1000000x20B", 1_000_000, 20}} {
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
		})
	}
}
