// Package history_test runs caches and outside writers on a three-member etcd
// under faults, and checks all that they see against the store's own history.
//
// By default each kind of fault happens once. METACACHE_FULL=1 asks for the long
// run, METACACHE_SEED for other choices of faults and operations (their timing
// cannot be replayed), and METACACHE_ETCD for processes of that binary.
package history_test

import (
	"math/rand/v2"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/goleak"

	"github.com/metacache/metacache/store/etcd"
)

const (
	longFaults     = 1000
	longOperations = 10_000_000
	// outlast is long enough for a cache that fails to turn stale to be caught.
	outlast = staleness + 600*time.Millisecond
)

func TestMain(m *testing.M) {
	wal.SegmentSizeBytes = 2 << 20 // a restart reads a whole segment
	goleak.VerifyTestMain(m)
}

func TestHistories(t *testing.T) {
	seed, long := uint64(1), os.Getenv("METACACHE_FULL") != ""
	if s := os.Getenv("METACACHE_SEED"); s != "" {
		var err error
		seed, err = strconv.ParseUint(s, 10, 64)
		require.NoError(t, err, "METACACHE_SEED")
	} else if long {
		seed = rand.Uint64()
	}
	t.Logf("METACACHE_SEED=%d", seed)
	if long {
		runLong(t, seed)
	} else {
		runQuick(t, seed)
	}
}

func runQuick(t *testing.T, seed uint64) {
	r := startRun(t, seed, 5, etcd.WithTimeout(patience)) // so that a busy machine fails no opening
	for _, i := range rand.New(rand.NewPCG(seed, seed)).Perm(len(faults)) {
		hold := 200 * time.Millisecond
		if faults[i].outlasts {
			hold = outlast
		}
		r.round(faults[i], hold)
		t.Logf("%v: %s", r.now().Round(time.Millisecond), faults[i].name)
	}
	r.logFigures()
	require.Positive(t, r.figures.checked)
}

func runLong(t *testing.T, seed uint64) {
	r := startRun(t, seed, 60)
	choose := rand.New(rand.NewPCG(seed, seed))
	f := r.figures
	for r.checker.round < longFaults || f.checked < longOperations {
		for _, i := range choose.Perm(len(faults)) {
			hold := time.Duration(10+choose.IntN(100)) * time.Millisecond
			if choose.IntN(10) == 0 {
				hold = outlast
			}
			r.round(faults[i], hold)
		}
		if f.sampleHeap(); r.checker.round%100 == 0 {
			t.Logf("%v: %d faults, %d operations, heap %d KiB", r.now().Round(time.Second), r.checker.round, f.checked, f.heap[len(f.heap)-1]>>10)
		}
	}
	r.logFigures()

	// The heap is that of the members too. They fill their logs in the first quarter.
	early, late := f.heapQuarter(1), f.heapQuarter(3)
	t.Logf("median heap by quarter, in KiB: %d, %d, %d, %d", f.heapQuarter(0)>>10, early>>10, f.heapQuarter(2)>>10, late>>10)
	require.LessOrEqual(t, late, early+early/10, "the heap is not flat")
	require.LessOrEqual(t, percentile(f.syncs, 99), 2*time.Second, "Sync after healing, at the 99th percentile")
}
