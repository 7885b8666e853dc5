// Package race_test forces the interleavings and faults that docs/failures.md
// lists. Each test is named for its scenario.
package race_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
)

func TestMain(m *testing.M) { testmain.Run(m) }

func open(t testing.TB, st store.Store, opts ...cache.Option) *cache.Cache {
	t.Helper()
	c, err := cache.Open(t.Context(), st, "/b/", opts...)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// openMap opens a cache on "/b/" and a map of all its keys.
func openMap[T any](t testing.TB, st store.Store, codec cache.Codec[T], opts ...cache.Option) (*cache.Cache, *cache.Map[T]) {
	t.Helper()
	c := open(t, st, opts...)
	return c, must(cache.NewMap(c, "", codec))
}

// must returns v, and panics if there is an error.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

// deadline bounds a wait, so that a test that would hang fails by name.
func deadline(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}
