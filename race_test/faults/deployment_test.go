package faults_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/store/etcd"
)

func TestE2_TheMemberBehindALoadBalancerIsCutFromItsPeers(t *testing.T) {
	t.Parallel()
	c := cluster(t, member.Config{})
	writer, balancer := outsider{t, dial(t, c[0].Endpoint())}, link(t, c[2])
	start := writer.put("k", "old")
	client := dial(t, balancer.Addr())
	r := open(t, client, never)

	balancer.Redirect(c[1].Endpoint())
	isolate(c[2], c[:2]...)
	writer.put("k", "new")
	r.converge(writer)
	require.NoError(t, errOf(r.lazy.Put(deadline(t), "k", "newer")))
	r.converge(writer)
	r.requireUnbroken()
	require.Equal(t, writer.history(start), r.events())
	require.Equal(t, []string{balancer.Addr()}, client.Endpoints())
}

func TestE9_AUserIsAddedDuringAScanWithCertificateAuth(t *testing.T) {
	t.Parallel()
	ctx := deadline(t)
	server, user := newIdentity(t), newIdentity(t)
	var admin atomic.Pointer[clientv3.Client]
	var addUser sync.Once
	m := serveTLS(t, server, user, grpc.ChainStreamInterceptor(func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if !strings.HasSuffix(info.FullMethod, "/RangeStream") {
			return handle(srv, ss)
		}
		return handle(srv, beforeSend{ss, func() {
			addUser.Do(func() { assert.NoError(t, errOf(admin.Load().UserAdd(ctx, "unrelated", "secret"))) })
		}})
	}))
	client := dialTLS(t, m.Endpoint(), user, server)
	admin.Store(client)
	const keys = 1500 // enough to be streamed
	for i := 0; i < keys; i += 100 {
		var puts []clientv3.Op
		for j := range 100 {
			puts = append(puts, clientv3.OpPut(fmt.Sprint(prefix, i+j), ""))
		}
		require.NoError(t, errOf(client.Txn(ctx).Then(puts...).Commit()))
	}
	cert, err := x509.ParseCertificate(user.certs[0].Certificate[0])
	require.NoError(t, err)
	require.NoError(t, errOf(client.RoleAdd(ctx, "root")))
	for _, name := range []string{"root", cert.Subject.CommonName} {
		require.NoError(t, errOf(client.UserAdd(ctx, name, "secret")))
		require.NoError(t, errOf(client.UserGrantRole(ctx, name, "root")))
	}
	require.NoError(t, errOf(client.AuthEnable(ctx)))

	scanned := 0
	for _, err := range openMap(t, client).Scan(ctx, "") {
		require.NoError(t, err)
		scanned++
	}
	require.Equal(t, keys, scanned)
	require.NoError(t, errOf(client.UserGet(ctx, "unrelated")))
}

func TestE10_ASessionIsClosedAfterTheClientsContextHasEnded(t *testing.T) {
	t.Parallel()
	ctx := deadline(t)
	m := serve(t, member.Config{})
	signal, raise := context.WithCancel(ctx)
	r := open(t, dialWith(t, clientv3.Config{Context: signal}, m.Endpoint()), never)
	session, err := r.NewSession(ctx, never)
	require.NoError(t, err)
	require.NoError(t, errOf(r.lazy.Put(ctx, "k", "", cache.WithSession(session))))
	raise()
	require.NoError(t, session.Close())
	require.Empty(t, outsider{t, dial(t, m.Endpoint())}.dump())
}

// beforeSend calls see before each message of a stream.
type beforeSend struct {
	grpc.ServerStream
	see func()
}

func (s beforeSend) SendMsg(m any) error {
	s.see()
	return s.ServerStream.SendMsg(m)
}

// The successor is cut off, so the leader drops proposals until it gives up.
func TestE11_WritesAreTriedAgainWhileLeadershipIsHandedOver(t *testing.T) {
	t.Parallel()
	dropped, markDropped := context.WithCancel(deadline(t))
	// An election would leave writes in doubt, so the writers' load must not cause one.
	slowElections := func(cfg *embed.Config) { cfg.ElectionMs = 2000 }
	c := cluster(t, member.Config{Tune: slowElections, ServerOptions: []grpc.ServerOption{grpc.ChainUnaryInterceptor(
		func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			resp, err := handle(ctx, req)
			if err != nil && strings.Contains(err.Error(), "raft proposal dropped") {
				markDropped()
			}
			return resp, err
		})}})
	leader := c[0].Server()
	values := openMap(t, dial(t, c[0].Endpoint()))
	isolate(c[2], c[:2]...)
	before := leader.KV().Rev()

	var writes atomic.Int64
	var writers sync.WaitGroup
	for i := range 16 {
		writers.Go(func() {
			for dropped.Err() == nil && assert.NoError(t, errOf(values.Put(t.Context(), fmt.Sprint(i), ""))) {
				writes.Add(1)
			}
		})
	}
	_ = leader.MoveLeader(dropped, uint64(leader.MemberID()), uint64(c[2].Server().MemberID())) // waits until it is cancelled
	writers.Wait()
	require.ErrorIs(t, dropped.Err(), context.Canceled, "no proposal was dropped")
	require.Equal(t, before+writes.Load(), leader.KV().Rev(), "each write is applied once")
}

// openMap opens a cache that has only a map.
func openMap(t *testing.T, client *clientv3.Client) *cache.Map[string] {
	t.Helper()
	c, err := cache.Open(deadline(t), etcd.New(client, etcd.WithTimeout(patience)), prefix)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	m, err := cache.NewMap(c, "", cache.String())
	require.NoError(t, err)
	return m
}
