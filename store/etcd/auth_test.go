package etcd_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// serveWithAuth starts a server with the user app, who may touch only prefix.
func serveWithAuth(t *testing.T, opts ...grpc.ServerOption) (_ *member.Member, root *clientv3.Client) {
	t.Helper()
	m := serveWith(t, member.Config{ServerOptions: opts, Tune: func(cfg *embed.Config) { cfg.BcryptCost = 4 }})
	enableAuth(t, m.Endpoint())
	return m, dialWith(t, clientv3.Config{Endpoints: []string{m.Endpoint()}, Username: "root", Password: "secret"})
}

func enableAuth(t *testing.T, endpoint string) {
	t.Helper()
	ctx, admin := t.Context(), dial(t, endpoint)
	ok := func(_ any, err error) { t.Helper(); require.NoError(t, err) }
	for _, name := range []string{"root", "app"} {
		ok(admin.RoleAdd(ctx, name))
		ok(admin.UserAdd(ctx, name, "secret"))
		ok(admin.UserGrantRole(ctx, name, name))
	}
	ok(admin.RoleGrantPermission(ctx, "app", prefix.Key, clientv3.GetPrefixRangeEnd(prefix.Key), clientv3.PermissionType(clientv3.PermReadWrite)))
	ok(admin.AuthEnable(ctx))
}

func TestE1_RenewalsDoNotEachLogIn(t *testing.T) {
	t.Parallel()
	const sessions = 40
	var logins, renewals atomic.Int32
	allRefused, release := context.WithCancel(t.Context())
	defer release()
	counted := onStream(methodLeaseKeepAlive, func(ss grpc.ServerStream, handle func(grpc.ServerStream) error) error {
		err := handle(ss)
		if renewals.Add(1) == 2*sessions {
			release()
		}
		return err
	})
	m, root := serveWithAuth(t, counted, onUnary(methodAuthenticate, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		if logins.Add(1); renewals.Load() > 0 {
			<-allRefused.Done()
		}
		return handle(ctx, req)
	}))
	s := etcd.New(dialWith(t, clientv3.Config{Endpoints: []string{m.Endpoint()}, Username: "app", Password: "secret"}))
	logins.Store(0)
	var renew store.LeaseRequest
	for i := range sessions {
		lease, err := s.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
		require.NoError(t, err)
		commit(t, s, store.Txn{Puts: []store.Put{{Key: fmt.Sprint(prefix.Key, i), Lease: lease.ID}}})
		renew = store.LeaseRequest{Op: store.Renew, ID: lease.ID}
		renewed, err := s.Lease(t.Context(), renew)
		require.NoError(t, err)
		require.Equal(t, lease, renewed)
	}
	require.Zero(t, logins.Load())

	_, err := root.UserChangePassword(t.Context(), "app", "secret") // which ends its tokens
	require.NoError(t, err)
	var renewing sync.WaitGroup
	for range sessions {
		renewing.Go(func() {
			_, err := s.Lease(t.Context(), renew)
			assert.NoError(t, err)
		})
	}
	renewing.Wait()
	require.Positive(t, logins.Load())
	require.Less(t, logins.Load(), int32(sessions/4), "renewals share a login, unless it takes a second")
}

func TestE1_ARenewalThatIsRefusedAfterAnotherHasLoggedInDoesNotLogIn(t *testing.T) {
	t.Parallel()
	var logins, renewals atomic.Int32
	refused := make(chan struct{})
	loggedIn, release := context.WithCancel(t.Context())
	defer release()
	firstIsLate := onStream(methodLeaseKeepAlive, func(ss grpc.ServerStream, handle func(grpc.ServerStream) error) error {
		if renewals.Add(1) > 1 {
			return handle(ss)
		}
		close(refused)
		<-loggedIn.Done()
		return rpctypes.ErrGRPCInvalidAuthToken
	})
	m, root := serveWithAuth(t, firstIsLate, onUnary(methodAuthenticate, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
		logins.Add(1)
		return handle(ctx, req)
	}))
	s := etcd.New(dialWith(t, clientv3.Config{Endpoints: []string{m.Endpoint()}, Username: "app", Password: "secret"}))
	lease, err := s.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
	require.NoError(t, err)
	commit(t, s, store.Txn{Puts: []store.Put{{Key: prefix.Key + "a", Lease: lease.ID}}})
	_, err = root.UserChangePassword(t.Context(), "app", "secret") // which ends its tokens
	require.NoError(t, err)
	logins.Store(0)

	renew := func() {
		_, err := s.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: lease.ID})
		assert.NoError(t, err)
	}
	var late sync.WaitGroup
	late.Go(renew)
	<-refused
	renew()
	release()
	late.Wait()
	require.EqualValues(t, 1, logins.Load())
}

func TestW6_TokenEndsThenRoleIsRevoked(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	m, admin := serveWithAuth(t)
	ok := func(_ any, err error) { t.Helper(); require.NoError(t, err) }
	endTokens := func() { ok(admin.UserChangePassword(ctx, "app", "secret")) }

	p := link(t, m)
	s := etcd.New(dialWith(t, clientv3.Config{Endpoints: []string{p.Addr()}, Username: "app", Password: "secret"}))
	want := fill(t, s, 1100, 1) // enough to be streamed
	w := watch(t, s)

	endTokens()
	got, err := readKeys(ctx, s, prefix)
	require.NoError(t, err)
	require.Equal(t, want, got)
	endTokens()
	requireEvents(t, w, put(t, s, "p/a", "1"), "p/a")
	endTokens()
	p.Switch(m.Endpoint())
	requireEvents(t, w, put(t, etcd.New(admin), "p/b", "1"), "p/b")

	ok(admin.UserRevokeRole(ctx, "app", "app"))
	p.Switch(m.Endpoint())
	_, err = w.Next()
	for _, err := range append(callAll(ctx, s)[:3], err) {
		require.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
		require.NotErrorIs(t, err, store.ErrUnavailable)
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
	}
}
