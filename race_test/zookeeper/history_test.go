package zookeeper_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/figure"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

// A version is what a snapshot shows of one node.
type version struct {
	value             string
	created, modified int64
}

// A state is a tree, by key.
type state map[string]version

// String is the same for equal states.
func (s state) String() string { return fmt.Sprint(map[string]version(s)) }

func (s state) accounts() state {
	accounts := maps.Clone(s)
	maps.DeleteFunc(accounts, func(key string, _ version) bool { return !strings.Contains(key, "/account") })
	return accounts
}

// A commit is a multi that is known to have been applied.
type commit struct {
	zxid    int64
	ops     []any          // of a foreign writer
	changes map[string]int // of a teller, by key
}

func (s state) apply(c commit, root string) {
	key := func(path string) string { return strings.TrimPrefix(path, root+"/") }
	for key, change := range c.changes {
		s[key] = version{add(s[key].value, change), s[key].created, c.zxid}
	}
	for _, op := range c.ops {
		switch op := op.(type) {
		case *zk.CreateRequest:
			s[key(op.Path)] = version{string(op.Data), c.zxid, c.zxid}
		case *zk.SetDataRequest:
			s[key(op.Path)] = version{string(op.Data), s[key(op.Path)].created, c.zxid}
		case *zk.DeleteRequest:
			delete(s, key(op.Path))
		}
	}
}

const accounts = 5

// A foreignWriter changes one subtree through the independent client, and logs what it did.
type foreignWriter struct {
	conn      *zk.Conn
	root, dir string
	// Each multi also writes clock, which is outside the root, at the version that it
	// should have. So a multi can be sent again safely, and its zxid can be found out.
	clock string
	rand  *rand.Rand
	now   state
	log   []commit
}

func newForeignWriter(b *bed, n int) *foreignWriter {
	w := &foreignWriter{
		conn: b.foreign(), root: b.root + "/tree", dir: fmt.Sprint(b.root, "/tree/w", n), clock: fmt.Sprint(b.root, "-clock", n),
		rand: rand.New(rand.NewPCG(uint64(n), 0)), now: state{},
	}
	must(w.conn.Create(w.clock, nil, 0, anyone))
	ops := []any{w.create("", ""), w.create("/node", "")}
	for i := range accounts {
		ops = append(ops, w.create(fmt.Sprint("/account", i), "100"))
	}
	require.NoError(b.t, w.commit(ops...))
	return w
}

func (w *foreignWriter) create(name, value string) any {
	return &zk.CreateRequest{Path: w.dir + name, Data: []byte(value), Acl: anyone}
}

func (w *foreignWriter) set(name, value string) any {
	return &zk.SetDataRequest{Path: w.dir + name, Data: []byte(value), Version: -1}
}

func (w *foreignWriter) delete(name string) any {
	return &zk.DeleteRequest{Path: w.dir + name, Version: -1}
}

func (w *foreignWriter) get(name string) (version, bool) {
	v, ok := w.now[strings.TrimPrefix(w.dir, w.root+"/")+name]
	return v, ok
}

// commit applies ops exactly once, through whatever outages.
func (w *foreignWriter) commit(ops ...any) error {
	tick := &zk.SetDataRequest{Path: w.clock, Version: int32(len(w.log))}
	for deadline := time.Now().Add(patience); ; {
		var stat *zk.Stat
		results, err := w.conn.Multi(append([]any{tick}, ops...)...)
		if err == nil {
			stat = results[0].Stat
		} else if errors.Is(err, zk.ErrBadVersion) { // an earlier try was applied
			_, stat, err = w.conn.Get(w.clock)
		}
		if err == nil && stat.Version == tick.Version+1 {
			c := commit{zxid: stat.Mzxid, ops: ops}
			w.log = append(w.log, c)
			w.now.apply(c, w.root)
			return nil
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the foreign writer gave up: %w", err)
		}
	}
}

func (w *foreignWriter) step() error {
	_, hasNode := w.get("/node")
	_, hasTable := w.get("/table")
	switch n := w.rand.IntN(10); {
	case n == 0 && hasNode:
		return w.commit(w.delete("/node"), w.create("/node", "same"))
	case n <= 1 && !hasNode:
		return w.commit(w.create("/node", "same"))
	case n == 1:
		return w.commit(w.delete("/node"))
	case n == 2 && hasNode:
		return w.commit(w.set("/node", strconv.Itoa(len(w.log))))
	case n == 3 && hasTable:
		return w.commit(w.delete("/table/p/1"), w.delete("/table/p/0"), w.delete("/table/p"), w.delete("/table"))
	case n == 3:
		return w.commit(w.create("/table", "t"), w.create("/table/p", ""), w.create("/table/p/0", "0"), w.create("/table/p/1", "1"))
	}
	order, amount := w.rand.Perm(accounts), 1+w.rand.IntN(9)
	var ops []any
	for i, change := range []int{-2 * amount, amount, amount} {
		name := fmt.Sprint("/account", order[i])
		balance, _ := w.get(name)
		ops = append(ops, w.set(name, add(balance.value, change)))
	}
	return w.commit(ops...)
}

func TestEverySnapshotIsAStateThatTheTreeHad(t *testing.T) {
	b, want, kills := newBed(t), 600, 1
	if testbed.Full() {
		want, kills = 60_000, 10
	}
	tree, setUp := b.root+"/tree", b.foreign()
	must(setUp.Create(b.root, nil, 0, anyone))
	must(setUp.Create(tree, nil, 0, anyone))
	writers := []*foreignWriter{newForeignWriter(b, 0), newForeignWriter(b, 1)}
	require.NoError(t, openBank(writers[0]))
	st, links := b.cuttable()
	c := b.open(st)
	mirror := b.mirror(c, "tree/")
	tellers := []*teller{newTeller(c, 0), newTeller(b.open(b.store()), 1)}

	ctx, cancel := context.WithTimeout(t.Context(), 10*patience)
	writing, stopWriting := context.WithCancel(ctx)
	var written, followed sync.WaitGroup
	defer func() { cancel(); stopWriting(); written.Wait(); followed.Wait() }()
	naive := &naiveCache{held: state{}}
	for _, w := range writers {
		for key := range w.now.accounts() {
			naive.keys = append(naive.keys, key)
		}
	}
	followed.Go(func() {
		for ctx.Err() == nil {
			naive.followUntilDisconnected(ctx, b.Addrs(), tree)
		}
	})
	require.Eventually(t, func() bool { return strings.Count(naive.snapshot(), "account") == 2*accounts }, patience, time.Millisecond)
	repeat := func(step func() error) {
		for writing.Err() == nil {
			if err := step(); err != nil {
				t.Error(err)
				cancel()
			}
		}
	}
	for _, w := range writers {
		written.Go(func() { repeat(w.step) })
	}
	for _, teller := range tellers {
		written.Go(func() { repeat(func() error { return teller.step(ctx) }) })
	}

	snapshots, naiveSnapshots := map[int64]string{}, []string{}
	take := func(s cache.Snapshot) {
		seen := state{}
		for e, err := range mirror.At(s).All() {
			require.NoError(t, err)
			seen[e.Key()] = version{e.Value(), int64(e.Created()), int64(e.Modified())}
		}
		snapshots[int64(s.Revision())], naiveSnapshots = seen.String(), append(naiveSnapshots, naive.snapshot())
	}
	// collect takes n snapshots that are all newer than the last fault.
	collect := func(n int) {
		require.NoError(t, c.Sync(ctx))
		n += len(snapshots)
		for change, err := range c.Watch(ctx, mirror) {
			require.NoError(t, err)
			if take(change.Snapshot()); len(snapshots) >= n {
				return
			}
		}
	}
	const cutsPerKill = 4
	for range kills {
		share := want/kills/(cutsPerKill+2) + 1
		for range cutsPerKill {
			collect(share)
			links.cut()
			links.heal()
		}
		collect(share)
		leader := must(b.Leader())
		leader.Kill()
		require.NoError(t, leader.Start())
		require.NoError(t, b.Await()) // until there is a quorum, Sync rightly fails
		collect(share)
	}
	stopWriting()
	written.Wait()
	require.NoError(t, c.Sync(ctx))
	take(c.Snapshot())

	transfers := slices.Concat(tellers[0].applied(b), tellers[1].applied(b))
	require.NotEmpty(t, transfers)
	log := slices.SortedFunc(slices.Values(slices.Concat(writers[0].log, writers[1].log, transfers)), func(a, b commit) int { return cmp.Compare(a.zxid, b.zxid) })
	replayed, everHeld, next := state{}, map[string]bool{}, 0
	for _, rev := range slices.Sorted(maps.Keys(snapshots)) {
		for ; next < len(log) && log[next].zxid <= rev; next++ {
			replayed.apply(log[next], tree)
			everHeld[replayed.accounts().String()] = true
		}
		require.Equal(t, replayed.String(), snapshots[rev], "the snapshot at zxid %#x", rev)
	}
	require.Equal(t, len(log), next, "the last snapshot has every commit")
	require.GreaterOrEqual(t, len(snapshots), want)
	require.Zero(t, c.Stats().Reloads)
	require.Zero(t, c.Stats().Restores)

	// The naive cache has no revision, so it may match any state at all, and in the
	// accounts alone. It passes once the writers have stopped.
	torn := len(slices.DeleteFunc(slices.Clone(naiveSnapshots), func(s string) bool { return everHeld[s] }))
	require.Positive(t, torn, "the naive cache must fail")
	require.Eventually(t, func() bool { return everHeld[naive.snapshot()] }, patience, time.Millisecond)
	t.Log(figure.New("Snapshots of a ZooKeeper tree under faults",
		"All %v were exact, over %v commits (link cuts: %v; leaders killed: %v). Caches wrote %v transactions, of which %v were applied. "+
			"Of a naive cache's %v snapshots, %v were states that the tree never had.",
		len(snapshots), len(log), kills*cutsPerKill, kills, len(tellers[0].transfers)+len(tellers[1].transfers), len(transfers), len(naiveSnapshots), torn))
}
