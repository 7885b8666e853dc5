//go:build browser

package cachehttp_test

import (
	"cmp"
	"context"
	"flag"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var screenshots = flag.String("screenshots", "", "keep a picture of the page in each state in this `directory`")

// browse returns the document as the browser built it, which has a key's angle
// brackets escaped only if it took them for text.
func browse(t *testing.T, url string, args ...string) string {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // an alert would block it
	defer cancel()
	args = append(args, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir="+t.TempDir(), "--window-size=1000,820", "--dump-dom")
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it will not start as root otherwise
	}
	dom, err := exec.CommandContext(ctx, cmp.Or(os.Getenv("METACACHE_BROWSER"), "chromium"), append(args, url)...).Output()
	require.NoError(t, err, "put chromium on PATH, or name a Chrome in METACACHE_BROWSER")
	return string(dom)
}

func TestThePageInABrowser(t *testing.T) {
	dir := must(filepath.Abs(cmp.Or(*screenshots, t.TempDir())))
	for _, s := range states {
		page := s.page(t)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Contains(t, []string{"/page", "/favicon.ico"}, r.URL.Path, "the page needs nothing else")
			maps.Copy(w.Header(), page.Header())
			_, _ = w.Write(page.Body.Bytes())
		}))
		t.Cleanup(server.Close)
		picture := filepath.Join(dir, s.name+".png")

		dom := browse(t, server.URL+"/page", "--screenshot="+picture)
		for _, want := range s.says {
			require.Contains(t, dom, want, s.name)
		}
		for _, unwanted := range []string{"<script", "<img", secret} {
			require.NotContains(t, dom, unwanted, s.name)
		}
		require.FileExists(t, picture)
	}
}
