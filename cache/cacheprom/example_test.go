package cacheprom_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/cache/cacheprom"
	"github.com/metacache/metacache/store/memory"
)

func Example() {
	c, err := cache.Open(context.Background(), memory.New(), "/broker/")
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	registry := prometheus.NewRegistry() // or prometheus.DefaultRegisterer
	registry.MustRegister(cacheprom.NewCollector("metadata", c))
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(families[0].GetName())
	// Output: metacache_audit_mismatches_total
}
