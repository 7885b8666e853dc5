package faults_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/member"
)

func TestW6_TheTokenExpiresAndThenTheRoleIsRevoked(t *testing.T) {
	t.Parallel()
	ctx := deadline(t)
	core, log := observer.New(zap.DebugLevel)
	var logins atomic.Int64
	m := serve(t, member.Config{
		Tune: func(cfg *embed.Config) {
			cfg.BcryptCost, cfg.AuthTokenTTL = 4, 1
			cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(core))
		},
		ServerOptions: onRequest(func(req *pb.AuthenticateRequest) {
			if req.Name == "app" {
				logins.Add(1)
			}
		}),
	})
	// Using a token prolongs it, so only the log can tell when all have expired.
	awaitExpiry := func() {
		until(t, "every token has expired", func() bool {
			expired := log.FilterMessage("deleted a simple token").FilterField(zap.String("user-name", "app"))
			return int64(expired.Len()) == logins.Load()
		})
	}
	enableAuth(t, dial(t, m.Endpoint()))
	admin := outsider{t, dialWith(t, clientv3.Config{Username: "root", Password: "secret"}, m.Endpoint())}
	admin.put("k", "1")
	wire := link(t, m)
	client := dialWith(t, clientv3.Config{Username: "app", Password: "secret"}, wire.Addr())
	idle := open(t, client, never)

	awaitExpiry()
	wire.Cut()
	admin.put("k", "2")
	wire.Heal()
	idle.converge(admin)
	awaitExpiry()
	require.NoError(t, errOf(idle.lazy.Put(ctx, "k", "3")))
	idle.converge(admin)
	idle.requireUnbroken()

	bounded := open(t, client, time.Second)
	require.NoError(t, errOf(admin.UserRevokeRole(ctx, "app", "app")))
	requireDenied := func() {
		for call, err := range map[string]error{
			"miss":    errOf(idle.lazy.Get(ctx, "absent")),
			"refresh": errOf(idle.mirror.Refresh(ctx, "absent")),
			"sync":    idle.Sync(ctx),
			"put":     errOf(idle.lazy.Put(ctx, "k", "denied")),
			"mirror":  errOf(cache.NewMirror(ctx, idle.Cache, "", cache.String())),
		} {
			require.ErrorIs(t, err, rpctypes.ErrPermissionDenied, call)
			require.ErrorContains(t, err, "permission denied", call)
			require.NotErrorIs(t, err, cache.ErrNotFound, call)
			require.NotErrorIs(t, err, cache.ErrUnknownOutcome, call)
		}
		until(t, "a stale cache says why", func() bool {
			_, err := bounded.mirror.Get(ctx, "k")
			require.NotErrorIs(t, err, cache.ErrNotFound)
			return errors.Is(err, cache.ErrStale) && errors.Is(err, rpctypes.ErrPermissionDenied)
		})
	}
	requireDenied()

	// A running watch outlives its role, but cannot be resumed.
	before := logins.Load()
	wire.Switch(m.Endpoint())
	until(t, "the client is back", func() bool { return logins.Load() > before })
	admin.put("k", "4")
	requireDenied()

	require.NoError(t, errOf(admin.UserGrantRole(ctx, "app", "app")))
	idle.converge(admin)
	bounded.converge(admin)
}

// enableAuth adds the users root and app. app may touch only prefix.
func enableAuth(t *testing.T, client *clientv3.Client) {
	t.Helper()
	ctx := deadline(t)
	for _, name := range []string{"root", "app"} {
		require.NoError(t, errOf(client.RoleAdd(ctx, name)))
		require.NoError(t, errOf(client.UserAdd(ctx, name, "secret")))
		require.NoError(t, errOf(client.UserGrantRole(ctx, name, name)))
	}
	readWrite := clientv3.PermissionType(clientv3.PermReadWrite)
	require.NoError(t, errOf(client.RoleGrantPermission(ctx, "app", prefix, clientv3.GetPrefixRangeEnd(prefix), readWrite)))
	require.NoError(t, errOf(client.AuthEnable(ctx)))
}
