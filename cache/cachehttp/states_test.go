package cachehttp_test

import (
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
	"github.com/metacache/metacache/store/storetest"
)

// A state is one in which an operator may find a cache, and what the page then says.
type state struct {
	name  string
	reach func(t *testing.T, b *testbed.Bed) *cache.Cache
	says  []string
}

// page returns the status page of a cache in the state.
func (s state) page(t *testing.T) (w *httptest.ResponseRecorder) {
	synctest.Test(t, func(t *testing.T) { w = get(cachehttp.Status(s.reach(t, testbed.Memory(t))), "/") })
	return w
}

// withTable opens a cache whose mirror has one key.
func withTable(t *testing.T, b *testbed.Bed, opts ...cache.Option) (*cache.Cache, *cache.Mirror[[]int]) {
	b.Put("/broker/tables/orders", "[1]")
	c := open(t, b, opts...)
	return c, must(cache.NewMirror(t.Context(), c, "tables/", cache.JSON[[]int](), cache.WithMirrorLimit(20)))
}

var states = []state{
	{"ready", func(t *testing.T, _ *testbed.Bed) *cache.Cache { return eventful(t) },
		[]string{">Ready<", "<code>&lt;script&gt;alert(1)&lt;/script&gt;</code>"}},
	{"stale", func(t *testing.T, b *testbed.Bed) *cache.Cache {
		c, _ := withTable(t, b)
		b.Cut()
		time.Sleep(time.Minute)
		return c
	}, []string{"Not ready", "cache is stale"}},
	{"restored", func(t *testing.T, b *testbed.Bed) *cache.Cache {
		c, _ := withTable(t, b)
		restore, reload := b.Backup(), b.Store.Hold(storetest.BeforeWatch, nil)
		require.NoError(t, c.WaitFor(t.Context(), b.Put("/broker/lost", "")))
		restore()
		<-reload.Reached()
		return c
	}, []string{"Not ready", "(reloading)", "restored"}},
	{"refused", func(t *testing.T, b *testbed.Bed) *cache.Cache {
		empty := b.Backup()
		c, _ := withTable(t, b)
		empty()
		time.Sleep(time.Minute)
		return c
	}, []string{"Not ready", "(refusing the store)", "restore a backup"}},
	{"offline", func(t *testing.T, b *testbed.Bed) *cache.Cache {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "checkpoint"), nil, 0o600))
		b.Cut()
		return open(t, b, cache.WithCheckpoint(dir), cache.WithOfflineStart(time.Second))
	}, []string{"Not ready", "(offline)", "never", "Not used"}},
	{"repaired", func(t *testing.T, b *testbed.Bed) *cache.Cache {
		c, m := withTable(t, b, cache.WithCheckpoint(t.TempDir()))
		must(m.Peek("orders")).Value()[0]++
		must(c.Audit(t.Context()))
		time.Sleep(time.Minute)
		return c
	}, []string{">Ready<", "found wrong: 1", "a reader has changed it"}},
	{"too-large", func(t *testing.T, b *testbed.Bed) *cache.Cache {
		c, _ := withTable(t, b)
		require.NoError(t, c.WaitFor(t.Context(), b.Put("/broker/tables/payments", "[1,2,3]")))
		return c
	}, []string{"Not ready", "outgrew its limit"}},
	{"closed", func(t *testing.T, b *testbed.Bed) *cache.Cache {
		c, _ := withTable(t, b)
		require.NoError(t, c.Close())
		return c
	}, []string{"Not ready", "closed"}},
}

func TestThePageSaysWhatStateTheCacheIsIn(t *testing.T) {
	for _, s := range states {
		page := s.page(t).Body.String()
		for _, want := range s.says {
			require.Contains(t, page, want, s.name)
		}
	}
}
