// Command bench measures metacache beside its peers, prints tables in Markdown,
// and draws the README's chart. README.md explains the method.
//
//	go run -C bench . -chart ../docs/hits.svg
//
// To measure another checkout of metacache, copy go.mod and go.sum to other.mod
// and other.sum, point the copy's replace directive at that checkout, and run
//
//	go run -C bench -modfile /path/to/other.mod .
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"time"
)

// A scale says how much work the suites do.
type scale struct {
	rounds       int           // turns that each contender gets
	turn         time.Duration // of a throughput test
	small, large int           // keys
	calls        int           // in one turn of a latency test
	accesses     int           // in a trace for the hit ratio
	idle, fleet  int           // caches
	idleFor      time.Duration
	medium       int           // keys
	backlog      int           // changes
	staleness    time.Duration // the bound of caches whose etcd is restarted
	shrink       int           // divides the usual size of each job in the suite "growth"
	deadline     time.Duration // for one such job
}

var (
	full = scale{
		rounds: 15, turn: 250 * time.Millisecond, small: 10_000, large: 1_000_000, calls: 500, accesses: 500_000, idle: 100, fleet: 1000, idleFor: 10 * time.Second,
		medium: 100_000, backlog: 20_000, staleness: 10 * time.Second, shrink: 1, deadline: 20 * time.Second,
	}
	quick = scale{
		rounds: 2, turn: 20 * time.Millisecond, small: 200, large: 1000, calls: 20, accesses: 4000, idle: 3, fleet: 10, idleFor: 200 * time.Millisecond,
		medium: 1000, backlog: 300, staleness: 400 * time.Millisecond, shrink: 20, deadline: 3 * time.Second,
	}
)

// A bench is one run of some suites.
type bench struct {
	scale
	report
	ctx      context.Context
	failures []error // those that let the run go on, and are reported at its end
}

var suites = []struct {
	name  string
	table *table
	run   func(*bench)
}{
	{"hits-small", hitsTable, func(b *bench) { b.hits(b.small, 1.2) }},
	{"hits-large", hitsTable, func(b *bench) { b.hits(b.large, 1.1) }},
	{"bytes", workTable, (*bench).getBytes},
	{"sync", workTable, (*bench).syncThenGet},
	{"misses", workTable, (*bench).misses},
	{"put", workTable, func(b *bench) { b.serialPut(fsyncOff) }},
	{"put-fsync", workTable, func(b *bench) { b.serialPut(fsyncOn) }},
	{"puts", workTable, func(b *bench) { b.concurrentPuts(fsyncOff) }},
	{"puts-fsync", workTable, func(b *bench) { b.concurrentPuts(fsyncOn) }},
	{"updates", workTable, func(b *bench) { b.concurrentUpdates(fsyncOff) }},
	{"updates-fsync", workTable, func(b *bench) { b.concurrentUpdates(fsyncOn) }},
	{"contention", workTable, (*bench).contendedUpdate},
	{"bulk", workTable, func(b *bench) { b.bulkWork(fsyncOff) }},
	{"bulk-fsync", workTable, func(b *bench) { b.bulkWork(fsyncOn) }},
	{"delay", workTable, (*bench).changeDelay},
	{"mirror", sizeTable, (*bench).mirrorLoad},
	{"backlog", workTable, (*bench).applyBacklog},
	{"checkpoint-medium", restartsTable, func(b *bench) { b.restartFromCheckpoint(b.medium) }},
	{"checkpoint-large", restartsTable, func(b *bench) { b.restartFromCheckpoint(b.large) }},
	{"ratio", sizeTable, (*bench).hitRatio},
	{"fleet", sizeTable, (*bench).manyCaches},
	{"growth", growthTable, (*bench).growth},
	{"continuity", restartsTable, (*bench).continuity},
	{"restart", restartsTable, (*bench).restartUnderFleet},
	{"zookeeper", zookeeperTable, (*bench).zookeeper},
	{"postgres-writes", postgresTable, onPostgres((*pgBench).writes)},
	{"postgres-delay", postgresTable, onPostgres((*pgBench).delay)},
	{"postgres-mirror", postgresTable, onPostgres((*pgBench).load)},
	{"postgres-idle", postgresTable, onPostgres((*pgBench).idleCaches)},
}

func main() {
	log.SetFlags(0)
	if dir := os.Getenv(serveVariable); dir != "" {
		serve(dir)
		return
	}
	if request := os.Getenv(jobVariable); request != "" {
		runJob(request)
		return
	}
	if err := run(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run() error {
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	only := flag.String("run", "", fmt.Sprintf("run only the suites that match this `regexp`, of %v", names))
	small := flag.Bool("quick", false, "run at a small size, to check the suites; the figures mean little")
	rounds := flag.Int("rounds", 0, fmt.Sprintf("turns for each contender (default %d)", full.rounds))
	chart := flag.String("chart", "", "draw the hits as an SVG chart in this `file`")
	profile := flag.String("cpuprofile", "", "write a CPU profile, with the label \"contender\", to this `file`")
	flag.Parse()

	match, err := regexp.Compile(*only)
	switch {
	case err != nil:
		return fmt.Errorf("-run: %w", err)
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *rounds < 0:
		return fmt.Errorf("-rounds is %d, and must not be negative", *rounds)
	case *chart != "" && !match.MatchString("hits-small") && !match.MatchString("hits-large"):
		return errors.New("-chart needs the suite hits-small or hits-large")
	case *chart != "": // to fail now rather than after the run
		f, err := os.OpenFile(*chart, os.O_WRONLY|os.O_CREATE, 0o644)
		if err != nil {
			return fmt.Errorf("-chart: %w", err)
		}
		f.Close()
	}
	b := &bench{scale: full, ctx: context.Background()}
	if *small {
		b.scale = quick
	}
	if *rounds > 0 {
		b.rounds = *rounds
	}
	if *profile != "" {
		f, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer f.Close()
		check(pprof.StartCPUProfile(f))
		defer pprof.StopCPUProfile()
	}
	for _, s := range suites {
		if match.MatchString(s.name) {
			log.Printf("measuring %s", s.name)
			b.table = s.table
			s.run(b)
			debug.FreeOSMemory()
		}
	}
	if b.table == nil {
		return fmt.Errorf("-run %q matches none of %v", *only, names)
	}
	fmt.Printf("%s, %s/%s, %d cores; medians of %d rounds, with their quartiles\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), b.rounds)
	for _, t := range tables {
		t.print(os.Stdout)
	}
	if *chart != "" {
		b.failures = append(b.failures, os.WriteFile(*chart, drawChart(b.panels), 0o644))
	}
	return errors.Join(b.failures...)
}

// check ends the run on an error, since no figure means anything after one.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// expect ends the run if a contender did not do the work that it is timed for.
func expect[T comparable](what string, got, want T) {
	if got != want {
		panic(fmt.Sprintf("%s: got %v, want %v", what, got, want))
	}
}
