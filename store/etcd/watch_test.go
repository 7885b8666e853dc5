package etcd_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// onWatch passes each response of the nth watch stream, from 1, through pass.
func onWatch(streams *atomic.Int32, pass func(ctx context.Context, n int32, resp *pb.WatchResponse) bool) grpc.ServerOption {
	return onStream(methodWatch, func(ss grpc.ServerStream, handle func(grpc.ServerStream) error) error {
		n := streams.Add(1)
		return handle(filtered[*pb.WatchResponse]{ss, func(resp *pb.WatchResponse) bool { return pass(ss.Context(), n, resp) }})
	})
}

func TestWatchResumesDespiteGRPCBackoff(t *testing.T) {
	t.Parallel()
	var streams, replayed atomic.Int32
	m := serve(t, onWatch(&streams, func(_ context.Context, n int32, resp *pb.WatchResponse) bool {
		if n > 1 {
			replayed.Add(int32(len(resp.Events)))
		}
		return true
	}))
	p, writer := link(t, m), direct(t, m)
	never := grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: time.Hour, MaxDelay: time.Hour}})
	client := dialWith(t, clientv3.Config{Endpoints: []string{p.Addr()}, DialOptions: []grpc.DialOption{never}})
	w := watch(t, etcd.New(client))
	requireEvents(t, w, put(t, writer, "p/a", "1"), "p/a")

	p.Cut()
	for conn := client.ActiveConnection(); conn.GetState() != connectivity.TransientFailure; {
		conn.Connect()
		conn.WaitForStateChange(t.Context(), connectivity.Connecting)
	}
	revs := []store.Revision{put(t, writer, "p/b", "1"), put(t, writer, "p/c", "1")}
	p.Heal()
	for _, rev := range revs { // etcd sends these and a repeat of p/a in one response
		b, err := w.Next()
		require.NoError(t, err)
		require.Equal(t, rev, b.Revision)
		require.Len(t, b.Events, 1)
	}
	require.EqualValues(t, 3, replayed.Load(), "the stream resumes at the last revision, not after it")
}

func TestW1_IdleWatchSurvivesRestart(t *testing.T) {
	t.Parallel()
	m := serve(t)
	s := direct(t, m)
	w := verifying(t, s)
	m.Stop()
	require.NoError(t, m.Start(t.Context()))
	// Another client writes. Until s notices that its connection is gone, its outcome would be unknown.
	requireEvents(t, w, put(t, direct(t, m), "other", ""))
}

func TestW2_DeleteAtCompaction(t *testing.T) {
	t.Parallel()
	m := serve(t)
	p, client := link(t, m), dial(t, m.Endpoint())
	put(t, etcd.New(client), "p/a", "1")
	w := verifying(t, etcd.New(dial(t, p.Addr())))
	p.Cut()
	rev := commit(t, etcd.New(client), store.Txn{Deletes: []store.Range{prefix}})
	require.NoError(t, backend(client).Compact(t.Context(), rev))
	p.Heal()
	_, err := follow(w, rev)
	require.ErrorIs(t, err, store.ErrCompacted)
}

func TestW8_CompactionOfOtherPrefixesNeedsNoReload(t *testing.T) {
	t.Parallel()
	m := serve(t)
	p, client := link(t, m), dial(t, m.Endpoint())
	writer := etcd.New(client)
	put(t, writer, "p/a", "1")
	w := verifying(t, etcd.New(dial(t, p.Addr())))
	rev := put(t, writer, "other", "")
	requireEvents(t, w, rev)
	require.NoError(t, backend(client).Compact(t.Context(), rev))
	p.Cut()
	rev = put(t, writer, "p/b", "1")
	p.Heal()
	requireEvents(t, w, rev, "p/b")
}

func TestE12_WatchJudgesVersion(t *testing.T) {
	t.Parallel()
	var version atomic.Pointer[string]
	client := dial(t, serve(t, onUnary(methodStatus, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		resp, err := handle(ctx, req)
		if err == nil {
			resp.(*pb.StatusResponse).Version = *version.Load()
		}
		return resp, err
	})).Endpoint())

	for _, v := range []string{"3.4.23", "3.5.12", "unknown"} {
		version.Store(&v)
		_, err := etcd.New(client).Watch(t.Context(), store.WatchRequest{})
		require.ErrorContains(t, err, v)
		require.ErrorContains(t, err, "3.5.13")
		require.NotErrorIs(t, err, store.ErrUnavailable)
	}
	for v, warnings := range map[string]int{"3.5.13": 1, "3.5.27": 1, "3.5.28": 0, "3.6.0": 1, "3.6.8": 1, "3.6.9": 0, "3.7.0": 0, "3.10.0-rc.1": 0} {
		version.Store(&v)
		var log bytes.Buffer
		s := etcd.New(client, etcd.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		watch(t, s).Close()
		watch(t, s).Close()
		require.Equal(t, warnings, strings.Count(log.String(), "upgrade"), v)
	}
}

func TestWatchRefusesGRPCProxy(t *testing.T) {
	t.Parallel()
	// The front server hands its watches to etcd's own proxy.
	upstream := dial(t, serve(t).Endpoint())
	proxy, stopped := grpcproxy.NewWatchProxy(upstream.Ctx(), zap.NewNop(), upstream)
	front := serve(t, onStream(methodWatch, func(ss grpc.ServerStream, _ func(grpc.ServerStream) error) error {
		return proxy.Watch(&grpc.GenericServerStream[pb.WatchRequest, pb.WatchResponse]{ServerStream: ss})
	}))
	_, err := direct(t, front).Watch(t.Context(), store.WatchRequest{Prefix: prefix.Key})
	require.ErrorContains(t, err, "gRPC proxy")
	require.NotErrorIs(t, err, store.ErrUnavailable)
	front.Stop()
	upstream.Close()
	<-stopped
}

func TestWatchNeverStepsBackAndRepeatsRequests(t *testing.T) {
	t.Parallel()
	var streams, marks atomic.Int32
	s := direct(t, serve(t, onWatch(&streams, func(_ context.Context, _ int32, resp *pb.WatchResponse) bool {
		if resp.Created || resp.Header.Revision < 3 {
			return true
		}
		n := marks.Add(1)
		if n == 2 {
			resp.Header.Revision = 1 // as from a member that lags
		}
		return n != 1
	})))
	put(t, s, "other", "")
	w := watch(t, s)
	rev := put(t, s, "other", "")
	w.Want(rev)
	b, err := w.Next()
	require.NoError(t, err)
	require.Equal(t, rev, b.Revision)
	require.EqualValues(t, 1, streams.Load())
}

// pinged returns an option that closes done at the nth probe of the store.
func pinged(n int32, done chan<- struct{}) grpc.ServerOption {
	var pings atomic.Int32
	return onUnary(methodRange, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		if r := req.(*pb.RangeRequest); r.CountOnly && r.RangeEnd == nil && pings.Add(1) == n {
			close(done)
		}
		return handle(ctx, req)
	})
}

func TestSlowResponseKeepsItsStream(t *testing.T) {
	t.Parallel()
	var streams atomic.Int32
	checked := make(chan struct{})
	s := direct(t, serve(t, pinged(2, checked), onWatch(&streams, func(ctx context.Context, _ int32, resp *pb.WatchResponse) bool {
		if len(resp.Events) > 0 {
			select {
			case <-checked:
			case <-ctx.Done():
			}
		}
		return true
	})))
	w := watch(t, s)
	requireEvents(t, w, put(t, s, "p/a", "1"), "p/a")
	require.EqualValues(t, 1, streams.Load())
}

func TestDeadStreamIsReplaced(t *testing.T) {
	t.Parallel()
	var streams atomic.Int32
	m := serve(t, onWatch(&streams, func(_ context.Context, n int32, resp *pb.WatchResponse) bool {
		return n > 1 || resp.Header.Revision == 1
	}))
	w := verifying(t, etcd.New(dial(t, m.Endpoint()), etcd.WithTimeout(time.Second)))
	requireEvents(t, w, put(t, direct(t, m), "p/a", "1"), "p/a")
}

func TestFarWantKeepsItsStream(t *testing.T) {
	t.Parallel()
	var streams, responses atomic.Int32
	checked := make(chan struct{})
	m := serve(t, pinged(4, checked), onWatch(&streams, func(context.Context, int32, *pb.WatchResponse) bool {
		responses.Add(1)
		return true
	}))
	w, writer := watch(t, etcd.New(dial(t, m.Endpoint()), etcd.WithTimeout(time.Second))), direct(t, m)
	next := make(chan error, 1)
	go func() {
		_, err := w.Next()
		next <- err
	}()
	// A want lapses after five seconds, which the checks may take on a busy machine.
	for waiting := true; waiting; {
		w.Want(1 << 60)
		select {
		case <-checked:
			waiting = false
		case err := <-next:
			require.FailNow(t, "the watch ended or moved", "%v", err)
		case <-time.After(4 * time.Second):
		}
	}
	require.Less(t, responses.Load(), int32(100), "requests back off")
	w.Want(put(t, writer, "other", ""))
	require.NoError(t, <-next)
	require.EqualValues(t, 1, streams.Load())
}
