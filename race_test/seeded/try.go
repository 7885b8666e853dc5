package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
)

// A bug disables the safeguard whose marker has its name.
type bug struct {
	promise  string // what it breaks
	name     string
	mutate   mutation
	pkg, run string // the tests that must catch it
}

// seed returns the path of the file that has b's marker, and its source with b in it.
func (b bug) seed(markers map[string]marker) (path string, src []byte, err error) {
	m, ok := markers[b.name]
	if !ok {
		return "", nil, fmt.Errorf("no line ends with %q", markerPrefix+b.name)
	}
	if src, err = b.mutate(m); err != nil {
		return "", nil, fmt.Errorf("%s: %w", m.pos, err)
	}
	return m.pos.Filename, src, nil
}

// A trial runs tests against seeded copies of source files.
type trial struct {
	markers map[string]marker
	dir     string          // for the copies
	passing map[string]bool // the sets of tests that are known to pass without a bug
}

// failed matches a test that failed, or that was running at the timeout.
var failed = regexp.MustCompile(`(?m)^(?:--- FAIL: |\t\t)(Test\w+)`)

// try returns the tests that fail with b seeded.
func (t *trial) try(b bug) ([]string, error) {
	overlay, err := t.writeOverlay(b)
	if err != nil {
		return nil, err
	}
	out, err := b.test(overlay)
	if err == nil {
		return nil, nil
	}
	var tests []string
	for _, m := range failed.FindAllSubmatch(out, -1) {
		tests = append(tests, string(m[1]))
	}
	if len(tests) == 0 {
		return nil, fmt.Errorf("go test failed without naming a test: %w\n%s", err, out)
	}
	// A failure, and above all a timeout, says nothing unless the bug caused it.
	if target := b.pkg + " " + b.run; !t.passing[target] {
		if out, err := b.test(""); err != nil {
			return nil, fmt.Errorf("its tests fail without it: %w\n%s", err, out)
		}
		t.passing[target] = true
	}
	slices.Sort(tests)
	if tests = slices.Compact(tests); timedOut.Match(out) {
		tests[len(tests)-1] += " (hangs)"
	}
	return tests, nil
}

var timedOut = regexp.MustCompile(`(?m)^panic: test timed out`)

// writeOverlay returns a file for go test's -overlay flag that seeds b.
func (t *trial) writeOverlay(b bug) (string, error) {
	path, src, err := b.seed(t.markers)
	if err != nil {
		return "", err
	}
	seeded, overlay := filepath.Join(t.dir, "seeded.go"), filepath.Join(t.dir, "overlay.json")
	replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: seeded}})
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(seeded, src, 0o600); err != nil {
		return "", err
	}
	return overlay, os.WriteFile(overlay, replace, 0o600)
}

func (b bug) test(overlay string) ([]byte, error) {
	return exec.Command("go", "test", "-overlay="+overlay, "-vet=off", "-count=1", "-failfast", "-timeout=40s", "-run", b.run, b.pkg).CombinedOutput()
}
