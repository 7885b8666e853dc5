package faults_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/metacache/metacache/internal/member"
)

// One cache watches the lagging member throughout, one reconnects to it from
// behind, and one from ahead. The member's log shows that it took a snapshot,
// and holds it at the worst moment: it has a leader, and its old state.
func TestW4_TheWatchedMemberNeedsASnapshot(t *testing.T) {
	t.Parallel()
	received, markReceived := context.WithCancel(t.Context())
	released, release := context.WithCancel(t.Context())
	applied, markApplied := context.WithCancel(t.Context())
	asked, markAsked := context.WithCancel(t.Context())
	var laggard atomic.Pointer[string]
	var stuckAt atomic.Int64
	c := cluster(t, member.Config{
		Tune: func(cfg *embed.Config) {
			cfg.SnapshotCount, cfg.SnapshotCatchUpEntries = 10, 5
			core, _ := observer.New(zap.InfoLevel)
			cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(core, zap.Hooks(func(e zapcore.Entry) error {
				switch name := laggard.Load(); {
				case name == nil || *name != cfg.Name:
				case e.Message == "applying snapshot":
					markReceived()
					<-released.Done()
				case e.Message == "applied snapshot":
					markApplied()
				}
				return nil
			})))
		},
		ServerOptions: onRequest(func(req *pb.RangeRequest) {
			if rev := stuckAt.Load(); rev != 0 && req.Revision > rev {
				markAsked()
			}
		}),
	})
	writer := outsider{t, dial(t, c[0].Endpoint())}
	start := writer.put("first", "")
	behindWire, aheadWire := link(t, c[2]), link(t, c[0])
	steady := open(t, dial(t, c[2].Endpoint()), never)
	behind, ahead := open(t, dial(t, behindWire.Addr()), never), open(t, dial(t, aheadWire.Addr()), never)
	writer.put("seen", "by all")
	steady.converge(writer)
	behind.converge(writer)

	laggard.Store(&c[2].Server().Cfg.Name)
	mend := isolate(c[2], c[:2]...)
	behindWire.Cut()
	for i := range 40 {
		key := strconv.Itoa(i % 7)
		if writer.put(key, strconv.Itoa(i)); i%4 == 0 {
			writer.remove(key)
		}
	}
	last := writer.remove("first")
	ahead.converge(writer)

	mend()
	await(t, "the member has received a snapshot", received)
	require.Less(t, c[2].Server().KV().Rev(), int64(last))
	stuckAt.Store(c[2].Server().KV().Rev())
	behindWire.Heal()
	aheadWire.Switch(c[2].Endpoint())
	await(t, "the member is asked about a revision that it lacks", asked)
	release()
	await(t, "the member has applied the snapshot", applied)

	writer.put("last", "")
	for _, r := range []*reader{steady, behind, ahead} {
		r.converge(writer)
		r.requireUnbroken()
		require.Equal(t, writer.history(start), r.events())
	}
}
