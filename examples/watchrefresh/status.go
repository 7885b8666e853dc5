package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cachehttp"
)

// serveStatus serves c's status page and readiness until stop is called.
func serveStatus(c *cache.Cache, address string, out io.Writer) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("-listen: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/debug/metacache", cachehttp.Status(c))
	mux.Handle("/readyz", cachehttp.Ready(c))
	mux.Handle("/{$}", http.RedirectHandler("/debug/metacache", http.StatusFound))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it returns when the server is closed
	fmt.Fprintf(out, "Status: http://%s/debug/metacache  Readiness: http://%[1]s/readyz\n\n", listener.Addr())
	return func() { server.Close() }, nil
}
