package etcd_test

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

func cluster(t *testing.T, opts ...grpc.ServerOption) member.Cluster {
	t.Helper()
	testmain.NeedServer(t)
	c, err := member.StartCluster(t.Context(), 3, member.Config{Dir: t.TempDir(), NoFsync: true, ServerOptions: opts})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// dialAll returns a client that is connected to every member, and the proxies
// in between, by member ID.
func dialAll(t *testing.T, c member.Cluster) (*clientv3.Client, map[uint64]*proxy.Proxy) {
	t.Helper()
	links := map[uint64]*proxy.Proxy{}
	var endpoints []string
	for _, m := range c {
		p := link(t, m)
		links[uint64(memberID(m))], endpoints = p, append(endpoints, p.Addr())
	}
	client := dial(t, endpoints...)
	for seen := map[uint64]bool{}; len(seen) < len(c); {
		resp, err := client.Get(t.Context(), "k")
		require.NoError(t, err)
		seen[resp.Header.MemberId] = true
	}
	return client, links
}

// The timeout is longer than the test may take, so nothing here waits for it.
func TestW3_FrozenMemberIsAvoided(t *testing.T) {
	var streams atomic.Int32
	var watched atomic.Uint64
	c := cluster(t, onWatch(&streams, func(_ context.Context, _ int32, resp *pb.WatchResponse) bool {
		if !resp.Created {
			watched.Store(resp.Header.MemberId)
		}
		return true
	}))
	client, links := dialAll(t, c)
	w := verifying(t, etcd.New(client, etcd.WithTimeout(time.Hour)))
	links[watched.Load()].Blackhole()
	requireEvents(t, w, put(t, direct(t, c[0]), "p/a", "1"), "p/a")

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	s := etcd.New(client, etcd.WithTimeout(time.Hour))
	for range 6 {
		keys, err := readKeys(ctx, s, prefix)
		require.NoError(t, err)
		require.Equal(t, []string{"p/a"}, keys)
	}
	for range 6 { // cannot be hedged, so they rely on what the reads found out
		_, err := s.Commit(ctx, putTxn("other", ""))
		require.NoError(t, err)
	}
}

func TestGuardsAloneAreLinearizable(t *testing.T) {
	c := cluster(t)
	// Going through another server skips the member's check that it has a leader.
	front := serve(t, onUnary(methodTxn, func(ctx context.Context, req any, _ grpc.UnaryHandler) (any, error) {
		return c[0].Server().Txn(ctx, req.(*pb.TxnRequest))
	}))
	c[1].Stop()
	c[2].Stop()
	client := dial(t, front.Endpoint())

	_, err := client.Txn(t.Context()).If(clientv3.Compare(clientv3.CreateRevision("k"), "=", 0)).Commit()
	require.NoError(t, err, "etcd answers bare comparisons without a quorum")
	guard := store.Txn{Guards: []store.Guard{{Key: "k", Condition: store.Absent}}}
	_, err = etcd.New(client, etcd.WithTimeout(500*time.Millisecond)).Commit(t.Context(), guard)
	require.ErrorIs(t, err, store.ErrUnavailable)
}

func TestW3_LeaderlessMemberGivesNoWatchAndTakesNoWrite(t *testing.T) {
	t.Parallel()
	c := cluster(t)
	client := dial(t, c[0].Endpoint())
	logged := make(chan struct{})
	var once sync.Once
	log := slog.New(slog.NewTextHandler(writerFunc(func() { once.Do(func() { close(logged) }) }), nil))
	w := watch(t, etcd.New(client, etcd.WithLogger(log)))
	ended := make(chan error, 1)
	go func() {
		_, err := w.Next()
		ended <- err
	}()
	c[1].Stop()
	c[2].Stop()
	select {
	case <-logged: // the member has ended the stream
	case err := <-ended:
		t.Fatalf("the watch was not interrupted: %v", err)
	}
	_, err := etcd.New(client, etcd.WithTimeout(500*time.Millisecond)).Commit(t.Context(), putTxn("p/a", "1"))
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.ErrorContains(t, err, "no leader")
	w.Close()
	require.ErrorIs(t, <-ended, store.ErrClosed)
}

type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}
