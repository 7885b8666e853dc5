package cachehttp_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cachehttp"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

const (
	script = "<script>alert(1)</script>"
	secret = "hunter2"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, b *testbed.Bed, opts ...cache.Option) *cache.Cache {
	c := must(cache.Open(t.Context(), b.Store, "/broker/", append(opts, cache.WithMaxBytes(16<<10))...))
	t.Cleanup(func() { c.Close() })
	return c
}

func get(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

// A tellingCodec quotes the values that it refuses.
type tellingCodec struct{ cache.Codec[string] }

func (tellingCodec) Decode(_ string, data []byte) (string, error) {
	if strings.HasPrefix(string(data), "bad") {
		return "", errors.New("cannot parse " + string(data))
	}
	return string(data), nil
}

// eventful returns a cache with something in every part of the page.
func eventful(t *testing.T) *cache.Cache {
	b, ctx := testbed.Memory(t), t.Context()
	for _, key := range []string{script, "line\nbreak\xff", "\u202eevil", "表"} {
		b.Put("/broker/tables/"+key, "bad "+secret)
	}
	b.Put("/broker/tables/good", secret)
	c := open(t, b)
	must(cache.NewMirror(ctx, c, "tables/", tellingCodec{}))
	m := must(cache.NewMap(c, `"><img src=x>/`, cache.String()))
	b.Store.Hold(storetest.BeforeBatch, nil).Fail(cache.ErrCompacted)
	require.NoError(t, c.WaitFor(ctx, b.Put("/broker/x", "")))
	for range 4 {
		_, _ = m.Get(ctx, "absent")
	}
	return c
}

func TestThePageShowsKeysAsTextAndNoValues(t *testing.T) {
	w := get(cachehttp.Status(eventful(t)), "/debug/metacache")
	require.Equal(t, http.StatusOK, w.Code)
	require.Equal(t, "text/html; charset=utf-8", w.Header().Get("Content-Type"))
	require.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'")
	for _, want := range []string{"<code>&lt;script&gt;alert(1)&lt;/script&gt;</code>", `line\nbreak\xff`, `\u202eevil`, "<code>表</code>", "75.0%", "of 16.0 KiB", "Ready", "reloading", "compacted"} {
		require.Contains(t, w.Body.String(), want)
	}
	for _, unwanted := range []string{"<script", "<img", "<link", "http", secret} {
		require.NotContains(t, w.Body.String(), unwanted)
	}
}

// The names in the golden file are promised to users: add to them, but change none.
func TestStatusAsJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := eventful(t)
		time.Sleep(time.Second) // of the bubble's clock
		w := get(cachehttp.Status(c), "/?format=json")
		require.Equal(t, "application/json", w.Header().Get("Content-Type"))
		require.NotContains(t, w.Body.String(), secret)
		got := varying.ReplaceAllString(w.Body.String(), `"$1": 0`)
		require.JSONEq(t, string(must(os.ReadFile("testdata/status.json"))), got)

		r, asked := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Header.Set("Accept", "application/json")
		cachehttp.Status(c).ServeHTTP(asked, r)
		require.Equal(t, w.Body.String(), asked.Body.String())
	})
}

// varying matches what depends on the jitter of a back-off, or on the size of a word.
var varying = regexp.MustCompile(`"(time|confirmationAgeSeconds|bytes)": [^,]+`)

func TestReadinessIsWhetherGetAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, b)
		ready := cachehttp.Ready(open(t, testbed.Memory(t)), c)
		expect := func(code int, reason string) {
			t.Helper()
			w := get(ready, "/readyz")
			require.Equal(t, code, w.Code)
			require.Contains(t, w.Body.String(), reason)
			require.Equal(t, code != http.StatusOK, strings.Contains(get(cachehttp.Status(c), "/").Body.String(), "Not ready"))
		}
		expect(http.StatusOK, "ok")
		b.Cut()
		time.Sleep(time.Minute)
		expect(http.StatusServiceUnavailable, `"/broker/": cache is stale: last confirmed 1m0s ago`)
		b.Heal()
		require.NoError(t, c.Sync(t.Context()))
		expect(http.StatusOK, "ok")

		restore, reload := b.Backup(), b.Store.Hold(storetest.BeforeWatch, nil)
		require.NoError(t, c.WaitFor(t.Context(), b.Put("/broker/lost", "")))
		restore()
		<-reload.Reached()
		expect(http.StatusServiceUnavailable, "restored")
		reload.Release()

		m := must(cache.NewMirror(t.Context(), c, "", cache.String(), cache.WithMirrorLimit(1)))
		require.NoError(t, c.WaitFor(t.Context(), b.Put("/broker/large", "")))
		expect(http.StatusServiceUnavailable, "outgrew its limit")
		m.Close()
		expect(http.StatusOK, "ok")
		c.Close()
		expect(http.StatusServiceUnavailable, "closed")
	})
}

func TestBadRequestsAreRefusedWithTheCause(t *testing.T) {
	c := open(t, testbed.Memory(t))
	for _, h := range []http.Handler{cachehttp.Status(c), cachehttp.Ready(c)} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
		require.Equal(t, http.StatusMethodNotAllowed, w.Code)
	}
	w := get(cachehttp.Status(c), "/?format=xml")
	require.Equal(t, http.StatusBadRequest, w.Code)
	require.Contains(t, w.Body.String(), "must be html or json")
	for _, h := range []http.Handler{cachehttp.Status(nil), cachehttp.Ready(), cachehttp.Ready(c, nil)} {
		w := get(h, "/")
		require.Equal(t, http.StatusInternalServerError, w.Code)
		require.Contains(t, w.Body.String(), "no cache")
	}
}
