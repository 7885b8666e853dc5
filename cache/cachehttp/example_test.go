package cachehttp_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cachehttp"
	"github.com/metacache/metacache/store/memory"
)

func Example() {
	c, err := cache.Open(context.Background(), memory.New(), "/broker/", cache.WithLogger(slog.Default()))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	mux := http.NewServeMux()
	mux.Handle("/readyz", cachehttp.Ready(c))
	mux.Handle("/debug/metacache", cachehttp.Status(c))

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 200 ok
}
