package cache_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
)

// TestMain checks P9 for every test: Close leaves no goroutine.
func TestMain(m *testing.M) { testmain.Run(m) }

type topic struct {
	Partitions int               `json:"partitions"`
	Config     map[string]string `json:"config,omitempty"`
}

// open opens a cache on "/b/", and checks its invariants when the test ends.
func open(t testing.TB, st store.Store, opts ...cache.Option) *cache.Cache {
	t.Helper()
	c, err := cache.Open(t.Context(), st, "/b/", opts...)
	require.NoError(t, err)
	t.Cleanup(func() {
		defer c.Close()
		require.NoError(t, c.Check())
	})
	return c
}

func newMap[T any](t testing.TB, c *cache.Cache, prefix string, codec cache.Codec[T], opts ...cache.CollectionOption) *cache.Map[T] {
	t.Helper()
	m, err := cache.NewMap(c, prefix, codec, opts...)
	require.NoError(t, err)
	return m
}

// stringMap opens a cache and a map of all its keys.
func stringMap(t testing.TB, b *testbed.Bed, opts ...cache.Option) (*cache.Cache, *cache.Map[string]) {
	t.Helper()
	c := open(t, b.Store, opts...)
	return c, newMap(t, c, "", cache.String())
}

// must returns v, and panics if there is an error.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// funcCodec is a string codec with a hook on each decode.
type funcCodec struct {
	onDecode func(key, value string) error
}

func (c funcCodec) Decode(key string, data []byte) (string, error) {
	return string(data), c.onDecode(key, string(data))
}

func (funcCodec) Encode(_ string, v string, _ []byte) ([]byte, error) { return []byte(v), nil }
