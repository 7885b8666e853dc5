package faults_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/store/etcd"
)

func TestE5_E6_ACacheWithAMapOpensAndReconnectsWithoutReadingThePrefix(t *testing.T) {
	t.Parallel()
	ctx := deadline(t)
	var ranges atomic.Int32
	m := serve(t, member.Config{ServerOptions: onRequest(func(req *pb.RangeRequest) {
		if len(req.RangeEnd) > 0 {
			ranges.Add(1)
		}
	})})
	writer, wire := outsider{t, dial(t, m.Endpoint())}, link(t, m)
	writer.put("held", "1")
	writer.put("other", "1")
	c, err := cache.Open(ctx, etcd.New(dial(t, wire.Addr()), etcd.WithTimeout(patience)), prefix)
	require.NoError(t, err)
	defer c.Close()
	values, err := cache.NewMap(c, "", cache.String())
	require.NoError(t, err)
	require.NoError(t, errOf(values.Get(ctx, "held")))

	for range 2 {
		wire.Cut()
		writer.pass(c.Revision())
		wire.Heal()
		require.NoError(t, c.Sync(ctx))
	}
	require.Zero(t, c.Stats().Reloads)
	require.Zero(t, ranges.Load())
}

func TestE7_ARestoreIsNoticedBehindManyLaterChanges(t *testing.T) {
	t.Parallel()
	m := serve(t, member.Config{})
	writer, wire := outsider{t, dial(t, m.Endpoint())}, link(t, m)
	for i := range 20 {
		writer.put(fmt.Sprint("t", i), "")
	}
	r := open(t, dial(t, wire.Addr()), never)
	saved := backUp(writer)
	writer.remove("t0")
	for i := range 16 {
		writer.put(fmt.Sprint("lock/", i), "")
		writer.remove(fmt.Sprint("lock/", i))
	}
	require.NoError(t, r.Sync(deadline(t)))

	wire.Cut()
	m.Stop()
	m = restore(t, saved, 0)
	writer = outsider{t, dial(t, m.Endpoint())}
	writer.remove("t1")
	writer.pass(r.Revision())
	wire.Switch(m.Endpoint())
	wire.Heal()
	r.converge(writer)
	require.EqualValues(t, 1, r.Stats().Restores)
}

// With no event to replay, only the cache can tell.
func TestE7_ARestoreThatLosesAWriteFromBeforeTheOpening(t *testing.T) {
	t.Parallel()
	m := serve(t, member.Config{})
	writer, wire := outsider{t, dial(t, m.Endpoint())}, link(t, m)
	writer.put("k", "kept")
	saved := backUp(writer)
	writer.put("k", "lost")
	r := open(t, dial(t, wire.Addr()), never)

	wire.Cut()
	m.Stop()
	m = restore(t, saved, 0)
	writer = outsider{t, dial(t, m.Endpoint())}
	writer.pass(r.Revision())
	wire.Switch(m.Endpoint())
	wire.Heal()
	r.converge(writer)
	require.EqualValues(t, 1, r.Stats().Restores)
}
