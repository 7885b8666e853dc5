package etcd_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// intercepted returns a store whose client makes each put with around.
func intercepted(t *testing.T, m *member.Member, around func(send func(...grpc.CallOption) error) error) *etcd.Store {
	interceptor := func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if method != methodPut {
			return invoke(ctx, method, req, reply, conn, opts...)
		}
		return around(func(more ...grpc.CallOption) error {
			return invoke(ctx, method, req, reply, conn, append(opts, more...)...)
		})
	}
	return etcd.New(dialWith(t, clientv3.Config{Endpoints: []string{m.Endpoint()}, DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(interceptor)}}))
}

// describedPut has a reply that holds the key's previous value.
func describedPut(size int) store.Txn {
	return store.Txn{Puts: []store.Put{{Key: "p/a", Value: make([]byte, size)}}, Describe: []string{"p/a"}}
}

func TestE13_AReplyThatIsTooLargeLeavesTheOutcomeUnknown(t *testing.T) {
	t.Parallel()
	const limit = 1000
	plain, limited := serve(t), serve(t, grpc.MaxSendMsgSize(limit))
	for m, s := range map[*member.Member]*etcd.Store{
		plain:   intercepted(t, plain, func(send func(...grpc.CallOption) error) error { return send(grpc.MaxCallRecvMsgSize(limit)) }),
		limited: direct(t, limited),
	} {
		writer := direct(t, m)
		for size := 2 * limit; size < 2*limit+64; size++ { // one of these requests is just as long as its reply
			before := put(t, writer, "p/a", strings.Repeat("v", 2*limit))
			_, err := s.Commit(t.Context(), describedPut(size))
			require.EqualValues(t, before+1, m.Server().KV().Rev())
			requireUnknown(t, err)
			require.NotErrorIs(t, err, store.ErrTooLarge)
		}
	}

	s := intercepted(t, plain, func(send func(...grpc.CallOption) error) error { return send(grpc.MaxCallSendMsgSize(limit)) })
	_, err := s.Commit(t.Context(), describedPut(limit))
	require.ErrorIs(t, err, store.ErrTooLarge, "a request that is too large is not sent")
	require.NotErrorIs(t, err, store.ErrUnknownOutcome)
}

func TestE13_AReplyThatCannotBeReadLeavesTheOutcomeUnknown(t *testing.T) {
	t.Parallel()
	s := direct(t, serve(t, onUnary(methodPut, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		_, _ = handle(ctx, req)
		return nil, status.Error(codes.Unimplemented, `grpc: Decompressor is not installed for grpc-encoding "zstd"`)
	})))
	_, err := s.Commit(t.Context(), putTxn("p/a", ""))
	requireUnknown(t, err)
}

// clientv3 sends a request again after this error.
func TestE13_AWriteWhoseReplyAnInterceptorLosesIsNotSentAgain(t *testing.T) {
	t.Parallel()
	m := serve(t)
	var lost atomic.Bool
	s := intercepted(t, m, func(send func(...grpc.CallOption) error) error {
		err := send()
		if lost.CompareAndSwap(false, true) {
			return rpctypes.ErrGRPCDeadlineExceeded
		}
		return err
	})
	_, err := s.Commit(t.Context(), putTxn("p/a", ""))
	require.EqualValues(t, 2, m.Server().KV().Rev(), "it is applied once")
	requireUnknown(t, err)
}

// Unlike ZooKeeper, etcd measures a request as it logs it, and logs the deletion of a
// range or of a lease as that request, however many keys go.
func TestTheLargestCommitsAreReplicatedAndSurviveARestart(t *testing.T) {
	c := cluster(t)
	s := etcd.New(dial(t, c[0].Endpoint()), etcd.WithTimeout(patience))
	lease, err := s.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: 10 * patience})
	require.NoError(t, err)
	longest := func(first string) string {
		return first + strings.Repeat("k", s.Limits().MaxBytes-putTxn(first, "").Size())
	}
	commit(t, s, putTxn(longest("p/a"), ""))
	for _, first := range []string{"p/b", "p/c"} {
		commit(t, s, store.Txn{Puts: []store.Put{{Key: longest(first), Lease: lease.ID}}})
	}
	_, err = s.Lease(t.Context(), store.LeaseRequest{Op: store.Revoke, ID: lease.ID})
	require.NoError(t, err)

	c[1].Stop()
	require.NoError(t, c[1].Start(t.Context()))
	keys, err := readKeys(t.Context(), etcd.New(dial(t, c[1].Endpoint()), etcd.WithTimeout(patience)), prefix)
	require.NoError(t, err)
	require.True(t, len(keys) == 1 && keys[0] == longest("p/a"), "%d keys", len(keys))
}
