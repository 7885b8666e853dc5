package etcd_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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
	inProcess := v3client.New(m.Server())
	defer inProcess.Close()
	wrappedKV.KV = namespace.NewKV(wrappedKV.KV, "ns/")
	wrappedWatcher.Watcher = namespace.NewWatcher(wrappedWatcher.Watcher, "ns/")
	for message, s := range map[string]*etcd.Store{
		"client is nil":            etcd.New(nil),
		"no connection":            etcd.New(clientv3.NewCtxClient(t.Context())),
		"*namespace.kvPrefix":      etcd.New(wrappedKV),
		"*namespace.watcherPrefix": etcd.New(wrappedWatcher),
		`namespace "ns/", and WithNamespace names "other/"`: etcd.New(wrappedKV, etcd.WithNamespace("other/")),
		`namespace "ns/", and WithNamespace names ""`:       etcd.New(wrappedWatcher, etcd.WithNamespace("")),
		`namespace "ns/", and WithNamespace names "a/ns/"`:  etcd.New(wrappedKV, etcd.WithNamespace("a/ns/")),
		"name its namespace with WithNamespace":             etcd.New(traced(dial(t, m.Endpoint()))),
		"leaves no room":                                    etcd.New(plain, etcd.WithNamespace(strings.Repeat("n", 4096))),
		"from v3client":                                     etcd.New(inProcess),
		"WithTimeout":                                       etcd.New(plain, etcd.WithTimeout(-time.Second)),
		"WithLimits":                                        etcd.New(plain, etcd.WithLimits(store.Limits{MaxOps: 1})),
		"only MaxOps":                                       etcd.New(plain, etcd.WithLimits(store.Limits{MaxOps: 1, MaxBytes: 1, MergesCommits: true})),
		"WithLogger":                                        etcd.New(plain, etcd.WithLogger(nil)),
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

func TestE10_TheEndOfTheClientsContextDoesNotCloseIt(t *testing.T) {
	t.Parallel()
	m := serve(t)
	p := link(t, m)
	signal, raise := context.WithCancel(t.Context())
	client := dialWith(t, clientv3.Config{Endpoints: []string{p.Addr()}, Context: signal})
	s := etcd.New(client)
	lease, err := s.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
	require.NoError(t, err)
	rev := commit(t, s, store.Txn{Puts: []store.Put{{Key: "p/a", Lease: lease.ID}}})
	w := verifying(t, s)

	raise()
	p.Switch(m.Endpoint())
	_, err = s.Lease(t.Context(), store.LeaseRequest{Op: store.Revoke, ID: lease.ID})
	require.NoError(t, err)
	requireEvents(t, w, rev+1, "p/a")

	client.Close()
	for _, err := range callAll(t.Context(), s) {
		require.ErrorIs(t, err, store.ErrClosed)
	}
}

func TestALookAlikeIsRefusedByName(t *testing.T) {
	t.Parallel()
	s := direct(t, serve(t, // as kine answers
		onUnary(methodTxn, func(context.Context, any, grpc.UnaryHandler) (any, error) {
			return nil, status.Error(codes.InvalidArgument, "etcdserver: unsupported operations in txn request")
		}),
		onStream(methodLeaseKeepAlive, func(grpc.ServerStream, func(grpc.ServerStream) error) error {
			return errors.New("lease keep alive is not supported")
		})))
	_, watch := s.Watch(t.Context(), store.WatchRequest{Verifies: true})
	_, commit := s.Commit(t.Context(), store.Txn{Deletes: []store.Range{prefix}})
	_, renew := s.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: 1})
	for _, err := range []error{watch, commit, renew} {
		require.ErrorContains(t, err, "kine")
		require.ErrorContains(t, err, "use etcd")
		require.NotErrorIs(t, err, store.ErrUnavailable)
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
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
