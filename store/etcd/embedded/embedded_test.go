package embedded_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/etcd/embedded"
)

func TestMain(m *testing.M) { testmain.Run(m) }

func start(t *testing.T, opts ...embedded.Option) (*embedded.Server, *clientv3.Client) {
	t.Helper()
	testmain.NeedServer(t)
	srv, err := embedded.Start(t.Context(), opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, srv.Close()) })
	client, err := etcd.Dial(clientv3.Config{Endpoints: srv.Endpoints()})
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return srv, client
}

func put(t *testing.T, client *clientv3.Client) {
	t.Helper()
	_, err := client.Put(t.Context(), "k", "v")
	require.NoError(t, err)
}

func requireKept(t *testing.T, client *clientv3.Client) {
	t.Helper()
	resp, err := client.Get(t.Context(), "k")
	require.NoError(t, err)
	require.Len(t, resp.Kvs, 1)
}

func TestRestartKeepsEndpointsAndData(t *testing.T) {
	srv, client := start(t, embedded.WithoutFsync())
	put(t, client)
	before := srv.Endpoints()
	require.NoError(t, srv.Restart(t.Context()))
	require.Equal(t, before, srv.Endpoints())
	requireKept(t, client)
}

func TestCloseRemovesTemporaryDataAndIgnoresWatches(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	srv, client := start(t, embedded.WithoutFsync())
	require.True(t, (<-client.Watch(t.Context(), "k", clientv3.WithCreatedNotify())).Created)

	began := time.Now()
	require.NoError(t, srv.Close())
	require.Less(t, time.Since(began), 4*time.Second, "etcd's own Close waits 5 s for a watch")
	left, err := os.ReadDir(tmp)
	require.NoError(t, err)
	require.Empty(t, left)
	require.ErrorIs(t, srv.Restart(t.Context()), store.ErrClosed)
}

func TestWithDirKeepsDataForOneServerAtATime(t *testing.T) {
	dir := embedded.WithDir(t.TempDir())
	srv, client := start(t, dir)
	put(t, client)
	_, err := embedded.Start(t.Context(), dir)
	require.ErrorContains(t, err, "another server is using")

	require.NoError(t, srv.Close())
	_, client = start(t, dir)
	requireKept(t, client)
}

func TestFailedStartLeavesNothing(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	_, err := embedded.Start(t.Context(), embedded.WithDir(""))
	require.ErrorContains(t, err, "WithDir")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = embedded.Start(ctx)
	require.ErrorIs(t, err, context.Canceled)
	left, err := os.ReadDir(tmp)
	require.NoError(t, err)
	require.Empty(t, left)
}
