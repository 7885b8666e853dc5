package etcd_test

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// serveForeign starts a cluster with an ID of its own, and takes it to rev.
func serveForeign(t *testing.T, rev store.Revision) *member.Member {
	t.Helper()
	m := serveWith(t, member.Config{Tune: func(cfg *embed.Config) { cfg.InitialClusterToken = "foreign" }})
	for s := direct(t, m); store.Revision(m.Server().KV().Rev()) < rev; {
		put(t, s, "p/foreign", "")
	}
	return m
}

// awaitMembers returns once client has had an answer from n different servers.
func awaitMembers(t *testing.T, client *clientv3.Client, n int) {
	t.Helper()
	for seen := map[uint64]bool{}; len(seen) < n; {
		resp, err := client.Get(t.Context(), "k")
		require.NoError(t, err)
		seen[resp.Header.MemberId] = true
	}
}

// connected returns a client that has a connection to each endpoint. A store that
// compares endpoints gives the slower ones little time, which dialing must not use up.
func connected(t *testing.T, endpoints ...string) *clientv3.Client {
	t.Helper()
	client := dial(t, endpoints...)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for seen := map[string]bool{}; len(seen) < len(endpoints); {
		var p peer.Peer
		_, err := pb.NewKVClient(client.ActiveConnection()).Range(ctx, &pb.RangeRequest{Key: []byte("k")}, grpc.Peer(&p), grpc.WaitForReady(true))
		require.NotNil(t, p.Addr, err) // a refusal shows a connection too
		seen[p.Addr.String()] = true
	}
	return client
}

// callUntilLogged repeats call until the log says text of an endpoint. No fixed number of calls
// would do: one that is slow to answer its check is avoided for a while, and so not found out.
func callUntilLogged(t *testing.T, log *logBuffer, text string, call func()) {
	t.Helper()
	for start := time.Now(); !strings.Contains(log.String(), text); {
		require.Less(t, time.Since(start), patience, "%q is not logged", text)
		call()
	}
}

func TestE3_AnEndpointBeginsToLeadToAnotherCluster(t *testing.T) {
	t.Parallel()
	// Whatever is sent first meets the new connection before anything else has.
	calls := map[string]func(*testing.T, store.Store, store.Lease){
		"write": func(t *testing.T, s store.Store, _ store.Lease) { put(t, s, "other", "") },
		"read": func(t *testing.T, s store.Store, _ store.Lease) {
			for page, err := range s.Read(t.Context(), store.ReadRequest{Ranges: []store.Range{prefix}, Revision: 2}) {
				require.NoError(t, err)
				require.Equal(t, "p/a", page.KVs[0].Key)
			}
		},
		"renew": func(t *testing.T, s store.Store, lease store.Lease) {
			_, err := s.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: lease.ID})
			require.NoError(t, err)
		},
	}
	for state, foreignRev := range map[string]store.Revision{"empty": 1, "ahead": 30} {
		for first := range calls {
			t.Run(state+"/"+first, func(t *testing.T) {
				home, foreign := serve(t), serveForeign(t, foreignRev)
				good, bad := link(t, home), link(t, home)
				var log logBuffer
				client := connected(t, good.Addr(), bad.Addr())
				s := etcd.New(client, log.option())
				put(t, s, "p/a", "")
				lease, err := s.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
				require.NoError(t, err)
				w := verifying(t, s)

				bad.Switch(foreign.Endpoint())
				awaitMembers(t, client, 2)
				for range 4 {
					calls[first](t, s, lease)
				}
				good.Switch(home.Endpoint())
				awaitMembers(t, client, 2)
				for _, call := range calls {
					for range 4 {
						call(t, s, lease)
					}
				}
				requireEvents(t, w, put(t, s, "p/b", ""), "p/b")
				callUntilLogged(t, &log, "endpoint="+bad.Addr(), func() { calls["read"](t, s, lease) })
				require.EqualValues(t, foreignRev, foreign.Server().KV().Rev(), "nothing is written there")
				require.Equal(t, 1, strings.Count(log.String(), "endpoint="+bad.Addr()+" cluster="+foreign.Server().Cluster().ID().String()), log.String())
			})
		}
	}
}

func TestE3_ANewClusterIsAdoptedOnlyOnceEveryEndpointLeadsToIt(t *testing.T) {
	t.Parallel()
	home, foreign := serve(t), serveForeign(t, 10)
	a, b := link(t, home), link(t, home)
	s := etcd.New(connected(t, a.Addr(), b.Addr()))
	put(t, s, "p/a", "")
	w := verifying(t, s)

	a.Cut()
	b.Switch(foreign.Endpoint())
	_, err := readKeys(t.Context(), s, prefix)
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.ErrorContains(t, err, b.Addr()+" leads to "+foreign.Server().Cluster().ID().String())

	a.Switch(foreign.Endpoint())
	a.Heal()
	_, err = w.Next()
	require.ErrorIs(t, err, store.ErrRestored)
	w.Close()
	require.EqualValues(t, 11, put(t, s, "p/a", ""))
}

func TestE3_AWriteMeantForTheOldClusterIsNotSentToTheNew(t *testing.T) {
	t.Parallel()
	home, foreign := serve(t), serveForeign(t, 1)
	p := link(t, home)
	client := dial(t, p.Addr())
	s := etcd.New(client)
	put(t, s, "p/a", "")
	p.Switch(foreign.Endpoint())
	awaitMembers(t, client, 1)
	_, err := s.Commit(t.Context(), putTxn("p/a", ""))
	require.ErrorIs(t, err, store.ErrRestored)
	require.NotErrorIs(t, err, store.ErrUnknownOutcome)
	require.EqualValues(t, 2, put(t, s, "p/a", ""))
}

func TestE3_EndpointsOfTwoClustersFromTheStart(t *testing.T) {
	t.Parallel()
	home, foreign := serve(t), serveForeign(t, 1)
	client := dial(t, foreign.Endpoint(), home.Endpoint())
	awaitMembers(t, client, 2)
	for _, err := range callAll(t.Context(), etcd.New(client)) {
		require.ErrorContains(t, err, "different clusters")
		require.ErrorContains(t, err, foreign.Endpoint())
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
	}

	s := etcd.New(connected(t, foreign.Endpoint(), home.Endpoint(), link(t, home).Addr()))
	for range 6 {
		put(t, s, "p/a", "")
	}
	require.EqualValues(t, 7, home.Server().KV().Rev(), "a majority of endpoints decides")
	require.EqualValues(t, 1, foreign.Server().KV().Rev())
}

// A forwarded connection has the remote address of a forward proxy.
type forwarded struct {
	net.Conn
	proxy net.Addr
}

func (f forwarded) RemoteAddr() net.Addr { return f.proxy }

// The timeout is longer than the test may take, so nothing here waits for it.
func TestE4_AFrozenMemberIsAvoidedBehindAForwardProxy(t *testing.T) {
	t.Parallel()
	m := serve(t)
	frozen, proxy := link(t, m), &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 3128} // never dialed
	var used sync.Map
	client := dialWith(t, clientv3.Config{
		Endpoints: []string{frozen.Addr(), link(t, m).Addr(), link(t, m).Addr()},
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			if err != nil {
				return nil, err
			}
			used.Store(addr, conn.LocalAddr())
			return forwarded{conn, proxy}, nil
		})},
	})
	for reached := false; !reached; {
		var p peer.Peer
		_, err := pb.NewKVClient(client.ActiveConnection()).Range(t.Context(), &pb.RangeRequest{Key: []byte("k")}, grpc.Peer(&p), grpc.WaitForReady(true))
		require.NoError(t, err)
		local, _ := used.Load(frozen.Addr())
		reached = local == p.LocalAddr
	}
	s := etcd.New(client, etcd.WithTimeout(time.Hour))
	put(t, s, "p/a", "")

	frozen.Blackhole()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for range 6 {
		_, err := readKeys(ctx, s, prefix)
		require.NoError(t, err)
	}
	for range 6 {
		_, err := s.Commit(ctx, putTxn("other", ""))
		require.NoError(t, err)
	}
}

func TestE12_OneOldMemberIsRefusedHoweverBusyTheClientIs(t *testing.T) {
	var old atomic.Uint64
	c := cluster(t, onUnary(methodStatus, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		resp, err := handle(ctx, req)
		if status, ok := resp.(*pb.StatusResponse); ok && err == nil && status.Header.MemberId == old.Load() {
			status.Version = "3.5.12"
		}
		return resp, err
	}))
	old.Store(uint64(memberID(c[1])))
	client, _ := dialAll(t, c)
	busy, stop := context.WithCancel(t.Context())
	var others sync.WaitGroup
	defer others.Wait()
	defer stop()
	others.Go(func() {
		for busy.Err() == nil {
			_, _ = client.Get(busy, "k", clientv3.WithSerializable()) // only takes turns from the store
		}
	})
	s := etcd.New(client)
	for range 15 {
		w, err := s.Watch(t.Context(), store.WatchRequest{Verifies: true})
		if err == nil {
			w.Close()
		}
		require.ErrorContains(t, err, "3.5.12 is too old")
	}
}

func TestAnEndpointThatIsNotEtcdIsNamedAndNotUsed(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	stranger := grpc.NewServer()
	var serving sync.WaitGroup
	serving.Go(func() { _ = stranger.Serve(listener) })
	defer serving.Wait()
	defer stranger.Stop()

	var log logBuffer
	s := etcd.New(connected(t, listener.Addr().String(), serve(t).Endpoint()), log.option())
	callUntilLogged(t, &log, listener.Addr().String(), func() {
		put(t, s, "p/k", "")
		keys, err := readKeys(t.Context(), s, prefix)
		require.NoError(t, err)
		require.Equal(t, []string{"p/k"}, keys)
	})
	require.Equal(t, 1, strings.Count(log.String(), "lacks etcd's API, and is not used; correct or remove it"))
}
