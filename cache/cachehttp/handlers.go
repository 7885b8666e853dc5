// Package cachehttp serves a cache's readiness and its status over HTTP.
//
// It registers nothing by itself. Like net/http/pprof it has no authentication,
// and the status page names keys, so mount it where only operators can reach it.
package cachehttp

import (
	"bytes"
	_ "embed" // for the page
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"

	"github.com/metacache/metacache/cache"
)

// Ready returns a handler that answers 200 while Get can answer in every
// collection of caches, and otherwise 503 with the reasons. A broken value affects
// only its key, and does not count. It does no I/O.
//
// Use it for readiness, never for liveness: a cache recovers by itself, and a
// restart loses what Peek could still answer.
func Ready(caches ...*cache.Cache) http.Handler {
	caches = slices.Clone(caches)
	return readOnly(caches, func(w http.ResponseWriter, _ *http.Request) {
		var reasons []string
		for _, c := range caches {
			s := c.Stats()
			if err := whyNotReady(s); err != nil {
				reasons = append(reasons, fmt.Sprintf("%q: %v", s.Prefix, err))
			}
		}
		if len(reasons) > 0 {
			http.Error(w, strings.Join(reasons, "\n"), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintln(w, "ok")
	})
}

func whyNotReady(s cache.Stats) error {
	if s.Err != nil {
		return s.Err
	}
	for _, col := range s.Collections {
		if col.Err != nil {
			return col.Err
		}
	}
	return nil
}

// Status returns a handler for one self-contained page about c, at any path. With
// ?format=json, or to a client that accepts JSON and does not name HTML, it gives
// the same as JSON. It does no I/O, and shows no values, nor a codec's errors,
// which may quote them.
func Status(c *cache.Cache) http.Handler {
	return readOnly([]*cache.Cache{c}, func(w http.ResponseWriter, r *http.Request) {
		format := r.URL.Query().Get("format")
		if accept := r.Header.Get("Accept"); format == "" && strings.Contains(accept, "application/json") && !strings.Contains(accept, "text/html") {
			format = "json"
		}
		var body bytes.Buffer
		var err error
		switch s := newStatus(c.Stats()); format {
		case "json":
			w.Header().Set("Content-Type", "application/json")
			enc := json.NewEncoder(&body)
			enc.SetIndent("", "  ")
			err = enc.Encode(s)
		case "", "html":
			w.Header().Set("Content-Type", "text/html; charset=utf-8")
			err = page.Execute(&body, s)
		default:
			http.Error(w, fmt.Sprintf("the format is %q, and must be html or json", format), http.StatusBadRequest)
			return
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Vary", "Accept")
		_, _ = body.WriteTo(w) // it fails only if the client has gone
	})
}

func readOnly(caches []*cache.Cache, serve http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
		switch {
		case len(caches) == 0 || slices.Contains(caches, nil):
			http.Error(w, "cachehttp: the handler was given no cache, or a nil one", http.StatusInternalServerError)
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "only GET and HEAD are allowed", http.StatusMethodNotAllowed)
		default:
			serve(w, r)
		}
	})
}

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Funcs(template.FuncMap{"size": size, "seconds": seconds, "percent": percent}).Parse(pageSource))
