package faults_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store/etcd"
)

func serve(t *testing.T, cfg member.Config) *member.Member {
	t.Helper()
	testmain.NeedServer(t)
	if cfg.NoFsync = true; cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	m, err := member.New(cfg)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	require.NoError(t, m.Start(deadline(t)))
	return m
}

// cluster starts three members, and returns them with the leader first.
func cluster(t *testing.T, cfg member.Config) member.Cluster {
	t.Helper()
	testmain.NeedServer(t)
	cfg.Dir, cfg.NoFsync = t.TempDir(), true
	c, err := member.StartCluster(deadline(t), 3, cfg)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	var i int
	until(t, "there is a leader", func() bool {
		i = slices.IndexFunc(c, func(m *member.Member) bool { return m.Server().Leader() == m.Server().MemberID() })
		return i >= 0
	})
	c[0], c[i] = c[i], c[0]
	return c
}

// isolate drops all messages between m and its peers, until mend is called.
func isolate(m *member.Member, peers ...*member.Member) (mend func()) {
	for _, peer := range peers {
		m.Server().CutPeer(peer.Server().MemberID())
		peer.Server().CutPeer(m.Server().MemberID())
	}
	return func() {
		for _, peer := range peers {
			m.Server().MendPeer(peer.Server().MemberID())
			peer.Server().MendPeer(m.Server().MemberID())
		}
	}
}

func link(t *testing.T, m *member.Member) *proxy.Proxy {
	t.Helper()
	p, err := proxy.New(m.Endpoint())
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

// dialWith turns off the keepalive, which would cover for a store that fails to
// leave a silent member.
func dialWith(t *testing.T, cfg clientv3.Config, endpoints ...string) *clientv3.Client {
	t.Helper()
	cfg.Endpoints, cfg.DialTimeout, cfg.DialKeepAliveTime = endpoints, patience, never
	client, err := etcd.Dial(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func dial(t *testing.T, endpoints ...string) *clientv3.Client {
	t.Helper()
	return dialWith(t, clientv3.Config{}, endpoints...)
}

// onRequest shows see each request of type T, before the server handles it.
func onRequest[T any](see func(T)) []grpc.ServerOption {
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(
		func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if req, ok := req.(T); ok {
				see(req)
			}
			return handle(ctx, req)
		})}
}
