package main

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/metacache/metacache/internal/testutil/figure"
)

// A result is what came of a part.
type result struct {
	part    string
	figures []figure.Figure
	took    time.Duration
	err     error
}

var inCell = strings.NewReplacer("|", `\|`, "\n", "; ")

// rows returns the part's rows of the table. The first has its name and time.
func (r result) rows() string {
	figures := r.figures
	if r.err != nil {
		figures = append([]figure.Figure{{Check: "**Failed**", Result: r.err.Error()}}, figures...)
	}
	var rows strings.Builder
	first := fmt.Sprintf("`%s`, %v", r.part, r.took.Round(time.Second))
	for _, f := range figures {
		fmt.Fprintf(&rows, "| %s | %s | %s |\n", first, inCell.Replace(f.Check), inCell.Replace(f.Result))
		first = ""
	}
	return rows.String()
}

func table(results []result) string {
	text := "| Part and its time | Check | Result |\n|---|---|---|\n"
	for _, r := range results {
		text += r.rows()
	}
	return text
}

// heading says what was measured, and on what.
func heading(source string, quick bool) string {
	command, flags := "go run ./race_test/long", "no `GOFLAGS`"
	if quick {
		command += " -quick"
	}
	if set, _ := output("go", "env", "GOFLAGS"); set != "" {
		flags = "`GOFLAGS=" + set + "`"
	}
	return fmt.Sprintf("Measured by `%s` on %s,\nwith %s on %s/%s, %d cores and %s.\n\n",
		command, source, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), flags)
}

func describeSource() string {
	commit, err := output("git", "rev-parse", "--short", "HEAD")
	if err != nil {
		return "an unknown commit"
	}
	if changes, err := output("git", "status", "--porcelain"); err != nil || changes != "" {
		return "commit `" + commit + "` with uncommitted changes"
	}
	return "commit `" + commit + "` with a clean tree"
}

func output(name string, args ...string) (string, error) {
	out, err := exec.Command(name, args...).Output()
	return strings.TrimSpace(string(out)), err
}
