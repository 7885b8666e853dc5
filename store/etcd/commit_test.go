package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

func requireUnknown(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, store.ErrUnknownOutcome)
	require.NotErrorIs(t, err, store.ErrUnavailable)
}

func TestCommitIsNotResent(t *testing.T) {
	t.Parallel()
	var failure atomic.Pointer[error] // replaces the next reply
	var applied atomic.Int32
	fail := func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		resp, err := handle(ctx, req)
		applied.Add(1)
		if f := failure.Swap(nil); f != nil {
			return nil, *f
		}
		return resp, err
	}
	client := dial(t, serve(t, onUnary(methodTxn, fail), onUnary(methodPut, fail)).Endpoint())

	failure.Store(&rpctypes.ErrGRPCDeadlineExceeded)
	_, err := client.Txn(t.Context()).Then(clientv3.OpPut("p/a", "1")).Commit()
	require.NoError(t, err)
	require.EqualValues(t, 2, applied.Swap(0), "clientv3 resends")

	for _, f := range []error{rpctypes.ErrGRPCDeadlineExceeded, rpctypes.ErrGRPCCanceled, rpctypes.ErrGRPCTimeout, rpctypes.ErrGRPCNoSpace, errors.New("new")} {
		for _, stats := range [][]string{{"p/b"}, {"p/a"}} { // a transaction, and a lone put
			failure.Store(&f)
			_, err = etcd.New(client).Commit(t.Context(), store.Txn{Puts: []store.Put{{Key: "p/a"}}, Describe: stats})
			requireUnknown(t, err)
			require.ErrorContains(t, err, rpctypes.ErrorDesc(f))
			require.EqualValues(t, 1, applied.Swap(0), f)
		}
	}
}

func TestX2_LostReplyIsUnknown(t *testing.T) {
	t.Parallel()
	m := serve(t)
	w := watch(t, direct(t, m))
	for i, end := range []string{"timeout", "cancel", "cut", "close"} {
		p := link(t, m)
		client := dial(t, p.Addr())
		s := etcd.New(client, etcd.WithTimeout(time.Second))
		before := put(t, direct(t, m), "other", "")
		_, err := client.Get(t.Context(), "connect")
		require.NoError(t, err)

		p.DropReplies()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		result := make(chan error)
		go func() {
			_, err := s.Commit(ctx, putTxn("p/"+end, "1"))
			result <- err
		}()
		requireEvents(t, w, before+1, "p/"+end)
		[]func(){func() {}, cancel, p.Heal, func() { client.Close() }}[i]()
		err = <-result
		requireUnknown(t, err)
		require.Equal(t, end == "cancel", errors.Is(err, context.Canceled), err)
		require.EqualValues(t, before+1, m.Server().KV().Rev())
	}
}

func TestCommitIsResentIfTurnedAway(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	s := direct(t, serve(t, onUnary(methodPut, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		if calls.Add(1) == 1 {
			return nil, rpctypes.ErrGRPCNoLeader
		}
		return handle(ctx, req)
	})))
	require.EqualValues(t, 2, put(t, s, "p/a", "1"))
	require.EqualValues(t, 2, calls.Load())
}

func TestDefaultLimitsAreAccepted(t *testing.T) {
	m := serve(t)
	s := direct(t, m)
	limits := s.Limits()
	lease, err := s.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
	require.NoError(t, err)
	var many store.Txn
	for i := range limits.MaxOps {
		key := fmt.Sprint(strings.Repeat("k", 1000), i)
		many.Guards = append(many.Guards, store.Guard{Key: key, Condition: store.Absent})
		many.Puts = append(many.Puts, store.Put{Key: key, Lease: lease.ID})
	}
	for _, txn := range []store.Txn{putTxn("k", ""), many} {
		txn.Puts[0].Value = make([]byte, limits.MaxBytes-txn.Size())
		commit(t, s, txn)
	}

	// Limits above the server's draw its own refusals, and gRPC's.
	s = etcd.New(dial(t, m.Endpoint()), etcd.WithLimits(store.Limits{MaxOps: 1000, MaxBytes: 8 << 20}))
	many.Describe = []string{"one too many"}
	for _, txn := range []store.Txn{many, putTxn("k", strings.Repeat("v", 1536<<10)), putTxn("k", strings.Repeat("v", 3<<20))} {
		_, err := s.Commit(t.Context(), txn)
		require.ErrorIs(t, err, store.ErrTooLarge)
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
	}
}

func TestX1_FullQuotaIsUnknown(t *testing.T) {
	s := direct(t, serveWith(t, member.Config{Tune: func(cfg *embed.Config) { cfg.QuotaBackendBytes = 256 << 10 }}))
	_, err := s.Commit(t.Context(), putTxn("p/a", strings.Repeat("v", 512<<10)))
	requireUnknown(t, err)
	require.ErrorIs(t, err, rpctypes.ErrNoSpace)
}

func TestDeleteOfEveryKey(t *testing.T) {
	t.Parallel()
	s := direct(t, serve(t))
	put(t, s, "\x00", "")
	put(t, s, "\xff\xff", "")
	result, err := s.Commit(t.Context(), store.Txn{Deletes: []store.Range{{Prefix: true}}})
	require.NoError(t, err)
	require.EqualValues(t, 2, result.Deleted)
}

func TestRevokeWhoseReplyIsLostSucceeds(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	s := direct(t, serve(t, onUnary(methodLeaseRevoke, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		resp, err := handle(ctx, req)
		if calls.Add(1) == 1 {
			return nil, rpctypes.ErrGRPCTimeout
		}
		return resp, err
	})))
	lease, err := s.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
	require.NoError(t, err)
	_, err = s.Lease(t.Context(), store.LeaseRequest{Op: store.Revoke, ID: lease.ID})
	require.NoError(t, err)
}

func TestLonePutDescribesItsKey(t *testing.T) {
	t.Parallel()
	s := direct(t, serve(t))
	txn := store.Txn{Puts: []store.Put{{Key: "p/a"}}, Describe: []string{"p/a"}}
	for rev := store.Revision(2); rev <= 4; rev++ {
		result, err := s.Commit(t.Context(), txn)
		require.NoError(t, err)
		require.Equal(t, store.Result{Revision: rev, Described: []store.KeyValue{{Key: "p/a", Created: 2, Modified: rev}}}, result)
	}
	txn.Puts[0].Lease = 1
	_, err := s.Commit(t.Context(), txn)
	require.ErrorIs(t, err, store.ErrLeaseNotFound)
}

// Each refusal takes three fifths of the timeout, so the second comes after it.
func TestTheLastAttemptMayFinishSoThatARefusedWriteIsNotInDoubt(t *testing.T) {
	t.Parallel()
	const timeout = 5 * time.Second
	refuse := func(context.Context, any, grpc.UnaryHandler) (any, error) {
		time.Sleep(timeout * 3 / 5)
		return nil, rpctypes.ErrGRPCNoLeader
	}
	client := dial(t, serve(t, onUnary(methodTxn, refuse)).Endpoint())
	_, err := etcd.New(client, etcd.WithTimeout(timeout)).Commit(t.Context(), store.Txn{Deletes: []store.Range{{Key: "p/a"}}})
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.ErrorContains(t, err, "no leader")
}
