package etcd_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// asApp has a DialTimeout that no test outlasts, so Dial must not wait for it.
func asApp(password string, endpoints ...string) clientv3.Config {
	return clientv3.Config{Endpoints: endpoints, Username: "app", Password: password, DialTimeout: time.Hour}
}

func TestDialLogsInOnceTheClusterIsBack(t *testing.T) {
	t.Parallel()
	var logins, anonymous atomic.Int32
	m, root := serveWithAuth(t, grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if info.FullMethod == methodAuthenticate {
			logins.Add(1)
		} else if len(metadata.ValueFromIncomingContext(ctx, rpctypes.TokenFieldNameGRPC)) == 0 {
			anonymous.Add(1)
		}
		return handle(ctx, req)
	}))
	p := link(t, m)
	for name, firstUse := range map[string]func(*clientv3.Client){
		"calls of the store": func(client *clientv3.Client) {
			put(t, etcd.New(client), "p/a", "1")
		},
		"a watch": func(client *clientv3.Client) {
			w := watch(t, etcd.New(client))
			requireEvents(t, w, put(t, etcd.New(root), "p/b", "1"), "p/b")
			w.Close()
		},
		"many calls of the client": func(client *clientv3.Client) {
			var calls sync.WaitGroup
			for range 20 {
				calls.Go(func() {
					_, err := client.Get(t.Context(), "p/a")
					assert.NoError(t, err)
				})
			}
			calls.Wait()
		},
	} {
		p.Cut()
		client := dialWith(t, asApp("secret", p.Addr()))
		logins.Store(0)
		anonymous.Store(0)
		p.Heal()
		firstUse(client)
		require.EqualValues(t, 1, logins.Load(), name)
		require.Zero(t, anonymous.Load(), "%s: etcd would run these as the user in the client's certificate", name)
		require.NoError(t, client.Close())
	}
}

func TestDialGivesUpOnASilentCluster(t *testing.T) {
	t.Parallel()
	m, _ := serveWithAuth(t)
	p := link(t, m)
	p.Blackhole()
	cfg := asApp("secret", p.Addr())
	cfg.DialTimeout = 500 * time.Millisecond
	client := dialWith(t, cfg)
	p.Heal()
	put(t, etcd.New(client, etcd.WithTimeout(patience)), "p/a", "1")
}

func TestDialDoesNotWaitForALeader(t *testing.T) {
	t.Parallel()
	c := cluster(t)
	c[1].Stop()
	c[2].Stop()
	require.Eventually(t, func() bool { return c[0].Server().Leader() == 0 }, patience, 10*time.Millisecond)
	client := dialWith(t, asApp("secret", c[0].Endpoint()))
	require.NoError(t, c[1].Start(t.Context()))
	put(t, etcd.New(client, etcd.WithTimeout(patience)), "p/a", "1") // and auth turns out to be off
}

func TestDialRefusesAWrongPassword(t *testing.T) {
	t.Parallel()
	m, _ := serveWithAuth(t)
	p := link(t, m)
	p.Cut()
	for _, endpoints := range [][]string{{m.Endpoint()}, {p.Addr(), m.Endpoint()}} {
		_, err := etcd.Dial(asApp("wrong", endpoints...))
		require.ErrorIs(t, err, rpctypes.ErrAuthFailed)
	}

	client := dialWith(t, asApp("wrong", p.Addr()))
	for _, err := range callAll(t.Context(), etcd.New(client, etcd.WithTimeout(500*time.Millisecond))) {
		require.ErrorIs(t, err, store.ErrUnavailable)
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
		require.Regexp(t, "connection|broken pipe|EOF", err)
	}
	p.Heal()
	for _, err := range callAll(t.Context(), etcd.New(client, etcd.WithTimeout(patience))) {
		require.ErrorIs(t, err, rpctypes.ErrAuthFailed)
		require.NotErrorIs(t, err, store.ErrUnavailable)
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
	}
}

func TestDialEndsWithItsContext(t *testing.T) {
	t.Parallel()
	p := link(t, serve(t))
	p.Blackhole()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	cfg := asApp("secret", p.Addr())
	cfg.Context = ctx
	_, err := etcd.Dial(cfg)
	require.ErrorIs(t, err, context.Canceled)
}
