package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// A trial runs tests against a seeded copy of the source.
type trial struct {
	dir      string                   // for the copy and the binaries
	overlay  string                   // the go command's flag that selects the copy
	binaries map[string]string        // of the tests, by package
	passedIn map[string]time.Duration // what each set of tests took without a bug
}

// newTrial seeds every bug, and not only those to be tried. So a change that leaves
// one unable to compile fails at once, and not in a later commit's sample.
func newTrial(dir string) (*trial, error) {
	markers, err := findMarkers(".")
	if err != nil {
		return nil, err
	}
	files, err := seed(bugs, markers)
	if err != nil {
		return nil, err
	}
	copies := map[string]string{}
	var packages []string
	for path, src := range files {
		copies[path] = filepath.Join(dir, fmt.Sprint(len(copies), ".go"))
		if err := os.WriteFile(copies[path], src, 0o600); err != nil {
			return nil, err
		}
		packages = append(packages, "./"+filepath.Dir(path))
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": copies})
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "overlay.json")
	if err := os.WriteFile(path, overlay, 0o600); err != nil {
		return nil, err
	}
	t := &trial{dir, "-overlay=" + path, map[string]string{}, map[string]time.Duration{}}
	return t, t.compile("build", packages...)
}

func (t *trial) compile(verb string, args ...string) error {
	if out, err := exec.Command("go", slices.Concat([]string{verb, t.overlay}, args)...).CombinedOutput(); err != nil {
		return fmt.Errorf("the seeded source does not compile: %w\n%s", err, out)
	}
	return nil
}

var (
	// failed matches a test that failed, was running at the timeout, or is in the stack of a panic.
	failed   = regexp.MustCompile(`(?m)^(?:--- FAIL: |\t\t|\S+\.)(Test\w+)`)
	timedOut = regexp.MustCompile(`(?m)^panic: test timed out`)
)

// try returns the first test that fails with b switched on, or "" if none does.
func (t *trial) try(b bug) (string, error) {
	if t.binaries[b.pkg] == "" {
		binary := filepath.Join(t.dir, fmt.Sprint(len(t.binaries), ".test"))
		args := []string{"-c", "-vet=off", "-o", binary}
		if b.pkg == sim { // which runs one goroutine at a time, so the race detector would only slow it
			args = append(args, "-race=false")
		}
		if err := t.compile("test", append(args, b.pkg)...); err != nil {
			return "", err
		}
		t.binaries[b.pkg] = binary
	}
	// A failure, and above all a timeout, says nothing unless the bug caused it.
	target := b.pkg + " " + b.run
	if t.passedIn[target] == 0 {
		began := time.Now()
		if out, err := t.test(b, "", 5*time.Minute); err != nil {
			return "", fmt.Errorf("its tests fail without it: %w\n%s", err, out)
		}
		t.passedIn[target] = time.Since(began)
	}
	out, err := t.test(b, b.name, 5*time.Second+5*t.passedIn[target])
	if err == nil {
		return "", nil
	}
	m := failed.FindSubmatch(out)
	if m == nil {
		return "", fmt.Errorf("its tests failed, and named none: %w\n%s", err, out)
	}
	if timedOut.Match(out) {
		return string(m[1]) + " (hangs)", nil
	}
	return string(m[1]), nil
}

// test runs b's tests with the named bug switched on.
func (t *trial) test(b bug, on string, timeout time.Duration) ([]byte, error) {
	cmd := exec.Command(t.binaries[b.pkg], "-test.failfast", "-test.timeout="+timeout.String(), "-test.run", b.run)
	cmd.Dir = b.pkg
	cmd.Env = append(cmd.Environ(), bugVariable+"="+on)
	return cmd.CombinedOutput()
}
