package etcd_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/internal/testutil/etcdbin"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

func TestE14_AUserThatIsLimitedToItsPrefix(t *testing.T) {
	t.Parallel()
	if binary := etcdbin.Path(); binary != "" {
		endpoint := etcdbin.StartCluster(t, binary, 1, "--bcrypt-cost=4")[0].Endpoint()
		enableAuth(t, endpoint)
		useAsLimitedUser(t, endpoint)
		return
	}
	for versions, keptToRoot := range map[string][]string{
		"3.5.28 and 3.6.9":                {methodStatus, methodMemberList},
		"3.5.29 to 3.5.31, 3.6.10 and 11": {methodStatus},
	} {
		t.Run(versions, func(t *testing.T) {
			t.Parallel()
			var opts []grpc.ServerOption
			for _, method := range keptToRoot {
				opts = append(opts, onUnary(method, func(context.Context, any, grpc.UnaryHandler) (any, error) {
					return nil, rpctypes.ErrGRPCPermissionDenied
				}))
			}
			m, _ := serveWithAuth(t, opts...)
			useAsLimitedUser(t, m.Endpoint())
		})
	}
}

// useAsLimitedUser makes every kind of call, on first connections and on later ones.
func useAsLimitedUser(t *testing.T, endpoint string) {
	for _, n := range []int{3, 1} {
		var links []*proxy.Proxy
		cfg := clientv3.Config{Username: "app", Password: "secret"}
		for range n {
			p, err := proxy.New(endpoint)
			require.NoError(t, err)
			t.Cleanup(p.Close)
			links, cfg.Endpoints = append(links, p), append(cfg.Endpoints, p.Addr())
		}
		var log logBuffer
		s := etcd.New(dialWith(t, cfg), log.option(), etcd.WithTimeout(patience))
		w := verifying(t, s)
		for range 2 {
			lease, err := s.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
			require.NoError(t, err)
			rev := commit(t, s, store.Txn{Puts: []store.Put{{Key: "p/a", Lease: lease.ID}}})
			requireEvents(t, w, rev, "p/a")

			for _, p := range links {
				p.Switch(endpoint)
			}
			for _, op := range []store.LeaseOp{store.Renew, store.Revoke} {
				_, err = s.Lease(t.Context(), store.LeaseRequest{Op: op, ID: lease.ID})
				require.NoError(t, err)
			}
			requireEvents(t, w, rev+1, "p/a")
			keys, err := readKeys(t.Context(), s, prefix)
			require.NoError(t, err)
			require.Empty(t, keys)
			for range n { // a write must not be the first to find a connection broken
				_, err = readKeys(t.Context(), s, prefix)
				require.NoError(t, err)
			}
		}
		require.NotContains(t, log.String(), "only to root")
		require.NotContains(t, log.String(), "level=ERROR")
		if etcdbin.Path() == "" {
			require.NotContains(t, log.String(), "upgrade")
		}
	}
}
