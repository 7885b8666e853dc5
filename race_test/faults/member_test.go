package faults_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/member"
)

func TestW3_TheWatchedMemberFreezes(t *testing.T) {
	t.Parallel()
	loseWatchedMember(t, true)
}

func TestW3_TheWatchedMemberIsCutFromItsPeers(t *testing.T) {
	t.Parallel()
	loseWatchedMember(t, false)
}

// loseWatchedMember cuts the leader from its peers while two caches watch it.
// If frozen, it is silent to clients as well. One cache knows no other member.
func loseWatchedMember(t *testing.T, frozen bool) {
	const bound = time.Second
	c := cluster(t, member.Config{})
	writer := outsider{t, dial(t, c[1].Endpoint())}
	writer.put("k", "old")
	start := writer.put("gone", "old")

	wire := link(t, c[0])
	client := dial(t, wire.Addr())
	roaming, pinned := open(t, client, bound), open(t, dial(t, wire.Addr()), bound)
	client.SetEndpoints(wire.Addr(), c[1].Endpoint(), c[2].Endpoint())

	mend := isolate(c[0], c[1:]...)
	if frozen {
		wire.Blackhole()
	}
	writer.put("k", "new")
	written := time.Now()
	writer.remove("gone")

	ctx := deadline(t)
	until(t, "the pinned cache is stale", func() bool {
		require.True(t, pinned.Stats().Confirmed.Before(written), "a member without the write has confirmed the cache")
		return pinned.Stats().Stale
	})
	require.ErrorIs(t, errOf(pinned.lazy.Get(ctx, "k")), cache.ErrStale)
	require.ErrorIs(t, errOf(pinned.mirror.Get(ctx, "k")), cache.ErrStale)
	e, err := pinned.lazy.Peek("k")
	require.NoError(t, err)
	require.Equal(t, "old", e.Value())

	// The old value is served only on the strength of a confirmation from before
	// the write, which lasts for the bound.
	until(t, "the roaming cache has the new value", func() bool {
		confirmed := roaming.Stats().Confirmed
		e, err := roaming.mirror.Get(ctx, "k")
		if err != nil {
			require.ErrorIs(t, err, cache.ErrStale)
			return false
		}
		require.True(t, e.Value() == "new" || confirmed.Before(written), "the old value is served as fresh")
		return e.Value() == "new"
	})
	roaming.converge(writer)

	mend()
	wire.Heal()
	writer.put("k", "newer")
	for _, r := range []*reader{roaming, pinned} {
		r.converge(writer)
		r.requireUnbroken()
		require.Equal(t, writer.history(start), r.events())
	}
}
