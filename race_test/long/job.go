package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/metacache/metacache/internal/testutil/figure"
)

// A job is one run of a part: it starts the commands, and gathers their figures.
type job struct {
	options
	log     io.Writer
	env     []string
	figures []figure.Figure
}

func runPart(p part, opts options) result {
	log, err := os.Create(opts.logPath(p.name))
	if err != nil {
		return result{part: p.name, err: err}
	}
	// The caller's variables must not change what is checked. With CI set, a test
	// that lacks its server fails and says why.
	j := &job{options: opts, log: log, env: append(os.Environ(), fullVariable+"=", "METACACHE_SEED=", "METACACHE_ETCD=", "CI=true")}
	began := time.Now()
	if err = p.run(j, p.tests); err == nil && len(j.figures) == 0 {
		err = errors.New("it gave no figure")
	}
	return result{p.name, j.figures, time.Since(began), errors.Join(err, log.Close())}
}

func (j *job) add(check, format string, args ...any) {
	j.figures = append(j.figures, figure.New(check, format, args...))
}

// command runs a command, and returns its output, which also goes to the log as it comes.
func (j *job) command(name string, args ...string) (string, error) {
	fmt.Fprintln(j.log, "$", name, strings.Join(args, " "))
	var out strings.Builder
	both := io.MultiWriter(&out, j.log)
	cmd := exec.Command(name, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = j.env, both, both
	err := cmd.Run()
	return out.String(), err
}

// collect runs a command, and keeps the figures that it prints.
func (j *job) collect(name string, args ...string) error {
	out, err := j.command(name, args...)
	j.figures = append(j.figures, figure.Find(out)...)
	return err
}

// goTest runs go test with flags that select t, and fails unless all of t ran and passed.
func (j *job) goTest(t test, flags ...string) (string, error) {
	out, err := j.command("go", slices.Concat([]string{"test", "-v", "-count=1", "-vet=off"}, flags, []string{t.pkg})...)
	if err != nil {
		return out, fmt.Errorf("%s: %w", t.name, err)
	}
	return out, ranWhole(t.name, out)
}

var skipped = regexp.MustCompile(`(?m)^\s*--- SKIP: (\S+)`)

// ranWhole catches what go test calls a success: a skip, or no test at all.
func ranWhole(name, out string) error {
	if m := skipped.FindStringSubmatch(out); m != nil {
		return fmt.Errorf("%s was skipped", m[1])
	}
	if !strings.Contains(out, "--- PASS: "+name+" ") {
		return fmt.Errorf("%s did not run", name)
	}
	return nil
}
