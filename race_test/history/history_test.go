// Package history_test runs caches and outside writers on a three-member etcd, and on
// PostgreSQL, under faults, and checks all that they see against the store's own history.
//
// By default each kind of fault happens once. METACACHE_FULL=1 asks for the long
// run, METACACHE_SEED for other choices of faults and operations (their timing
// cannot be replayed), and METACACHE_ETCD for processes of that binary.
package history_test

import (
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/server/v3/storage/wal"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/figure"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/recipes/ownership"
	"github.com/metacache/metacache/store/etcd"
)

const (
	longFaults     = 1000
	longOperations = 1_000_000
	longWrites     = 200_000
	// These are how long the workers run before each fault and after it, when writes are quickest.
	quickCalm, longCalm = 20 * time.Millisecond, 200 * time.Millisecond
	// outlast is long enough for a cache that fails to turn stale to be caught.
	outlast = staleness + 600*time.Millisecond
	// outage is long enough for keepalives, timeouts and back-offs to run out.
	outage = 16 * time.Second
)

func TestMain(m *testing.M) {
	wal.SegmentSizeBytes = 2 << 20 // a restart reads a whole segment
	testmain.Run(m)
}

func TestHistories(t *testing.T) {
	if long := testbed.Full(); long {
		runLong(t, chooseSeed(t, long))
	} else {
		runQuick(t, chooseSeed(t, long))
	}
}

func chooseSeed(t *testing.T, long bool) uint64 {
	seed := uint64(1)
	if s := os.Getenv("METACACHE_SEED"); s != "" {
		var err error
		seed, err = strconv.ParseUint(s, 10, 64)
		require.NoError(t, err, "METACACHE_SEED")
	} else if long {
		seed = rand.Uint64()
	}
	t.Logf("METACACHE_SEED=%d", seed)
	return seed
}

func runQuick(t *testing.T, seed uint64) {
	r := startRun(t, seed, quickCalm, etcd.WithTimeout(patience)) // so that a busy machine fails no opening
	for _, i := range rand.New(rand.NewPCG(seed, seed)).Perm(len(faults)) {
		hold := 200 * time.Millisecond
		if faults[i].outlasts {
			hold = outlast
		}
		r.round(faults[i], hold)
		t.Logf("%v: %s", r.now().Round(time.Millisecond), faults[i].name)
	}
	r.logFigures("Histories", "`Sync` on the slowest cache after a fault heals")
	r.requireOddities()
	r.requireAnswers("Map.Get", "Mirror.Get", "Mirror.Peek", "snapshot", "Refresh", "Index.Find", "Scan")
}

func runLong(t *testing.T, seed uint64) {
	r := startRun(t, seed, longCalm)
	choose := rand.New(rand.NewPCG(seed, seed))
	f, outlasted := r.figures, 0
	for _, ft := range faults {
		if !strings.Contains(ft.name, "link") && !strings.Contains(ft.name, "member") {
			continue // it is over at once
		}
		r.round(ft, outage)
		t.Logf("Sync took %v after %v of %s", f.syncs[len(f.syncs)-1], outage, ft.name)
	}
	enough := func() bool {
		return r.checker.round >= longFaults && f.checked >= longOperations && f.writes() >= longWrites
	}
	for logged := 0; !enough(); {
		for _, i := range choose.Perm(len(faults)) {
			if enough() {
				break
			}
			hold := time.Duration(10+choose.IntN(100)) * time.Millisecond
			if choose.IntN(10) == 0 {
				hold = outlast
			}
			if r.round(faults[i], hold); hold > staleness+f.allowances[len(f.allowances)-1] {
				outlasted++
			}
		}
		if f.sampleHeap(); r.checker.round >= logged+100 {
			logged = r.checker.round
			t.Logf("%v: %d faults, %d operations, heap %d KiB", r.now().Round(time.Second), r.checker.round, f.checked, f.heap[len(f.heap)-1]>>10)
		}
	}
	r.logFigures("Histories", "`Sync` on the slowest cache after a fault heals")
	r.requireOddities()

	r.requireAnswers("Map.Get", "Map.GetMany", "Map.Peek", "Mirror.Get", "Mirror.Peek", "Mirror.All", "snapshot", "Refresh", "Sync+Get", "WaitFor+Get", "Index.Find", "Scan")
	t.Logf("%d faults outlasted the staleness bound and its allowance", outlasted)
	require.Positive(t, outlasted, "the machine is too busy for P5 to have been checked")
	require.Positive(t, f.outcomes["unknown"])
	require.Positive(t, f.sessions["lost"])
	for _, n := range r.nodes {
		require.Positive(t, n.reloads+n.cache.Stats().Reloads)
	}
	before, after := quarter(f.goroutines, 1), quarter(f.goroutines, 3)
	t.Logf("median goroutines: %d in the second quarter, %d in the last", before, after)
	require.LessOrEqual(t, after, before+before/20, "goroutines pile up:\n%s", goroutineProfile(1))

	// The heap is that of the members too. They fill their logs in the first quarter.
	early, late := quarter(f.heap, 1), quarter(f.heap, 3)
	mib := func(q int) float64 { return float64(quarter(f.heap, q)) / (1 << 20) }
	t.Log(figure.New("Median heap of the caches and the three members, by quarter of the run", "%.1f, %.1f, %.1f and %.1f MiB", mib(0), mib(1), mib(2), mib(3)))
	require.LessOrEqual(t, late, early+early/10, "the heap is not flat")
	require.LessOrEqual(t, percentile(f.syncs, 99), 2*time.Second, "Sync after healing, at the 99th percentile")
}

// requireAnswers fails a run that passed its checks by doing nothing.
func (r *run) requireAnswers(kinds ...string) {
	for _, kind := range kinds {
		require.Positive(r.t, r.figures.operations[kind], "no %s was answered", kind)
	}
	for _, term := range indexTerms {
		require.Positive(r.t, r.figures.found[term], "no index found a key under %q", term)
	}
	for _, did := range []string{"shared commit", "Prefix", guardedByOther, "DeletePrefix deletes", "Put in session", "Txn in session", "session end deletes", "guarded write by a new owner"} {
		require.Positive(r.t, r.checker.tally[did], "never seen: %s", did)
	}
	require.Positive(r.t, r.figures.unanswered[ownership.ErrLost.Error()], "no ended claim was refused")
	require.Positive(r.t, r.figures.sessions["closed"])
	require.Positive(r.t, r.figures.outcomes["applied"])
	require.Positive(r.t, r.figures.events[cache.Updated])
	for _, n := range r.nodes {
		require.Positive(r.t, n.evictions+n.cache.Stats().Evictions)
		require.Positive(r.t, n.audited+n.cache.Stats().Audited, "cache %d audited nothing", n.id)
	}
}

// requireOddities fails a run on etcd that did not meet each kind of outside write.
func (r *run) requireOddities() {
	r.t.Logf("etcd's events for one key in one revision: %v", r.outside.sequences)
	for _, odd := range oddities {
		require.Equal(r.t, odd.refused, r.checker.tally[odd.name] == 0, "whether etcd refuses %q", odd.name)
	}
	for _, events := range []string{"DELETE PUT", "PUT DELETE", "DELETE PUT DELETE"} {
		require.Positive(r.t, r.outside.sequences[events], "no key had the events %s in one revision", events)
	}
	for _, did := range []string{"random transaction", "ignored lease keeps a session"} {
		require.Positive(r.t, r.checker.tally[did], "never seen: %s", did)
	}
}
