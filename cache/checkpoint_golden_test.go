package cache_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

// Release 57063fc wrote the file, from the same keys and collections. It must never change.
func TestACheckpointOfRelease57063fcOpensWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := testbed.Memory(t), t.TempDir()
		b.PutAll(map[string]string{
			"/b/all/k": "v", "/b/all/empty": "", "/b/all/\xff": "\x00", "/b/some/in": "1", "/b/some/out": "2",
			"/b/config": "c", "/b/lazy/hot": "h", "/b/lazy/cold": "c",
		})
		require.NoError(t, os.WriteFile(filepath.Join(dir, "checkpoint"), must(os.ReadFile("testdata/checkpoint.57063fc")), 0o600))
		c := openOffline(t, b, dir)
		require.Equal(t, map[string]string{"k": "v", "empty": "", "\xff": "\x00"}, held(c, newMirror(t, c, "all/")))
		require.Equal(t, map[string]string{"in": "1"}, held(c, newMirror(t, c, "some/", cache.WithKeyFilter(func(key string) bool { return key == "in" }))))
		require.Equal(t, map[string]string{"config": "c"}, held(c, newMirror(t, c, "", cache.WithOnlyKey("config"))))
		lazy := must(cache.NewMap(c, "lazy/", cache.String()))

		b.Store.Heal()
		time.Sleep(time.Minute)
		require.Equal(t, "h", must(lazy.Peek("hot")).Value())
		require.ErrorIs(t, errOf(lazy.Peek("cold")), cache.ErrNotCached)
		require.NoError(t, c.Stats().Checkpoint.ReadErr)
		require.Zero(t, c.Stats().Restores)
	})
}
