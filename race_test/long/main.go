// Command long runs the checks that take too long for every change, and prints their
// figures as a Markdown table for docs/testing.md.
//
//	go run ./race_test/long [-quick] [-logs dir] [-runs n] [part ...]
//	go run ./race_test/long -list
//
// With no part named it runs all but repeat. It goes on after a part has failed, and
// exits non-zero if any failed, skipped a test or gave no figure.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

type options struct {
	quick bool
	logs  string
	runs  int
}

func main() {
	var opts options
	list := flag.Bool("list", false, "list the parts and their tests, and run nothing")
	flag.BoolVar(&opts.quick, "quick", false, "run each part at a small size, to try the command itself")
	flag.StringVar(&opts.logs, "logs", "", "the `directory` for the logs and the table (default: a new temporary one)")
	flag.IntVar(&opts.runs, "runs", 20, "how many `times` the part repeat runs the tests")
	flag.Parse()
	if err := run(*list, flag.Args(), opts); err != nil {
		fmt.Fprintln(os.Stderr, "long:", err)
		os.Exit(1)
	}
}

func run(list bool, names []string, opts options) error {
	if _, err := os.Stat("race_test/long"); err != nil {
		return errors.New("run this from the repository's root")
	}
	if opts.runs < 1 {
		return errors.New("-runs must be at least 1")
	}
	parts, err := allParts(".")
	if err != nil {
		return err
	}
	if list {
		for _, p := range parts {
			fmt.Printf("%-10s %s\n", p.name, p.about)
			for _, t := range p.tests {
				fmt.Printf("%12s %s %s\n", "", t.pkg, t.name)
			}
		}
		return nil
	}
	if parts, err = choose(parts, names); err != nil {
		return err
	}
	if opts.logs == "" {
		opts.logs, err = os.MkdirTemp("", "metacache-long-")
	} else {
		err = os.MkdirAll(opts.logs, 0o750)
	}
	if err != nil {
		return err
	}

	source := describeSource()
	var results []result
	var failed []string
	for _, p := range parts {
		fmt.Printf("== %s: the log is %s\n", p.name, opts.logPath(p.name))
		r := runPart(p, opts)
		fmt.Print(r.rows())
		if results = append(results, r); r.err != nil {
			failed = append(failed, p.name)
		}
	}
	if now := describeSource(); now != source {
		source += ", which during the run became " + now
	}
	report := heading(source, opts.quick) + table(results)
	fmt.Print("\n", report)
	err = os.WriteFile(filepath.Join(opts.logs, "figures.md"), []byte(report), 0o600)
	if len(failed) > 0 {
		err = errors.Join(err, fmt.Errorf("failed: %s; the logs are in %s", strings.Join(failed, ", "), opts.logs))
	}
	return err
}

func (o options) logPath(name string) string { return filepath.Join(o.logs, name+".log") }

// choose returns the named parts in the order of their names, or the default ones.
func choose(parts []part, names []string) (chosen []part, _ error) {
	if len(names) == 0 {
		return slices.DeleteFunc(parts, func(p part) bool { return p.onlyByName }), nil
	}
	for _, name := range names {
		i := slices.IndexFunc(parts, func(p part) bool { return p.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no part named %q: -list names them, and flags go first", name)
		}
		chosen = append(chosen, parts[i])
	}
	return chosen, nil
}
