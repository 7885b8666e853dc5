package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cachehttp"
	"github.com/metacache/metacache/cache/cacheprom"
	"github.com/metacache/metacache/recipes/writer"
)

const (
	maxBody        = 1 << 20
	maxName        = 255
	requestTimeout = 15 * time.Second
)

func (b *broker) routes() http.Handler {
	mux := http.NewServeMux()
	const db, table = "/databases/{db}", "/databases/{db}/tables/{table}"
	mux.Handle("GET /status", metadata(b, b.status))
	mux.Handle("GET /readyz", cachehttp.Ready(b.cache))
	mux.Handle("GET /debug/metacache", cachehttp.Status(b.cache))
	mux.Handle("POST /debug/metacache/audit", handle(b, b.audit))
	mux.Handle("POST /debug/metacache/checkpoint", handle(b, b.checkpoint))
	registry := prometheus.NewRegistry()
	registry.MustRegister(cacheprom.NewCollector("broker", b.cache))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /databases", metadata(b, b.listDatabases))
	mux.Handle("PUT "+db, handle(b, b.createDatabase))
	mux.Handle("DELETE "+db, handle(b, b.dropDatabase))
	mux.Handle("GET "+db+"/tables", metadata(b, b.listTables))
	mux.Handle("PUT "+table, handle(b, b.createTable))
	mux.Handle("GET "+table, metadata(b, b.getTable))
	mux.Handle("DELETE "+table, handle(b, b.dropTable))
	mux.Handle("PUT "+table+"/config", handle(b, b.configureTable))
	mux.Handle("POST "+table+"/partitions", handle(b, b.addPartition))
	mux.Handle("POST "+table+"/partitions/{partition}/records", handle(b, b.appendRecords))
	mux.Handle("GET "+table+"/partitions/{partition}/records", handle(b, b.readRecords))
	mux.Handle("GET "+table+"/partitions/{partition}/owner", metadata(b, b.getOwner))
	mux.Handle("POST /writers/{writer}", handle(b, b.registerWriter))
	mux.Handle("POST /commands", handle(b, b.appendCommand))
	mux.Handle("GET /streams", handle(b, b.listStreams))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The router would redirect "DELETE .../tables/.." to the database.
		escaped := r.URL.EscapedPath()
		if escaped != path.Clean(escaped) {
			reply(w, http.StatusBadRequest, failure{`the path has an empty, "." or ".." segment: write a dot in such a name as %2E`})
			return
		}
		// It also takes the name "/" for a final slash, so it gets names still escaped.
		r.URL.Path, r.URL.RawPath = escaped, ""
		mux.ServeHTTP(w, r)
	})
}

// none is the body of a request or a reply that has nothing to say.
type none struct{}

// A request is an HTTP request whose path and query have been checked.
type request struct {
	*http.Request
	ctx         context.Context
	replyHeader http.Header
	// incarnation, if not zero, is the table that the caller means.
	incarnation              int64
	partition, offset, limit int64
}

// key joins the escaped values of path wildcards.
func (r *request) key(wildcards ...string) string {
	segments := make([]string, len(wildcards))
	for i, w := range wildcards {
		segments[i] = cache.Escape(r.PathValue(w))
	}
	return strings.Join(segments, "/")
}

// unescape returns a key's name, or the key itself if an operator made it.
func unescape(segment string) string {
	if name, err := cache.Unescape(segment); err == nil {
		return name
	}
	return segment
}

var errBadRequest = errors.New("bad request")

// failure is the body of every reply that is not a success.
type failure struct {
	Error string `json:"error"`
}

func handle[In, Out any](b *broker, fn func(*request, In) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, hr *http.Request) {
		ctx, cancel := context.WithTimeout(hr.Context(), requestTimeout)
		defer cancel()
		r := &request{Request: hr, ctx: ctx, replyHeader: w.Header()}
		var in In
		var out Out
		err := errors.Join(r.parse(), readBody(w, hr, &in))
		// An incarnation that this broker does not know may be one that it has yet to hear of.
		if err == nil && (hr.URL.Query().Has("sync") || r.incarnation != 0 && b.meantTable(r) == nil) {
			err = b.cache.Sync(ctx)
		}
		if err == nil {
			out, err = fn(r, in)
		}
		if err != nil {
			reply(w, statusOf(err), failure{err.Error()})
			return
		}
		reply(w, http.StatusOK, out)
	})
}

// staleHeader marks a reply that the store has not confirmed.
const staleHeader = "Metacache-Stale"

// metadata is handle for a request that only peeks at mirrors. While the cache is stale
// it is answered, and marked, if the broker is offline or the caller allows that.
func metadata[Out any](b *broker, fn func(*request, none) (Out, error)) http.Handler {
	return handle(b, func(r *request, in none) (out Out, err error) {
		if _, err = b.databases.Len(); errors.Is(err, cache.ErrStale) && (r.URL.Query().Has("stale") || b.offline.Load()) {
			r.replyHeader.Set(staleHeader, "true")
		} else if err != nil {
			return out, err
		}
		return fn(r, in)
	})
}

func reply[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client is gone
}

func checkName(what, name string) error {
	if len(name) > maxName || !utf8.ValidString(name) {
		return fmt.Errorf("%w: the %s name must be UTF-8 of at most %d bytes", errBadRequest, what, maxName)
	}
	return nil
}

func (r *request) parse() error {
	var errs []error
	for _, wildcard := range []string{"db", "table", "writer"} {
		name, err := url.PathUnescape(r.PathValue(wildcard))
		r.SetPathValue(wildcard, name)
		errs = append(errs, err, checkName(wildcard, name))
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		errs = append(errs, fmt.Errorf("%w: the query: %w", errBadRequest, err))
	}
	if partition := r.PathValue("partition"); partition != "" {
		query.Set("partition", partition)
	}
	number := func(name string, least, otherwise int64) int64 {
		if !query.Has(name) {
			return otherwise
		}
		text := query.Get(name)
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < least {
			errs = append(errs, fmt.Errorf("%w: %s %.20q is not a whole number from %d up", errBadRequest, name, text, least))
		}
		return n
	}
	r.partition = number("partition", 0, 0)
	r.incarnation = number("incarnation", 1, 0)
	r.offset = number("offset", 0, 0)
	r.limit = min(number("limit", 1, 100), 1000)
	return errors.Join(errs...)
}

// readBody decodes one JSON value, if there is a body, and refuses unknown fields.
func readBody[T any](w http.ResponseWriter, r *http.Request, into *T) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return fmt.Errorf("%w: the body is over %d bytes", cache.ErrTooLarge, maxBody)
	}
	if err == nil && len(bytes.TrimSpace(body)) > 0 {
		// The codec takes JSON as editors save it, and says where it is broken.
		if body, err = cache.JSON[json.RawMessage]().Decode("", body); err == nil {
			decoder := json.NewDecoder(bytes.NewReader(body))
			decoder.DisallowUnknownFields()
			err = decoder.Decode(into)
		}
	}
	if err != nil {
		return fmt.Errorf("%w: the body: %w", errBadRequest, err)
	}
	return nil
}

func statusOf(err error) int {
	for _, class := range []struct {
		code int
		errs []error
	}{
		{http.StatusGatewayTimeout, []error{cache.ErrUnknownOutcome}},
		{http.StatusRequestEntityTooLarge, []error{cache.ErrTooLarge}},
		{http.StatusBadRequest, []error{errBadRequest}},
		{http.StatusNotFound, []error{cache.ErrNotFound}},
		{http.StatusConflict, []error{cache.ErrExists, cache.ErrConflict, writer.ErrGap, writer.ErrFenced, writer.ErrExpired}},
		{http.StatusServiceUnavailable, []error{cache.ErrUnavailable, cache.ErrStale, cache.ErrClosed, context.DeadlineExceeded}},
	} {
		for _, target := range class.errs {
			if errors.Is(err, target) {
				return class.code
			}
		}
	}
	return http.StatusInternalServerError
}
