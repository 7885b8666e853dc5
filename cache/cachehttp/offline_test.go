package cachehttp_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cachehttp"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/troubles"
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

func TestThePageFollowsTheTroublesOfACheckpoint(t *testing.T) {
	troubles.Walk(t, func(t *testing.T, c *cache.Cache, want troubles.State) {
		get := func(target string) string {
			w := httptest.NewRecorder()
			cachehttp.Status(c).ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
			return w.Body.String()
		}
		page := get("/")
		for text, shown := range map[string]float64{"(offline)": want.Offline, "Not used": want.ReadError, "Not written": want.WriteError} {
			require.Equal(t, shown == 1, strings.Contains(page, text), text)
		}
		var got struct {
			Offline    bool
			Checkpoint struct {
				AgeSeconds            float64
				ReadError, WriteError string
			}
		}
		require.NoError(t, json.Unmarshal([]byte(get("/?format=json")), &got))
		require.Equal(t, want.Offline == 1, got.Offline)
		require.Equal(t, want.AgeSeconds, got.Checkpoint.AgeSeconds)
		require.Equal(t, want.ReadError == 1, strings.Contains(got.Checkpoint.ReadError, "cut short"))
		require.Equal(t, want.WriteError == 1, strings.Contains(got.Checkpoint.WriteError, "checkpoint.new"))
	})
}
