package history_test

import (
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/figure"
)

// figures add up what a run has done.
type figures struct {
	checked     int // reads that answered, and writes
	operations  map[string]int
	outcomes    map[string]int
	unanswered  map[string]int
	events      map[cache.EventKind]int
	faults      map[string]int
	sessions    map[string]int // by how they ended
	found       map[string]int // keys that an index found, by term
	syncs       []time.Duration
	failedSyncs int
	allowances  []time.Duration
	heap        []uint64
	goroutines  []uint64
}

func newFigures() *figures {
	return &figures{
		operations: map[string]int{}, outcomes: map[string]int{}, unanswered: map[string]int{},
		events: map[cache.EventKind]int{}, faults: map[string]int{}, sessions: map[string]int{}, found: map[string]int{},
	}
}

func (f *figures) count(ft fault, rec *record, workers []*worker) {
	f.faults[ft.name]++
	f.checked += len(rec.reads) + len(rec.writes)
	f.allowances = append(f.allowances, allowance(rec.pause))
	for i := range rec.reads {
		f.operations[rec.reads[i].kind]++
		for _, s := range rec.reads[i].saw {
			if s.term != "" && s.value != "" {
				f.found[s.term]++
			}
		}
	}
	for _, w := range rec.writes {
		f.operations[w.kind]++
		f.outcomes[[...]string{"applied", "lost", "not found", "failed", "unknown"}[w.outcome]]++
	}
	for _, feed := range rec.feeds {
		for _, d := range feed.deliveries {
			f.events[d.kind]++
		}
	}
	for _, w := range workers {
		for err, n := range w.unanswered {
			f.unanswered[err] += n
		}
		for _, how := range w.sessionEnds {
			f.sessions[how]++
		}
	}
}

func (f *figures) writes() (total int) {
	for _, n := range f.outcomes {
		total += n
	}
	return total
}

func (f *figures) sampleHeap() {
	runtime.GC()
	runtime.GC() // the first only ages what pools hold
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	f.heap = append(f.heap, m.HeapAlloc)
	f.goroutines = append(f.goroutines, countGoroutines())
}

// countGoroutines leaves out those of the HTTP connections between etcd's members, which
// keep as many open as their busiest moment needed.
func countGoroutines() uint64 {
	stacks := goroutineProfile(2)
	return uint64(strings.Count(stacks, "\ncreated by ") - strings.Count(stacks, "\ncreated by net/http."))
}

func goroutineProfile(detail int) string {
	var out strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&out, detail) // a Builder does not fail
	return out.String()
}

// quarter returns the median of the samples in a quarter of the run, from 0 to 3.
func quarter(samples []uint64, q int) uint64 {
	return percentile(samples[q*len(samples)/4:(q+1)*len(samples)/4], 50)
}

func percentile[T time.Duration | uint64](samples []T, p int) T {
	return slices.Sorted(slices.Values(samples))[(len(samples)*p+99)/100-1]
}

func (r *run) logFigures(title, syncTitle string) {
	f, t := r.figures, r.t
	t.Log(figure.New(title, "%v checked operations and %v faults, with no violation. %v were writes, of which %v were applied. %v operations went through Porcupine.",
		f.checked, r.checker.round, f.writes(), f.outcomes["applied"], r.checker.linearized))
	t.Logf("operations: %v", f.operations)
	t.Logf("faults: %v", f.faults)
	t.Logf("writes: %v", f.outcomes)
	t.Logf("keys by the kind of write: %v", r.checker.tally)
	t.Logf("sessions: %v", f.sessions)
	t.Logf("events: %v; calls without an answer: %v", f.events, f.unanswered)
	for i, n := range r.nodes {
		s := n.cache.Stats()
		t.Logf("cache %d: %d loads, %d evictions, %d conflicts, %d reloads", i, s.Loads, s.Evictions, s.Conflicts, s.Reloads)
	}
	t.Logf("allowance over the staleness bound of %v: median %v, at most %v", staleness, percentile(f.allowances, 50), slices.Max(f.allowances))
	t.Logf("%d calls of Sync failed after healing", f.failedSyncs)
	ms := func(p int) int { return int(percentile(f.syncs, p).Milliseconds()) }
	t.Log(figure.New(syncTitle, "Median %v ms; 99th percentile %v ms; at most %v ms", ms(50), ms(99), ms(100)))
}
