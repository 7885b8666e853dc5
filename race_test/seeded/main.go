// Command seeded shows that the tests can fail. It removes one guard at a time
// from a copy of a source file, runs the tests against that copy, and prints
// which of them catch it. It exits non-zero if a bug is not caught.
//
//	go run ./race_test/seeded [regexp of bug names]
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A bug replaces the one occurrence of old in a file by new.
type bug struct {
	name     string
	file     string
	old, new string
	pkg, run string // the tests that must catch it
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "seeded:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	only, err := regexp.Compile(strings.Join(args, "|"))
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "seeded")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	tried, missed, passing := 0, 0, map[string]bool{}
	for _, b := range bugs {
		if !only.MatchString(b.name) {
			continue
		}
		tried++
		caughtBy, err := b.try(dir, passing)
		if err != nil {
			return fmt.Errorf("%s: %w", b.name, err)
		}
		if len(caughtBy) == 0 {
			missed++
			caughtBy = []string{"NOT CAUGHT"}
		}
		fmt.Printf("%-58s %s\n", b.name, strings.Join(caughtBy, ", "))
	}
	if missed > 0 || tried == 0 {
		return fmt.Errorf("%d of %d bugs were caught", tried-missed, tried)
	}
	fmt.Printf("all %d bugs were caught\n", tried)
	return nil
}

// seed returns the source of b's file, under root, with the bug in it.
func (b bug) seed(root string) ([]byte, error) {
	src, err := os.ReadFile(filepath.Join(root, b.file))
	if err != nil {
		return nil, fmt.Errorf("%w (run this from the module's root)", err)
	}
	if n := strings.Count(string(src), b.old); n != 1 {
		return nil, fmt.Errorf("%s has %q %d times, not once", b.file, b.old, n)
	}
	return []byte(strings.Replace(string(src), b.old, b.new, 1)), nil
}

// failed matches a test that failed, or that was running at the timeout.
var failed = regexp.MustCompile(`(?m)^(?:--- FAIL: |\t\t)(Test\w+)`)

// try returns the tests that fail with b seeded. passing holds the sets of tests
// that are known to pass without a bug.
func (b bug) try(dir string, passing map[string]bool) ([]string, error) {
	src, err := b.seed(".")
	if err != nil {
		return nil, err
	}
	seeded, overlay := filepath.Join(dir, "seeded.go"), filepath.Join(dir, "overlay.json")
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {b.file: seeded}})
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(seeded, src, 0o600); err != nil {
		return nil, err
	}
	if err := os.WriteFile(overlay, replace, 0o600); err != nil {
		return nil, err
	}
	out, err := b.test("-overlay=" + overlay)
	if err == nil {
		return nil, nil
	}
	// A failure, and above all a timeout, says nothing unless the bug caused it.
	if target := b.pkg + " " + b.run; !passing[target] {
		if out, err := b.test("-overlay="); err != nil {
			return nil, fmt.Errorf("its tests fail without it: %w\n%s", err, out)
		}
		passing[target] = true
	}
	var tests []string
	for _, m := range failed.FindAllSubmatch(out, -1) {
		tests = append(tests, string(m[1]))
	}
	if len(tests) == 0 {
		return nil, fmt.Errorf("go test failed without naming a test: %w\n%s", err, out)
	}
	slices.Sort(tests)
	if tests = slices.Compact(tests); strings.Contains(string(out), "test timed out") {
		tests[len(tests)-1] += " (hangs)"
	}
	return tests, nil
}

func (b bug) test(overlay string) ([]byte, error) {
	return exec.Command("go", "test", overlay, "-vet=off", "-count=1", "-failfast", "-timeout=40s", "-run", b.run, b.pkg).CombinedOutput()
}
