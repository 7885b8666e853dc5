package rpc

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/connectivity"
)

// replacements returns when o replaces connections, while calls fail with failure for d.
func replacements(o *outage, failure error, d time.Duration) (at []time.Duration) {
	for start := time.Now(); time.Since(start) < d; time.Sleep(reconnectTick) {
		o.note(failure)
		if _, replace := o.plan(connectivity.Ready); replace {
			at = append(at, time.Since(start))
		}
	}
	return at
}

func TestE2_UselessConnectionsAreReplacedButNotInHaste(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o outage
		for range 5 {
			require.Empty(t, replacements(&o, rpctypes.ErrGRPCNoLeader, leaderlessGrace), "an election")
			o.end()
		}
		require.GreaterOrEqual(t, len(replacements(&o, rpctypes.ErrGRPCNoLeader, 13*time.Second)), 3, "a member that is cut off")
		o.end()

		silent := replacements(&o, rpctypes.ErrGRPCTimeout, 2*time.Minute)
		require.InDelta(t, 7.5, silent[0].Seconds(), 2.6, "a frozen member")
		require.LessOrEqual(t, len(silent), 6, "an overloaded cluster")
	})
}
