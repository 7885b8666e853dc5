// Package troubles takes a cache through an offline start and the failures of its
// checkpoint, for the tests of the packages that report them.
package troubles

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

// A State is what should be reported of a cache. Its fields are metrics' values.
type State struct {
	Offline, ReadError, WriteError float64 // 0 or 1
	AgeSeconds, Failures           float64
}

// Walk calls check at each stage, in a bubble whose clock stands still meanwhile.
func Walk(t *testing.T, check func(t *testing.T, c *cache.Cache, want State)) {
	synctest.Test(t, func(t *testing.T) {
		st, dir, ctx := storetest.Wrap(memory.New()), t.TempDir(), t.Context()
		start := func() *cache.Cache {
			c, err := cache.Open(ctx, st, "", cache.WithCheckpoint(dir), cache.WithOfflineStart(time.Minute))
			require.NoError(t, err)
			t.Cleanup(func() { c.Close() })
			return c
		}
		c := start()
		require.NoError(t, c.Checkpoint(ctx))
		require.NoError(t, c.Close())
		time.Sleep(time.Hour)
		st.Cut()
		c = start()
		check(t, c, State{Offline: 1, AgeSeconds: 3660})

		st.Heal()
		require.NoError(t, c.Sync(ctx))
		require.NoError(t, c.Checkpoint(ctx))
		time.Sleep(90 * time.Second)
		obstacle := filepath.Join(dir, "checkpoint.new")
		require.NoError(t, os.MkdirAll(filepath.Join(obstacle, "x"), 0o700))
		require.Error(t, c.Checkpoint(ctx))
		require.Error(t, c.Checkpoint(ctx))
		check(t, c, State{WriteError: 1, AgeSeconds: 90, Failures: 2})

		require.NoError(t, os.RemoveAll(obstacle))
		require.NoError(t, c.Checkpoint(ctx))
		check(t, c, State{Failures: 2})

		require.NoError(t, c.Close())
		require.NoError(t, os.WriteFile(filepath.Join(dir, "checkpoint"), nil, 0o600))
		st.Cut()
		check(t, start(), State{Offline: 1, ReadError: 1, Failures: 1})
	})
}
