package faults_test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/internal/member"
)

// clientv3 logs in on its own connection, which here leads to the member that is cut off.
func TestE2_ACacheWithAPasswordLeavesTheMemberBehindALoadBalancer(t *testing.T) {
	t.Parallel()
	ctx := deadline(t)
	c := cluster(t, member.Config{Tune: func(cfg *embed.Config) { cfg.BcryptCost = 4 }})
	admin := dial(t, c[0].Endpoint())
	require.NoError(t, errOf(admin.UserAdd(ctx, "root", "secret")))
	require.NoError(t, errOf(admin.UserGrantRole(ctx, "root", "root")))
	require.NoError(t, errOf(admin.AuthEnable(ctx)))
	root := clientv3.Config{Username: "root", Password: "secret"}
	writer, balancer := outsider{t, dialWith(t, root, c[0].Endpoint())}, link(t, c[2])
	writer.put("k", "old")
	root.DialOptions = []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
		assert.Equal(t, balancer.Addr(), addr, "the caller's endpoint is dialed as it was given")
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	})}
	r := open(t, dialWith(t, root, balancer.Addr()), never)

	balancer.Redirect(c[1].Endpoint())
	isolate(c[2], c[:2]...)
	writer.put("k", "new")
	r.converge(writer)
	require.NoError(t, errOf(r.lazy.Put(ctx, "k", "newer")))
	r.converge(writer)
}
