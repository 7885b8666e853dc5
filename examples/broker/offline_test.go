package main

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/proxy"
)

func TestABrokerThatWasShutDownStartsOffline(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("a process cannot be sent an interrupt")
	}
	const table = " /databases/d/tables/t"
	ctx, c := t.Context(), newCluster(t)
	n, fresh := c.nodes[0], c.nodes[1]
	must(call[none](ctx, n, "PUT /databases/d", ""))
	must(call[none](ctx, n, "PUT"+table, `{"partitions":2}`))
	require.NoError(t, n.cmd.Process.Signal(os.Interrupt))
	require.NoError(t, n.cmd.Wait())
	fresh.kill()
	require.NoError(t, c.stopEtcd())

	waiting := must(fresh.spawn("-offline-after", "0s", "-dir", t.TempDir(), "-id", "new"))
	require.NoError(t, n.start("-offline-after", "0s"))
	for _, line := range []string{"GET /status", "GET /databases", "GET /databases/d/tables", "GET" + table, "GET" + table + "/partitions/1/owner"} {
		_, stale, err := callMarked[any](ctx, n, line, "")
		require.NoError(t, err, line)
		require.True(t, stale, line)
	}
	require.Equal(t, http.StatusServiceUnavailable, statusCode(errOf(call[none](ctx, n, "GET /readyz", ""))))

	require.NoError(t, c.startEtcd(ctx))
	require.NoError(t, waiting(), "a broker with no checkpoint waits for etcd")
	fresh.kill()
	require.NoError(t, until(ctx, func() error { return errOf(call[none](ctx, n, "PUT"+table+"/config", "{}")) }))
}

// onLine is a writer that calls do for each line that has text in it.
type onLine struct {
	text string
	do   func()
}

func (w onLine) Write(line []byte) (int, error) {
	if strings.Contains(string(line), w.text) {
		w.do()
	}
	return len(line), nil
}

func TestABrokerWithNoCheckpointOutwaitsTheStoresTimeout(t *testing.T) {
	t.Parallel()
	_, addr := newEtcd(t)
	link := must(proxy.New(addr))
	defer link.Close()
	link.Cut()
	cfg := must(parseFlags([]string{"-id", "new", "-dir", t.TempDir(), "-topics", t.TempDir(), "-endpoints", link.Addr(), "-offline-after", "0s"}, io.Discard))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	log := slog.New(slog.NewTextHandler(onLine{"still waiting", link.Heal}, nil))
	err := serve(ctx, cfg, onLine{readyLine, stop}, log)
	require.Error(t, ctx.Err(), "it ended before it served: %v", err)
}

// ZooKeeper's store fails sooner than the others, before there is a cache.
func TestABrokerWaitsForZooKeeper(t *testing.T) {
	t.Parallel()
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	cfg := must(parseFlags([]string{"-id", "new", "-dir", t.TempDir(), "-topics", t.TempDir(), "-zookeeper", silent.Addr().String()}, io.Discard))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	log := slog.New(slog.NewTextHandler(onLine{"waits for the store", stop}, nil))
	require.ErrorIs(t, serve(ctx, cfg, io.Discard, log), context.Canceled)
}
