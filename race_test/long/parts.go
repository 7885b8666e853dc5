package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/metacache/metacache/internal/testutil/figure"
)

// A part is a check that can be run alone.
type part struct {
	name, about string
	run         func(*job, []test) error
	tests       []test
	onlyByName  bool
}

// allParts returns the parts for the source under root. Each test that has a full
// size is in exactly one: in scale, unless an earlier rule here takes it.
func allParts(root string) ([]part, error) {
	sized, targets, err := findTests(root)
	if err != nil {
		return nil, err
	}
	take := func(pattern string) (taken []test) {
		matches := regexp.MustCompile(pattern).MatchString
		sized = slices.DeleteFunc(sized, func(t test) bool {
			match := matches(t.pkg + " " + t.name)
			if match {
				taken = append(taken, t)
			}
			return match
		})
		return taken
	}
	postgres := take(`^./race_test/history .*Postgres`)
	histories, schedules := take(`^./race_test/history `), take(`^./race_test/sim `)
	zookeeper, kills := take(`/zookeeper\b`), take(`SIGKILL`)
	return []part{
		{name: "histories", about: "1,000,000 checked operations, 200,000 writes and 1,000 faults on a three-member etcd", run: runTests, tests: histories},
		{name: "schedules", about: "the exhaustive search, and 30,000 random schedules", run: runTests, tests: schedules},
		{name: "scale", about: "every other test that has a full size", run: runScale, tests: sized},
		{name: "kills", about: "SIGKILL for brokers under load, and for a cache that writes checkpoints", run: runTests, tests: kills},
		{name: "seeded", about: "every seeded bug", run: runSeeded},
		{name: "fuzz", about: "each fuzz target for a minute", run: runFuzz, tests: targets},
		{name: "etcd", about: "the conformance suite and the quick histories on each etcd version", run: runEtcdVersions},
		{name: "zookeeper", about: "snapshots of a ZooKeeper tree under faults", run: runTests, tests: zookeeper},
		{name: "postgres", about: "1,000,000 checked operations, 200,000 writes and 200 faults on PostgreSQL", run: runTests, tests: postgres},
		{name: "repeat", about: "the README's test command, 20 times (only when named)", run: runRepeat, onlyByName: true},
	}, nil
}

// runTests runs tests at full size. Each has a process to itself, so that none
// measures another's heap, and a panic in one does not stop the rest.
func runTests(j *job, tests []test) (errs error) {
	if !j.quick {
		j.env = append(j.env, fullVariable+"=1")
	}
	for _, t := range tests {
		out, err := j.goTest(t, "-timeout=2h", "-run=^"+t.name+"$")
		if errs = errors.Join(errs, err); err == nil {
			j.figures = append(j.figures, figure.Find(out)...)
		}
	}
	return errs
}

func runScale(j *job, tests []test) error {
	err := runTests(j, tests)
	if err == nil && len(j.figures) > 0 { // this row must not hide the lack of the tests' own
		j.add("Scale checks and property tests", "All %v passed", len(tests))
	}
	return err
}

func runSeeded(j *job, _ []test) error {
	if j.quick {
		return j.collect("go", "run", "./race_test/seeded", "-sample=1")
	}
	return j.collect("go", "run", "./race_test/seeded")
}

func runEtcdVersions(j *job, _ []test) error {
	if j.quick {
		return j.collect("race_test/etcd-versions.sh", "3.7.4")
	}
	return errors.Join(j.collect("race_test/etcd-versions.sh"), j.collect(".ci/floor", "3.6"))
}

// minFuzzRate is in executions a second. A target below it has stalled, although
// go test would let it pass.
const minFuzzRate = 20

func runFuzz(j *job, targets []test) (errs error) {
	each := time.Minute
	if j.quick {
		each = 3 * time.Second
	}
	var counts []int
	for _, t := range targets {
		// By default, Go may spend the whole minute on shrinking one new input.
		out, err := j.goTest(t, "-run=^$", "-fuzz=^"+t.name+"$", "-fuzztime="+each.String(), "-fuzzminimizetime=100x")
		n := executions(out)
		if err == nil && n < minFuzzRate*int(each.Seconds()) {
			err = fmt.Errorf("%s had only %d executions", t.name, n)
		}
		errs, counts = errors.Join(errs, err), append(counts, n)
	}
	if errs == nil && len(counts) > 0 {
		j.add("Fuzzing", "%v targets for %.0f s each, with no failure; from %v to %v executions a target",
			len(counts), each.Seconds(), slices.Min(counts), slices.Max(counts))
	}
	return errs
}

var fuzzProgress = regexp.MustCompile(`(?m)^fuzz: elapsed: .*, execs: (\d+)`)

// executions returns the count in the fuzzer's last report.
func executions(out string) (n int) {
	for _, m := range fuzzProgress.FindAllStringSubmatch(out, -1) {
		n, _ = strconv.Atoi(m[1])
	}
	return n
}

// runRepeat also copies the output of each run that fails to a log of its own.
func runRepeat(j *job, _ []test) (errs error) {
	for i := 1; i <= j.runs; i++ {
		out, err := j.command("go", "test", "-race", "-count=1", "work")
		if err != nil {
			name := fmt.Sprint("repeat-", i)
			errs = errors.Join(errs, fmt.Errorf("run %d of %d failed: see %s.log", i, j.runs, name), os.WriteFile(j.logPath(name), []byte(out), 0o600))
		}
		fmt.Printf("run %d of %d: passed: %t\n", i, j.runs, err == nil)
	}
	if errs == nil {
		j.add("`go test -race work`, uncached", "%v runs in a row, with no failure", j.runs)
	}
	return errs
}
