package etcd_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// callAll returns the error of each of the store's methods.
func callAll(ctx context.Context, s store.Store) []error {
	_, read := readKeys(ctx, s, prefix)
	_, commit := s.Commit(ctx, putTxn("p/a", "1"))
	_, watch := s.Watch(ctx, store.WatchRequest{Prefix: prefix.Key})
	_, lease := s.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
	return []error{read, commit, watch, lease}
}

func TestBadConfigurationFailsEveryCall(t *testing.T) {
	t.Parallel()
	m := serve(t)
	plain, wrappedKV, wrappedWatcher := dial(t, m.Endpoint()), dial(t, m.Endpoint()), dial(t, m.Endpoint())
	wrappedKV.KV = namespace.NewKV(wrappedKV.KV, "ns/")
	wrappedWatcher.Watcher = namespace.NewWatcher(wrappedWatcher.Watcher, "ns/")
	for message, s := range map[string]*etcd.Store{
		"client is nil":            etcd.New(nil),
		"no connection":            etcd.New(clientv3.NewCtxClient(t.Context())),
		"*namespace.kvPrefix":      etcd.New(wrappedKV),
		"*namespace.watcherPrefix": etcd.New(wrappedWatcher),
		"WithTimeout":              etcd.New(plain, etcd.WithTimeout(-time.Second)),
		"WithLimits":               etcd.New(plain, etcd.WithLimits(store.Limits{MaxOps: 1})),
		"WithLogger":               etcd.New(plain, etcd.WithLogger(nil)),
	} {
		for _, err := range callAll(t.Context(), s) {
			require.ErrorContains(t, err, message)
		}
	}
	require.EqualValues(t, 1, m.Server().KV().Rev(), "nothing is written")
}

func TestDialNeedsEndpoints(t *testing.T) {
	t.Parallel()
	_, err := etcd.Dial(clientv3.Config{})
	require.ErrorContains(t, err, "no endpoints")
	_, err = etcd.Dial(clientv3.Config{Endpoints: []string{""}})
	require.ErrorContains(t, err, "is empty")
}

func TestUnreachableStoreNamesEndpointAndCause(t *testing.T) {
	t.Parallel()
	p := link(t, serve(t))
	p.Cut()
	for _, err := range callAll(t.Context(), etcd.New(dial(t, p.Addr()), etcd.WithTimeout(500*time.Millisecond))) {
		require.ErrorIs(t, err, store.ErrUnavailable)
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
		require.ErrorContains(t, err, p.Addr())
		require.Regexp(t, "connection|broken pipe|EOF", err) // whichever step of the handshake met the cut
	}
}

func TestClosedClient(t *testing.T) {
	t.Parallel()
	client := dial(t, serve(t).Endpoint())
	s := etcd.New(client)
	w := watch(t, s)
	require.NoError(t, client.Close())
	_, err := w.Next()
	for _, err := range append(callAll(t.Context(), s), err) {
		require.ErrorIs(t, err, store.ErrClosed)
		require.ErrorContains(t, err, "the client")
	}
}
