package zookeeper_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/cmdlog"
	"github.com/metacache/metacache/recipes/election"
	"github.com/metacache/metacache/recipes/reconcile"
	"github.com/metacache/metacache/recipes/writer"
	"github.com/metacache/metacache/store/storetest"
	"github.com/metacache/metacache/store/zookeeper"
)

// held starts fn, and returns once the gate holds it. finish lets it go on.
func held(gate *storetest.Gate, fn func() error) (finish func() error) {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	<-gate.Reached()
	return func() error {
		gate.Release()
		return <-done
	}
}

func TestF1_ASlowLoadNeverWins(t *testing.T) {
	b := newBed(t)
	other, link := b.foreign(), storetest.Wrap(b.store())
	must(other.Create(b.root, nil, 0, anyone))
	must(other.Create(b.root+"/b", []byte("1"), 0, anyone))
	c := b.open(link)
	m := must(cache.NewMap(c, "", cache.String()))
	load := held(link.Hold(storetest.AfterRead, func(call storetest.Call) bool { return !call.Read.KeysOnly && call.Read.Revision == 0 }), func() error { return errOf(m.Get(b.ctx, "b")) })
	require.NoError(t, c.WaitFor(b.ctx, cache.Revision(must(other.Set(b.root+"/b", []byte("2"), -1)).Mzxid)))
	require.NoError(t, load())
	require.Equal(t, "2", must(m.Get(b.ctx, "b")).Value())
}

func TestF2_ADroppedTablesPartitionsStayDropped(t *testing.T) {
	b := newBed(t)
	link := storetest.Wrap(b.store())
	jobs, admin := b.open(link), b.open(b.store())
	tables, partitions := b.mirror(admin, "tables/"), b.mirror(admin, "partitions/")
	alive := cache.IfAlive(must(tables.Create(b.ctx, "t1", "first")))
	must(partitions.Create(b.ctx, "t1/0", ""))
	job := held(link.Hold(storetest.BeforeCommit, nil), func() error {
		return errOf(b.mirror(jobs, "partitions/").Create(b.ctx, "t1/old", "", alive))
	})
	cleanUp := held(link.Hold(storetest.BeforeCommit, nil), func() error {
		return errOf(jobs.Txn(b.ctx, func(tx *cache.Tx) error { return tx.DeletePrefix("partitions/t1/") }, alive))
	})

	must(admin.Txn(b.ctx, func(tx *cache.Tx) error {
		return errors.Join(tables.In(tx).Delete("t1"), tx.DeletePrefix("partitions/t1/"))
	}))
	must(partitions.Create(b.ctx, "t1/new", "", cache.IfAlive(must(tables.Create(b.ctx, "t1", "second")))))
	require.ErrorIs(t, cleanUp(), cache.ErrConflict)
	require.ErrorIs(t, job(), cache.ErrConflict)
	require.NoError(t, admin.Sync(b.ctx))
	require.Equal(t, []string{"new"}, must(partitions.Children("t1/")))
}

func TestF3_AnEmptyBatchAdvancesTheSequenceEverywhere(t *testing.T) {
	b := newBed(t)
	replica := func() *writer.Registry { return must(writer.New(b.open(b.store()), "writers/")) }
	leader, follower := replica(), replica()
	batch := must(leader.Register(b.ctx, "../a writer/\U0001F600"))
	must(leader.Apply(b.ctx, batch, nil))
	require.ErrorIs(t, errOf(follower.Apply(b.ctx, batch, nil)), writer.ErrDuplicate)
	must(follower.Apply(b.ctx, batch.Next(), nil))
	require.EqualValues(t, 2, must(replica().Register(b.ctx, batch.Writer)).Sequence)
	require.ErrorIs(t, errOf(leader.Apply(b.ctx, batch.Next().Next(), nil)), writer.ErrFenced)
}

func TestF4_LeftoversDoNotStopARestart(t *testing.T) {
	b, dirs := newBed(t), must(reconcile.OpenDirs(t.TempDir()))
	start := func(b *bed) (reconcile.Report, error) {
		c := b.open(b.store())
		defer c.Close()
		return must(reconcile.New(c, b.mirror(c, "parts/"), dirs, reconcile.Config{Prefix: "reconcile/", Server: "s1"})).Reconcile(b.ctx)
	}
	parts := b.mirror(b.open(b.store()), "parts/")
	dropped := must(parts.Create(b.ctx, "db/t1/0", ""))
	must(parts.Create(b.ctx, "db/t2/0", ""))
	require.Len(t, must(start(b)).Created, 2)
	must(parts.Delete(b.ctx, dropped.Key()))

	require.ErrorIs(t, errOf(start(newBed(t))), reconcile.ErrUnverified, "another root has no authority")
	require.Equal(t, reconcile.Report{Removed: []reconcile.ID{{Key: dropped.Key(), Created: dropped.Created()}}}, must(start(b)))
	require.ErrorIs(t, errOf(os.Stat(dirs.Path(dropped.Key(), dropped.Created()))), os.ErrNotExist)
}

// counter's state counts commands. A command is the effects that it calls for.
var counter = cmdlog.Machine[int, string, string]{
	Apply: func(n int, _ cmdlog.ID, cmd string) (int, []string, error) { return n + 1, strings.Fields(cmd), nil },
	State: cache.JSON[int](), Command: cache.String(), Effect: cache.String(),
	Namespace: "app/", Resource: func(effect string) string { return effect[1:] },
}

func TestF5_ReplayPerformsNoEffectAndLosesNone(t *testing.T) {
	b := newBed(t)
	var performed []string
	// serve starts a server, appends commands, and leads until it meets the effect last.
	serve := func(last string, cmds ...string) (state int) {
		c := b.open(b.store())
		defer c.Close()
		log := must(cmdlog.Open(b.ctx, c, "cmds/", counter, cmdlog.WithSnapshotEvery(2), cmdlog.WithErrorHandler(func(err error) { t.Error(err) })))
		defer log.Close()
		for _, cmd := range cmds {
			must(log.Append(b.ctx, cmd))
		}
		require.ErrorIs(t, errOf(log.Append(b.ctx, "-other/topic")), cmdlog.ErrOutsideNamespace)
		ctx, crash := context.WithCancel(b.ctx)
		defer crash()
		require.ErrorIs(t, log.Execute(ctx, must(election.Lock(b.ctx, c, "leader/")).Guard(), func(ctx context.Context, _, effect string) error {
			if effect == last {
				crash()
				return ctx.Err()
			}
			performed = append(performed, effect)
			return nil
		}), context.Canceled)
		return must(log.State())
	}
	require.Equal(t, 4, serve("+app/baz", "+app/foo", "+app/bar", "-app/bar", "+app/baz"))
	require.Equal(t, 5, serve("+app/end", "+app/end"))
	require.Equal(t, []string{"+app/foo", "+app/bar", "-app/bar", "+app/baz"}, performed)
}

// A compaction is a prefix delete, which ZooKeeper bounds.
func TestALogCompactsWithinTheLimitOrRefusesToOpen(t *testing.T) {
	b := newBed(t)
	link := storetest.Wrap(b.dial(zookeeper.Config{MaxRequestBytes: 128 << 10}))
	c, prefix := b.open(link), strings.Repeat("x", 4000)+"/"
	_, err := cmdlog.Open(b.ctx, c, prefix, counter)
	require.ErrorIs(t, err, cache.ErrTooLarge)
	require.ErrorContains(t, err, "WithSnapshotEvery")

	// While snapshots fail, more segments pile up than one request can delete.
	allow := link.Intercept(func(_ context.Context, call storetest.Call) error {
		if call.Point == storetest.BeforeCommit && len(call.Txn.Deletes) > 0 {
			return errors.New("no snapshot yet")
		}
		return nil
	})
	log := must(cmdlog.Open(b.ctx, c, prefix, counter, cmdlog.WithSnapshotEvery(4)))
	defer log.Close()
	for range 40 {
		must(log.Append(b.ctx, ""))
	}
	allow()
	commands := b.mirror(c, prefix+"log/")
	for n := 0; must(commands.Len()) > 8; n++ {
		require.Less(t, n, 200, "the log is not compacted")
		must(log.Append(b.ctx, ""))
	}
}

func TestC1_ADeposedLeadersWriteIsRefused(t *testing.T) {
	b := newBed(t)
	first, second := b.open(b.store()), b.open(b.store())
	old := must(election.Lock(b.ctx, first, "leader/"))
	won := make(chan *election.Term)
	go func() { won <- must(election.Lock(b.ctx, second, "leader/")) }()
	data := b.mirror(first, "data/")
	must(data.Put(b.ctx, "a", "1", old.Guard()))
	require.NoError(t, old.Resign())
	next := <-won
	require.Greater(t, next.Token(), old.Token())
	require.ErrorIs(t, errOf(data.Put(b.ctx, "a", "2", old.Guard())), election.ErrDeposed)
	require.NoError(t, next.Resign())

	require.ErrorContains(t, errOf(election.Lock(b.ctx, first, "leader/", election.WithTTL(time.Hour))), "maxSessionTimeout")
}
