package cachehttp_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cachehttp"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

func TestThePageShowsAnOfflineCacheAndItsCheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := testbed.Memory(t), t.TempDir()
		show := func() (page string) {
			c, err := cache.Open(t.Context(), b.Store, "", cache.WithCheckpoint(dir), cache.WithOfflineStart(time.Minute))
			require.NoError(t, err)
			defer c.Close()
			require.NoError(t, c.Checkpoint(t.Context()))
			for _, target := range []string{"/", "/?format=json"} {
				w := httptest.NewRecorder()
				cachehttp.Status(c).ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
				page += w.Body.String()
			}
			return page
		}
		require.NotContains(t, show(), "offline")
		b.Cut()
		page := show()
		for _, want := range []string{"(offline)", "revision 1, written 1m0s ago", `"offline": true`, `"ageSeconds": 60`} {
			require.Contains(t, page, want)
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, "checkpoint"), nil, 0o600))
		page = show()
		for _, want := range []string{"<td>never;", "Not used</span>: checkpoint", `"ageSeconds": null`, "cut short"} {
			require.Contains(t, page, want)
		}
	})
}
