package zookeeper_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/recipes/ownership"
)

// At either size the paths add up to 2.6 MB, which is more than a server can read back as one record.
func TestW14_ARegistryHoldsAllItsClaimsAndTheServerStartsAgain(t *testing.T) {
	t.Parallel()
	n := testbed.Size(800, 16_000)
	e := zkserver.New(t, zkserver.Options{Settings: []string{"maxClientCnxns=60"}})
	b := &bed{Ensemble: e, t: t, ctx: t.Context(), root: "/app"}
	r := must(ownership.Open(b.ctx, b.open(b.store()), "owners/", cache.String(), ownership.WithTTL(patience)))
	var g errgroup.Group
	g.SetLimit(32)
	for i := range n {
		g.Go(func() error { return errOf(r.TryAcquire(b.ctx, fmt.Sprintf("%0*d", 2_400_000/n, i), "me")) })
	}
	require.NoError(t, g.Wait())
	require.Equal(t, n, must(r.Owners().Len()))
	sessions := map[cache.SessionID]bool{}
	for owner, err := range r.Owners().All() {
		require.NoError(t, err)
		sessions[owner.Session()] = true
	}
	require.LessOrEqual(t, len(sessions), 3, "each takes a connection")
	// Close waits only 2 s, and says so if that many deletions take longer. The time is not under test.
	err, began := r.Close(), time.Now()
	for errors.Is(err, context.DeadlineExceeded) && time.Since(began) < patience/2 { // after which the sessions might expire
		err = r.Close()
	}
	require.NoError(t, err)

	e.Members[0].Kill()
	require.NoError(t, e.Members[0].Start())
	require.NoError(t, e.Await())
	require.Zero(t, must(b.mirror(b.open(b.store()), "owners/").Len()))
}
