package history_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/etcd"
)

// patience bounds every wait, so that a test that would hang fails by name.
const patience = 2 * time.Minute

// A run is a cluster and its caches, which live through all rounds.
type run struct {
	t        *testing.T
	seed     uint64
	calm     time.Duration // how long the workers run before each fault, and after it
	began    time.Time
	backend  backend
	servers  servers // these two are for etcd only
	outside  *outside
	nodes    []*node
	checker  *checker
	figures  *figures
	known    mark      // the highest revision that any writer has been told of
	workers  []*worker // of this round
	stopWork func()
	retired  []feed // of the caches that were closed in this round
	// swapped says that the caches have met another store in this round.
	swapped atomic.Bool
}

func newRun(t *testing.T, seed uint64, calm time.Duration) *run {
	return &run{t: t, seed: seed, calm: calm, began: time.Now(), checker: newChecker(), figures: newFigures()}
}

func startRun(t *testing.T, seed uint64, calm time.Duration, opts ...etcd.Option) *run {
	r := newRun(t, seed, calm)
	r.servers = startServers(t)
	r.outside = dialOutside(t, r.servers)
	r.backend = etcdBackend{r.outside, r.servers, opts}
	r.dropAnchors()
	r.startNodes()
	return r
}

func (r *run) startNodes() {
	r.known.raise(r.checker.base)
	for id := range 3 {
		r.nodes = append(r.nodes, startNode(r.t, r.backend, id))
	}
}

func (r *run) now() time.Duration { return time.Since(r.began) }

func (r *run) hire(n *node) *worker {
	id := len(r.workers)
	w := &worker{run: r, node: n, id: id, unanswered: map[string]int{}}
	w.rand = rand.New(rand.NewPCG(r.seed, uint64(r.checker.round)<<16|uint64(id)))
	r.workers = append(r.workers, w)
	return w
}

// round works through one fault, and checks all that was seen.
func (r *run) round(f fault, hold time.Duration) {
	r.workers = nil
	r.swapped.Store(false)
	director := r.hire(nil)
	if r.checker.round == 0 {
		r.rehearse(director)
	}
	func() {
		r.stopWork = r.startWork()
		defer func() { r.stopWork() }()
		time.Sleep(r.calm)
		heal := f.inject(r, director)
		time.Sleep(hold)
		heal()
		r.timeSyncs()
		time.Sleep(r.calm)
	}()
	settled := director.touch()
	if r.swapped.Load() {
		r.checker.restoredBy = settled
	}
	rec := r.collect(settled)
	r.backend.record(&r.checker.truth)

	round := r.checker.round
	found := r.checker.check(rec)
	for _, v := range found[:min(len(found), 10)] {
		r.t.Errorf("%s: %s", v.promise, v.detail)
	}
	require.Zero(r.t, len(found), "violations in round %d (%s) with METACACHE_SEED=%d", round, f.name, r.seed)
	r.checker.truth.forget(settled)
	r.figures.count(f, rec, r.workers)
	r.workers = nil
}

// rehearse makes each odd transaction once while nothing else writes, so that
// every run has each one meet keys that exist and are bound to a session. It also
// makes the rarer calls, which the workers of a busy machine may never get to.
func (r *run) rehearse(director *worker) {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	owner, last := r.hire(r.nodes[0]), [3]string(keys[len(keys)-3:])
	require.True(r.t, owner.openSession(ctx, patience), "no session: %v %v", owner.unanswered, owner.violations)
	r.backend.rehearse(director, owner, last)
	owner.bind(ctx, last[2])
	owner.refresh(ctx, owner.node.all, last[2])
	owner.scan(ctx)
	owner.drop(ctx, directories[len(directories)-1], keys[0])
	owner.bindAll(ctx, last[:]...)
	owner.closeSession()
	r.rehearseClaims(ctx)
	r.rehearseGroupsAndRanges(ctx, director)
}

func (r *run) startWork() (finish func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	stop := make(chan struct{})
	var wg sync.WaitGroup
	start := func(n *node, rest time.Duration, job func(*worker, context.Context)) {
		w := r.hire(n)
		wg.Go(func() { w.work(ctx, stop, rest, job) })
	}
	for _, n := range r.nodes {
		start(n, 2*time.Millisecond, (*worker).readMemory)
		start(n, 3*time.Millisecond, (*worker).readFresh)
		start(n, 15*time.Millisecond, (*worker).useSession)
		start(n, 8*time.Millisecond, (*worker).useClaims)
		start(n, 5*time.Millisecond, r.hireCrowd(n))
		start(n, 12*time.Millisecond, (*worker).useRanges)
		for range 2 {
			start(n, 4*time.Millisecond, (*worker).readMap)
			start(n, time.Millisecond, (*worker).writeCache)
		}
	}
	for range 2 {
		start(nil, 2*time.Millisecond, (*worker).writeOutside)
	}
	return func() {
		close(stop)
		defer time.AfterFunc(30*time.Millisecond, cancel).Stop()
		wg.Wait()
		cancel()
	}
}

// timeSyncs measures how long the slowest cache takes from now to complete a Sync.
// One that finds the store unavailable is counted, and the clock runs on.
func (r *run) timeSyncs() {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	healed := time.Now()
	results := make([]struct {
		took     time.Duration
		failures int
		err      error
	}, len(r.nodes))
	var wg sync.WaitGroup
	for i, n := range r.nodes {
		wg.Go(func() {
			res := &results[i]
			for res.err = n.cache.Sync(ctx); errors.Is(res.err, cache.ErrUnavailable) && ctx.Err() == nil; res.failures++ {
				res.err = n.cache.Sync(ctx)
			}
			res.took = time.Since(healed)
		})
	}
	wg.Wait()
	var slowest time.Duration
	for i, res := range results {
		require.NoError(r.t, res.err, "P6: cache %d does not recover", i)
		slowest = max(slowest, res.took)
		r.figures.failedSyncs += res.failures
	}
	r.figures.syncs = append(r.figures.syncs, slowest)
}

// collect waits until every subscriber has reached settled, reads each map
// whole, and gathers the round's record.
func (r *run) collect(settled revision) *record {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	rec := &record{feeds: r.retired}
	r.retired = nil
	for _, n := range r.nodes {
		for _, s := range n.subscribers {
			due := settled
			if slices.Equal(s.feed.keys, []string{anchor}) {
				due = 1 // nothing changes the anchor, so its first events are its last
			}
			for s.reached.get() < due && ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			f, err := s.take()
			require.NoError(r.t, err, "P10: the subscription to %s ended", f.name)
			require.GreaterOrEqual(r.t, s.reached.get(), due, "P10: the subscriber of %s is stuck", f.name)
			rec.feeds = append(rec.feeds, f)
		}
		r.hire(n).getMany(ctx, keys...)
		stats := n.cache.Stats()
		require.LessOrEqual(r.t, stats.Bytes, int64(budget), "P9")
		require.Zero(r.t, stats.Mismatched, "an audit found a difference")
		if r.swapped.Load() {
			n.restores = stats.Restores
		}
		require.Equal(r.t, n.restores, stats.Restores, "P6: a fault was taken for a restore")
	}
	for _, w := range r.workers {
		rec.reads = append(rec.reads, w.reads...)
		rec.writes = append(rec.writes, w.writes...)
		rec.tenures = append(rec.tenures, w.tenures...)
		rec.violations = append(rec.violations, w.violations...)
		rec.pause = max(rec.pause, w.pause)
	}
	return rec
}
