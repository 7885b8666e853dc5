package main

import (
	"context"
	"runtime"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A series is one figure for each round.
type series []float64

// quantile interpolates between the nearest figures.
func (s series) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	at := q * float64(len(s)-1)
	low := int(at)
	return sorted[low] + (at-float64(low))*(sorted[min(low+1, len(s)-1)]-sorted[low])
}

func (s series) median() float64 { return s.quantile(0.5) }

// with combines two series round by round, so that drift in the machine cancels.
func (s series) with(other series, f func(a, b float64) float64) series {
	out := make(series, len(s))
	for i := range s {
		out[i] = f(s[i], other[i])
	}
	return out
}

func (s series) over(other series) series {
	return s.with(other, func(a, b float64) float64 { return a / b })
}

func (s series) minus(other series) series {
	return s.with(other, func(a, b float64) float64 { return a - b })
}

// A contender gives one figure for each turn that it takes.
type contender struct {
	name string
	turn func() float64
}

// interleave gives each contender a turn in every round, starting with another
// each time, and returns their figures in the contenders' order.
func interleave(rounds int, contenders ...contender) []series {
	figures := make([]series, len(contenders))
	for round := range rounds {
		for j := range contenders {
			i := (round + j) % len(contenders)
			pprof.Do(context.Background(), pprof.Labels("contender", contenders[i].name), func(context.Context) {
				figures[i] = append(figures[i], contenders[i].turn())
			})
		}
	}
	return figures
}

// throughput has callers goroutines call step for a time, and returns the sum of
// its results for each second.
func throughput(callers int, d time.Duration, step func(caller int) int) float64 {
	var stop atomic.Bool
	defer time.AfterFunc(d, func() { stop.Store(true) }).Stop()
	return together(callers, func(caller int) int {
		done := step(caller)
		for !stop.Load() {
			done += step(caller)
		}
		return done
	})
}

// together runs work on callers goroutines, and returns the sum of its results
// for each second.
func together(callers int, work func(caller int) int) float64 {
	var total atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for caller := range callers {
		wg.Go(func() { total.Add(int64(work(caller))) })
	}
	wg.Wait()
	return float64(total.Load()) / time.Since(start).Seconds()
}

// A latency is the median and the 99th percentile of each round, in seconds.
type latency struct{ p50, p99 series }

// alternate takes calls timings from each contender in every round, one at a time.
func alternate(rounds, calls int, contenders ...contender) []latency {
	out := make([]latency, len(contenders))
	for range rounds {
		for i, timings := range interleave(calls, contenders...) {
			out[i].p50 = append(out[i].p50, timings.median())
			out[i].p99 = append(out[i].p99, timings.quantile(0.99))
		}
	}
	return out
}

// timed returns how many seconds f takes.
func timed(f func()) float64 {
	start := time.Now()
	f()
	return time.Since(start).Seconds()
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the first leaves what is in pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}
