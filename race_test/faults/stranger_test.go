package faults_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/member"
)

func TestW11_TheEndpointLeadsToAStoreThatIsNotOurs(t *testing.T) {
	t.Parallel()
	const keys = 1000
	foreign := member.Config{Tune: func(cfg *embed.Config) { cfg.InitialClusterToken = "foreign" }}
	for name, tc := range map[string]struct {
		config member.Config
		fill   func(o outsider, cached cache.Revision)
	}{
		"a lost volume":             {member.Config{}, func(outsider, cache.Revision) {}},
		"a lost volume, busy since": {member.Config{}, outsider.pass},
		"another cluster with the same keys": {foreign, func(o outsider, cached cache.Revision) {
			o.fill(keys, "theirs")
			o.pass(cached)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, home, other := deadline(t), serve(t, member.Config{}), serve(t, tc.config)
			writer, wire := outsider{t, dial(t, home.Endpoint())}, link(t, home)
			writer.fill(keys, "ours")
			r := open(t, dial(t, wire.Addr()), never)
			saved := backUp(writer)
			tc.fill(outsider{t, dial(t, other.Endpoint())}, r.Revision())
			before := other.Server().KV().Rev()

			wire.Switch(other.Endpoint())
			home.Stop()
			for call, err := range map[string]error{
				"Sync":       r.Sync(ctx),
				"mirror.Get": errOf(r.mirror.Get(ctx, "k0001")),
				"map.Get":    errOf(r.lazy.Get(ctx, "k0001")),
				"Put":        errOf(r.lazy.Put(ctx, "k0001", "lost")),
				"NewSession": errOf(r.NewSession(ctx, time.Minute)),
			} {
				require.ErrorIs(t, err, cache.ErrStale, call)
				require.ErrorContains(t, err, "the store is refused", call)
			}
			kept, err := r.mirror.Peek("k0001")
			require.NoError(t, err)
			require.Equal(t, "ours", kept.Value())
			require.Equal(t, before, other.Server().KV().Rev(), "nothing is written there")
			leases, err := dial(t, other.Endpoint()).Leases(ctx)
			require.NoError(t, err)
			require.Empty(t, leases.Leases)

			restored := restore(t, saved, 0)
			wire.Switch(restored.Endpoint())
			until(t, "the cache accepts the backup", func() bool { return r.Sync(ctx) == nil })
			marker, err := r.lazy.Put(ctx, "marker", "")
			require.NoError(t, err)
			r.converge(outsider{t, dial(t, restored.Endpoint())})
			events := r.events()
			require.Equal(t, change{"marker", marker.Modified(), versionOf(marker)}, events[len(events)-1])
			for _, ev := range events[:len(events)-1] { // a restore reports every key again
				require.Equal(t, "ours", ev.to.value, "%q was deleted, or is the other store's", ev.key)
			}
		})
	}
}

// fill writes n keys, a hundred in each revision.
func (o outsider) fill(n int, value string) {
	o.t.Helper()
	for first := 0; first < n; first += 100 {
		var puts []clientv3.Op
		for i := first; i < min(n, first+100); i++ {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("%sk%04d", prefix, i), value))
		}
		require.NoError(o.t, errOf(o.Txn(deadline(o.t)).Then(puts...).Commit()))
	}
}
