package faults_test

import (
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/etcd"
)

// The client's certificate names a user who may do nothing, and etcd would run any
// request that came before the login as that user.
func TestABrokerWithAPasswordStartsWhileEtcdIsDown(t *testing.T) {
	t.Parallel()
	ctx, dir := deadline(t), t.TempDir()
	server, client := newIdentity(t), newIdentity(t)
	m := serveTLS(t, server, client)
	enableAuth(t, dialTLS(t, m.Endpoint(), client, server))
	login := func(user string) *clientv3.Client {
		certs := &tls.Config{Certificates: client.certs, RootCAs: server.pool}
		return dialWith(t, clientv3.Config{TLS: certs, Username: user, Password: "secret", DialTimeout: never}, "https://"+m.Endpoint())
	}
	start := func(opts ...cache.Option) (*cache.Cache, *cache.Mirror[string]) {
		c, err := cache.Open(ctx, etcd.New(login("app"), etcd.WithTimeout(patience)), prefix, append(opts, cache.WithCheckpoint(dir))...)
		require.NoError(t, err)
		t.Cleanup(func() { c.Close() })
		mirror, err := cache.NewMirror(ctx, c, "", cache.String())
		require.NoError(t, err)
		return c, mirror
	}
	c, mirror := start()
	require.NoError(t, errOf(mirror.Put(ctx, "k", "saved")))
	require.NoError(t, c.Close())
	outsider{t, login("root")}.put("k", "missed")

	m.Stop()
	c, mirror = start(cache.WithOfflineStart(0))
	require.True(t, c.Stats().Offline)
	saved, _ := mirror.Peek("k")
	require.Equal(t, "saved", saved.Value())
	require.ErrorIs(t, errOf(mirror.Get(ctx, "k")), cache.ErrStale)

	require.NoError(t, m.Start(ctx))
	require.NoError(t, errOf(mirror.Put(ctx, "other", "written")))
	require.NoError(t, c.Sync(ctx))
	require.False(t, c.Stats().Offline)
	e, err := mirror.Get(ctx, "k")
	require.NoError(t, err)
	require.Equal(t, "missed", e.Value())
}
