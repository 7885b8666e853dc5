package zookeeper_test

import (
	"context"
	"errors"
	"testing"

	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
	"github.com/metacache/metacache/store/zookeeper"
)

// conform runs the suite with writes on one server, and watches on the same
// connection, or on another to the server observed.
func conform(t *testing.T, cfg zookeeper.Config, observed string) {
	// The tests share their stamps, which only the first has to create.
	storetest.Run(t, func(t *testing.T) storetest.Backend {
		cfg := cfg
		cfg.Root += zkserver.NewRoot()
		writer := dial(t, cfg)
		if observed == "" {
			return storetest.Backend{Store: writer.Store, Compact: writer.Compact}
		}
		cfg.Servers = []string{observed}
		observer := dial(t, cfg)
		return storetest.Backend{Store: writer.Store, Observer: observer.Store, Compact: func(ctx context.Context, rev store.Revision) error {
			return errors.Join(writer.Compact(ctx, rev), observer.Compact(ctx, rev))
		}}
	})
}

func TestConformanceOnOneConnection(t *testing.T) {
	t.Parallel()
	conform(t, config(t), "")
}

func TestConformanceAcrossConnections(t *testing.T) {
	t.Parallel()
	cfg := config(t)
	conform(t, cfg, cfg.Servers[0])
}
