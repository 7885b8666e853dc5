package etcd_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/types"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

func TestMain(m *testing.M) {
	flag.Parse()
	if skip := flag.Lookup("test.skip").Value; testing.Short() && skip.String() == "" {
		_ = skip.Set("^ExampleStore$") // it starts a server, and an example cannot skip itself
	}
	testmain.Run(m)
}

// patience bounds waits that should end at once, so that a hang fails its test.
const patience = 30 * time.Second

var prefix = store.Range{Key: "p/", Prefix: true}

func serveWith(t testing.TB, cfg member.Config) *member.Member {
	t.Helper()
	testmain.NeedServer(t)
	cfg.Dir, cfg.NoFsync = t.TempDir(), true
	m, err := member.New(cfg)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	require.NoError(t, m.Start(t.Context()))
	return m
}

func serve(t testing.TB, opts ...grpc.ServerOption) *member.Member {
	t.Helper()
	return serveWith(t, member.Config{ServerOptions: opts})
}

// memberID avoids the server's own method, whose name changed in 3.6.
func memberID(m *member.Member) types.ID {
	for _, peer := range m.Server().Cluster().Members() {
		if peer.Name == m.Server().Cfg.Name {
			return peer.ID
		}
	}
	panic("the member is not in its own cluster")
}

func dialWith(t testing.TB, cfg clientv3.Config) *clientv3.Client {
	t.Helper()
	client, err := etcd.Dial(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func dial(t testing.TB, endpoints ...string) *clientv3.Client {
	t.Helper()
	return dialWith(t, clientv3.Config{Endpoints: endpoints})
}

func direct(t testing.TB, m *member.Member) *etcd.Store {
	t.Helper()
	return etcd.New(dial(t, m.Endpoint()))
}

func link(t testing.TB, m *member.Member) *proxy.Proxy {
	t.Helper()
	p, err := proxy.New(m.Endpoint())
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func putTxn(key, value string) store.Txn {
	return store.Txn{Puts: []store.Put{{Key: key, Value: []byte(value)}}}
}

func commit(t testing.TB, s store.Store, txn store.Txn) store.Revision {
	t.Helper()
	result, err := s.Commit(t.Context(), txn)
	require.NoError(t, err)
	return result.Revision
}

func put(t testing.TB, s store.Store, key, value string) store.Revision {
	t.Helper()
	return commit(t, s, putTxn(key, value))
}

// fill puts n keys under prefix, and returns them in order.
func fill(t testing.TB, s store.Store, n, size int) (keys []string) {
	t.Helper()
	value := make([]byte, size)
	batch := max(min(s.Limits().MaxOps, s.Limits().MaxBytes/(size+100)), 1)
	for len(keys) < n {
		var txn store.Txn
		for range min(batch, n-len(keys)) {
			key := fmt.Sprintf("%s%08d", prefix.Key, len(keys))
			keys, txn.Puts = append(keys, key), append(txn.Puts, store.Put{Key: key, Value: value})
		}
		commit(t, s, txn)
	}
	return keys
}

func readKeys(ctx context.Context, s store.Store, ranges ...store.Range) (keys []string, err error) {
	for page, err := range s.Read(ctx, store.ReadRequest{Ranges: ranges}) {
		if err != nil {
			return nil, err
		}
		for _, kv := range page.KVs {
			keys = append(keys, kv.Key)
		}
	}
	return keys, nil
}

// watch opens a watch on prefix, and takes its first mark.
func watch(t testing.TB, s store.Store) store.Watcher {
	t.Helper()
	return watchWith(t, s, store.WatchRequest{Prefix: prefix.Key})
}

// verifying is watch for a caller that offers to verify, as a cache does.
func verifying(t testing.TB, s store.Store) store.Watcher {
	t.Helper()
	return watchWith(t, s, store.WatchRequest{Prefix: prefix.Key, Verifies: true})
}

func watchWith(t testing.TB, s store.Store, req store.WatchRequest) store.Watcher {
	t.Helper()
	w, err := s.Watch(t.Context(), req)
	require.NoError(t, err)
	t.Cleanup(w.Close)
	hung := time.AfterFunc(4*patience, w.Close) // this bounds the whole test, not one wait
	t.Cleanup(func() { hung.Stop() })
	first, err := w.Next()
	require.NoError(t, err)
	require.Empty(t, first.Events)
	return w
}

// follow reads w up to rev, and returns the keys of the events.
func follow(w store.Watcher, rev store.Revision) (keys []string, err error) {
	w.Want(rev)
	for {
		b, err := w.Next()
		for _, ev := range b.Events {
			keys = append(keys, ev.Key)
		}
		if err != nil || b.Revision >= rev {
			return keys, err
		}
	}
}

func requireEvents(t testing.TB, w store.Watcher, rev store.Revision, want ...string) {
	t.Helper()
	keys, err := follow(w, rev)
	require.NoError(t, err)
	require.Equal(t, want, keys)
}

// A logBuffer collects what a store logs.
type logBuffer struct {
	onWrite func() // if set, it is called for each record

	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) option() etcd.Option {
	return etcd.WithLogger(slog.New(slog.NewTextHandler(l, nil)))
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.onWrite != nil {
		l.onWrite()
	}
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Before 3.7, etcd has no constants for the names of its methods.
const (
	methodAuthenticate   = "/etcdserverpb.Auth/Authenticate"
	methodMemberList     = "/etcdserverpb.Cluster/MemberList"
	methodPut            = "/etcdserverpb.KV/Put"
	methodRange          = "/etcdserverpb.KV/Range"
	methodRangeStream    = "/etcdserverpb.KV/RangeStream"
	methodTxn            = "/etcdserverpb.KV/Txn"
	methodLeaseKeepAlive = "/etcdserverpb.Lease/LeaseKeepAlive"
	methodLeaseRevoke    = "/etcdserverpb.Lease/LeaseRevoke"
	methodStatus         = "/etcdserverpb.Maintenance/Status"
	methodWatch          = "/etcdserverpb.Watch/Watch"
)

// onUnary runs fn in place of the server's handler for method.
func onUnary(method string, fn func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error)) grpc.ServerOption {
	return grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if info.FullMethod != method {
			return handle(ctx, req)
		}
		return fn(ctx, req, handle)
	})
}

// onStream runs fn in place of the server's handler for method.
func onStream(method string, fn func(ss grpc.ServerStream, handle func(grpc.ServerStream) error) error) grpc.ServerOption {
	return grpc.ChainStreamInterceptor(func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if info.FullMethod != method {
			return handle(srv, ss)
		}
		return fn(ss, func(ss grpc.ServerStream) error { return handle(srv, ss) })
	})
}

// filtered sends only the messages of type T that pass.
type filtered[T any] struct {
	grpc.ServerStream
	pass func(T) bool
}

func (f filtered[T]) SendMsg(m any) error {
	if !f.pass(m.(T)) {
		return nil
	}
	return f.ServerStream.SendMsg(m)
}
