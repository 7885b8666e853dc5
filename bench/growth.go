package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

const (
	// jobVariable makes this program run one job. It holds an index into jobs, and a size.
	jobVariable = "METACACHE_BENCH_JOB"
	// slack is how much faster than its job a cost may grow. It allows for noise,
	// logarithms and the processor's caches; a cost of a higher order shows as 10.
	slack = 3
	// leastHeap is the smallest heap that is told apart from the runtime's own noise.
	leastHeap = 128 << 10
)

// A job is work with one dimension that a user can grow.
type job struct {
	name  string // with a %s for the sizes
	usual int
	run   func(t *trial, n int)
	// By how much each cost has to grow at ten times the size: 1 or 10, or 0 to
	// leave it out.
	cpu, heap, goroutines float64
	// budget is a bound on the heap at any size, if there is one.
	budget float64
}

// costs are a job's figures at one size.
type costs struct{ cpu, heap, goroutines series }

// growth runs each job at its usual size and at ten times that, on the memory
// store, and sets the ratio of the costs beside what the job itself needs.
//
// Each run has a process of its own, which is killed at a deadline; the row then
// says "over". The CPU time is that whole process's, from getrusage, while it does
// the job. The heap is the live heap and the goroutines' stacks at the job's
// fullest moment, less what they were before it. Both include the store's share.
func (b *bench) growth() {
	for i, j := range jobs {
		n := max(j.usual/b.shrink, 1)
		name := fmt.Sprintf(j.name, count(n)+" → "+count(10*n))
		var usual, tenfold costs
		var err error
		for round := 0; round < (b.rounds+4)/5 && err == nil; round++ {
			if err = b.spawn(i, n, &usual); err == nil {
				err = b.spawn(i, 10*n, &tenfold)
			}
		}
		if err != nil {
			word := fmt.Sprintf("**over** %v", b.deadline)
			if !errors.Is(err, context.DeadlineExceeded) {
				word = "**failed**"
				b.failures = append(b.failures, fmt.Errorf("%s: %w", name, err))
			}
			b.addRow(name, "CPU", unit(seconds).spread(usual.cpu), word, "", fmt.Sprintf("%g×", j.cpu), "**missed**")
			continue
		}
		add := func(cost string, u unit, usual, tenfold series, needs float64) {
			if needs > 0 {
				v := atMost(tenfold.over(usual), times, slack*needs)
				b.addRow(name, cost, u.spread(usual), u.spread(tenfold), v.result, fmt.Sprintf("%g×", needs), v.target)
				name = "…"
			}
		}
		add("CPU", seconds, usual.cpu, tenfold.cpu, j.cpu)
		add("heap", inBytes, usual.heap, tenfold.heap, j.heap)
		add("goroutines", plain(""), usual.goroutines, tenfold.goroutines, j.goroutines)
		if j.budget > 0 {
			v := atMost(series{tenfold.heap.median() / j.budget}, times, 1)
			b.addRow(name, "heap, against a budget of "+unit(inBytes).one(j.budget), "", "", v.result, "", v.target)
		}
	}
}

// spawn runs a job in a new process, and adds its figures to c.
func (b *bench) spawn(index, n int, c *costs) error {
	ctx, cancel := context.WithTimeout(b.ctx, b.deadline)
	defer cancel()
	cmd := exec.CommandContext(ctx, must(os.Executable()))
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%d %d", jobVariable, index, n))
	out, err := cmd.CombinedOutput()
	if err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		cause, _, _ := bytes.Cut(out, []byte("\n"))
		return fmt.Errorf("at %s: %w: %.300s", count(n), err, cause)
	}
	var cpu, heap, goroutines float64
	must(fmt.Sscan(string(out), &cpu, &heap, &goroutines))
	c.cpu, c.heap, c.goroutines = append(c.cpu, cpu), append(c.heap, max(heap, leastHeap)), append(c.goroutines, goroutines)
	return nil
}

// runJob is the process that spawn starts.
func runJob(request string) {
	var index, n int
	must(fmt.Sscan(request, &index, &n))
	t := &trial{ctx: context.Background(), store: &heldStore{Store: memory.New(memory.WithLimits(store.Limits{MaxOps: 1 << 20, MaxBytes: 1 << 30}))}}
	jobs[index].run(t, n)
	fmt.Println(t.cpu, t.heap, t.goroutines)
}

// A trial is one run of a job. It need not clean up, since its process ends.
type trial struct {
	ctx   context.Context
	store *heldStore
	cache *cache.Cache

	baseline, heap, cpu float64
	goroutines          int
}

// open opens the cache, on "/b/". What is on the heap by then does not count.
func (t *trial) open(opts ...cache.Option) {
	t.cache = must(cache.Open(t.ctx, t.store, "/b/", append([]cache.Option{cache.WithMaxBytes(ample)}, opts...)...))
	t.baseline = heapAndStacks()
}

// spend counts the CPU time that the process uses while f runs.
func (t *trial) spend(f func()) {
	before := cpuTime()
	f()
	t.cpu += cpuTime() - before
}

// fullest records the heap and the goroutines.
func (t *trial) fullest() {
	t.goroutines, t.heap = runtime.NumGoroutine(), heapAndStacks()-t.baseline
}

func heapAndStacks() float64 {
	heap := liveHeap()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return heap + float64(m.StackInuse)
}

// settle returns once all other goroutines are blocked. The runtime's counts are
// approximate, so it takes three looks in a row.
func settle() {
	busy := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/running:goroutines"}}
	for calm := 0; calm < 3; {
		time.Sleep(time.Millisecond)
		metrics.Read(busy)
		if calm++; busy[0].Value.Uint64()+busy[1].Value.Uint64() > 1 {
			calm = 0
		}
	}
}
