package etcd_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/version"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// withoutRangeStream makes a server answer as those before 3.7 do.
var withoutRangeStream = onStream(methodRangeStream, func(grpc.ServerStream, func(grpc.ServerStream) error) error {
	return status.Error(codes.Unimplemented, "unknown method")
})

func hasRangeStream(server string) bool {
	return !slices.Contains([]string{"3.5", "3.6"}, version.Cluster(server))
}

func singles(keys []string) (ranges []store.Range) {
	for _, key := range keys {
		ranges = append(ranges, store.Range{Key: key})
	}
	return ranges
}

func TestW9_LargeValuesComeInBoundedPages(t *testing.T) {
	s := direct(t, serve(t, withoutRangeStream))
	w := watch(t, s)
	// Small values come first, so that the estimate of a page is far off.
	want := []string{"p/"}
	put(t, s, want[0], "")
	for i := range 15 {
		want = append(want, "p/!"+string(rune('a'+i)))
		put(t, s, want[i+1], "")
	}
	want = append(want, fill(t, s, 34, 1<<20)...)
	requireEvents(t, w, put(t, s, "other", ""), want...)

	for _, ranges := range [][]store.Range{{prefix}, singles(want)} {
		var got []string
		for page, err := range s.Read(t.Context(), store.ReadRequest{Ranges: ranges}) {
			require.NoError(t, err)
			size := 0
			for _, kv := range page.KVs {
				got, size = append(got, kv.Key), size+len(kv.Value)
			}
			require.LessOrEqual(t, size, 4<<20)
		}
		require.Equal(t, want, got)
	}
}

func TestScanKeepsItsRevision(t *testing.T) {
	t.Parallel()
	var streams atomic.Int32
	breaking := onStream(methodRangeStream, func(ss grpc.ServerStream, handle func(grpc.ServerStream) error) error {
		if streams.Add(1) > 1 {
			return handle(ss)
		}
		chunks := 0
		_ = handle(filtered[any]{ss, func(any) bool { chunks++; return chunks <= 2 }})
		return status.Error(codes.Unavailable, "broken")
	})
	for _, opt := range []grpc.ServerOption{withoutRangeStream, breaking} {
		s := direct(t, serve(t, opt))
		want := fill(t, s, 1500, 10)
		var got []string
		for page, err := range s.Read(t.Context(), store.ReadRequest{Ranges: []store.Range{prefix}}) {
			require.NoError(t, err)
			commit(t, s, store.Txn{Deletes: []store.Range{prefix}})
			for _, kv := range page.KVs {
				got = append(got, kv.Key)
			}
		}
		require.Equal(t, want, got)
	}
	if hasRangeStream(version.Version) {
		require.EqualValues(t, 2, streams.Load())
	}
}

// This runs on the binary that METACACHE_ETCD names, if it is set, so that a client
// that has no RangeStream can meet a server that has.
func TestScanStreamsIfTheServerCan(t *testing.T) {
	t.Parallel()
	var pages, streams atomic.Int32
	client := dialWith(t, clientv3.Config{Endpoints: []string{chosenServer(t)}, DialOptions: []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			err := invoke(ctx, method, req, reply, conn, opts...)
			if page, ok := reply.(*pb.RangeResponse); ok && len(page.Kvs) > 0 {
				pages.Add(1)
			}
			return err
		}),
		grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			if method == methodRangeStream {
				streams.Add(1)
			}
			return open(ctx, desc, conn, method, opts...)
		}),
	}})
	s := etcd.New(client)
	want := fill(t, s, 1500, 10)
	got, err := readKeys(t.Context(), s, prefix)
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.Positive(t, streams.Load())

	server, err := client.Status(t.Context(), client.Endpoints()[0])
	require.NoError(t, err)
	if hasRangeStream(server.Version) {
		require.EqualValues(t, 1, pages.Load(), "all but the first page is streamed")
	} else {
		require.Greater(t, pages.Load(), int32(1))
	}
}

func TestSlowConsumerIsNoTimeout(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	m := serve(t)
	n := len(fill(t, direct(t, m), 1500, 10))
	pages := 0
	for page, err := range etcd.New(dial(t, m.Endpoint()), etcd.WithTimeout(timeout)).Read(t.Context(), store.ReadRequest{Ranges: []store.Range{prefix}}) {
		require.NoError(t, err)
		n -= len(page.KVs)
		if pages++; pages == 2 { // the first from the stream
			time.Sleep(timeout * 3 / 2)
		}
	}
	require.Zero(t, n)
}

func TestSlowReadOutlivesTheTimeout(t *testing.T) {
	t.Parallel()
	var probes atomic.Int32
	overdue := make(chan struct{})
	m := serve(t, onUnary(methodRange, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		if !req.(*pb.RangeRequest).CountOnly {
			select {
			case <-overdue:
			case <-ctx.Done():
			}
		} else if probes.Add(1) == 6 { // four to a timeout
			close(overdue)
		}
		return handle(ctx, req)
	}))
	put(t, direct(t, m), "p/a", "1")
	keys, err := readKeys(t.Context(), etcd.New(dial(t, m.Endpoint()), etcd.WithTimeout(time.Second)), prefix)
	require.NoError(t, err)
	require.Equal(t, []string{"p/a"}, keys)
}

func TestKeysShareRoundTrips(t *testing.T) {
	t.Parallel()
	var txns atomic.Int32
	s := direct(t, serve(t, onUnary(methodTxn, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		txns.Add(1)
		return handle(ctx, req)
	})))
	want := fill(t, s, 300, 10)
	txns.Store(0)
	got, err := readKeys(t.Context(), s, singles(want)...)
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.EqualValues(t, 3, txns.Load())
}
