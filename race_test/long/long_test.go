package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/figure"
)

func TestEachSizedTestAndFuzzTargetIsInOnePart(t *testing.T) {
	sized, targets, err := findTests("../..")
	require.NoError(t, err)
	parts, err := allParts("../..")
	require.NoError(t, err)
	var inParts []test
	for _, p := range parts {
		inParts = append(inParts, p.tests...)
		require.Equal(t, slices.Contains([]string{"seeded", "etcd", "repeat"}, p.name), len(p.tests) == 0, p.name)
	}
	require.ElementsMatch(t, slices.Concat(sized, targets), inParts)

	chosen, err := choose(parts, []string{"repeat", "fuzz"})
	require.NoError(t, err)
	require.Equal(t, []string{"repeat", "fuzz"}, []string{chosen[0].name, chosen[1].name})
	_, err = choose(parts, []string{"fuzzy"})
	require.ErrorContains(t, err, `no part named "fuzzy"`)
}

func TestANewTestIsFoundOrRefused(t *testing.T) {
	find := func(src string) ([]test, []test, error) {
		root := t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(root, "p"), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, "p", "p_test.go"), []byte("package p\n"+src), 0o600))
		return findTests(root)
	}
	sized, targets, err := find(`
		func TestA() { each(func() { testbed.Size(1, 2) }) }
		func TestB() { if testbed.Full() {} }
		func TestC() { os.Getenv("METACACHE_FULL") }
		func TestD() { txn.Size() }
		func FuzzE() {}`)
	require.NoError(t, err)
	require.Equal(t, []test{{"./p", "TestA"}, {"./p", "TestB"}, {"./p", "TestC"}}, sized)
	require.Equal(t, []test{{"./p", "FuzzE"}}, targets)

	for _, src := range []string{"func helper() { testbed.Size(1, 2) }", "var full = testbed.Full()", "func TestMain() { testbed.Full() }"} {
		_, _, err := find(src)
		require.ErrorContains(t, err, "p/p_test.go:2:1: ask for the full size in the test function", src)
	}
}

func TestATestMustRunWhole(t *testing.T) {
	require.NoError(t, ranWhole("TestA", "--- PASS: TestA (0.00s)\nPASS\n"))
	require.EqualError(t, ranWhole("TestA", "--- PASS: TestA (0.00s)\n    --- SKIP: TestA/etcd (0.00s)\n"), "TestA/etcd was skipped")
	require.EqualError(t, ranWhole("TestA", "testing: warning: no tests to run\nPASS\n"), "TestA did not run")
}

func TestExecutionsAreThoseOfTheLastReport(t *testing.T) {
	const baseline = "fuzz: elapsed: 0s, gathering baseline coverage: 0/3 completed\n"
	require.Zero(t, executions(baseline))
	require.Equal(t, 900, executions(baseline+"fuzz: elapsed: 3s, execs: 400 (133/sec)\nfuzz: elapsed: 1m0s, execs: 900 (0/sec)\n"))
}

func TestAPartPassesOnlyWithAFigureAndNoFailure(t *testing.T) {
	opts := options{logs: t.TempDir()}
	line := "    a_test.go:1: " + figure.New("Keys", "%v | %v | %v | %.1f", 1234567, 999, -123456, 1.5).String()
	try := func(script string) result {
		r := runPart(part{name: "p", run: func(j *job, _ []test) error { return j.collect("sh", "-c", script, line) }}, opts)
		r.took = 0
		return r
	}
	const row = `| Keys | 1,234,567 \| 999 \| -123,456 \| 1.5 |` + "\n"
	require.Equal(t, "| `p`, 0s "+row, try(`echo "$0"`).rows())
	require.Equal(t, "| `p`, 0s | **Failed** | exit status 3 |\n|  "+row, try(`echo "$0"; exit 3`).rows())

	t.Setenv(fullVariable, "1")
	require.EqualError(t, try(`echo "full=$METACACHE_FULL." >&2`).err, "it gave no figure")
	log, err := os.ReadFile(opts.logPath("p"))
	require.NoError(t, err)
	require.Contains(t, string(log), "\nfull=.\n")
}

func TestRepeatGoesOnAndKeepsTheOutputOfAFailedRun(t *testing.T) {
	dir := t.TempDir()
	const goThatFailsOnce = "#!/bin/sh\necho \"$*\"\n[ -e \"$0.ran\" ] && exit\n: >\"$0.ran\"\nexit 1\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go"), []byte(goThatFailsOnce), 0o700))
	t.Setenv("PATH", dir)
	p, opts := part{name: "repeat", run: runRepeat}, options{logs: dir, runs: 3}
	read := func(name string) string {
		text, err := os.ReadFile(opts.logPath(name))
		require.NoError(t, err)
		return string(text)
	}

	r := runPart(p, opts)
	require.EqualError(t, r.err, "run 1 of 3 failed: see repeat-1.log")
	require.Empty(t, r.figures)
	require.Equal(t, "test -race -count=1 work\n", read("repeat-1"))
	require.Equal(t, 3, strings.Count(read("repeat"), "$ go test"))
	require.NoFileExists(t, opts.logPath("repeat-2"))
	require.Contains(t, runPart(p, opts).rows(), "3 runs in a row, with no failure")
}
