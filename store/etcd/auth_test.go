package etcd_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

func TestW6_TokenEndsThenRoleIsRevoked(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	m := serveWith(t, member.Config{Tune: func(cfg *embed.Config) { cfg.BcryptCost = 4 }})
	admin := dial(t, m.Endpoint())
	ok := func(_ any, err error) { t.Helper(); require.NoError(t, err) }
	for _, name := range []string{"root", "app"} {
		ok(admin.RoleAdd(ctx, name))
		ok(admin.UserAdd(ctx, name, "secret"))
		ok(admin.UserGrantRole(ctx, name, name))
	}
	ok(admin.RoleGrantPermission(ctx, "app", prefix.Key, clientv3.GetPrefixRangeEnd(prefix.Key), clientv3.PermissionType(clientv3.PermReadWrite)))
	ok(admin.AuthEnable(ctx))
	admin = dialWith(t, clientv3.Config{Endpoints: []string{m.Endpoint()}, Username: "root", Password: "secret"})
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
