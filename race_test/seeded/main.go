// Command seeded shows that the tests can fail. It builds them against a copy of the
// source in which safeguards can be switched off, runs them with one off at a time,
// and prints which test catches that bug. It exits non-zero if one is not caught.
//
//	go run ./race_test/seeded [-sample n] [-seed text] [regexp ...]
//
// The regular expressions choose bugs by promise or by name. In the source, a
// safeguard is a statement or case whose first line ends with a marker such as
//
//	case l.slot.load != l: // safeguard: event-beats-load
//
// and bugs.go says, under the same name, how to disable it and which tests must notice.
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/metacache/metacache/internal/testutil/figure"
)

func main() {
	sample := flag.Uint("sample", 0, "try only `n` of the bugs; 0 tries all")
	seed := flag.String("seed", "", "any `text`, such as a commit's hash, that decides which bugs -sample takes")
	flag.Parse()
	chosen, err := choose(flag.Args(), *sample, *seed)
	if err == nil {
		err = run(chosen)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "seeded:", err)
		os.Exit(1)
	}
}

// choose returns the bugs that match any of patterns, or a sample of them.
func choose(patterns []string, sample uint, seed string) ([]bug, error) {
	only, err := regexp.Compile(strings.Join(patterns, "|"))
	if err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(slices.Clone(bugs), func(b bug) bool { return !only.MatchString(b.promise) && !only.MatchString(b.name) })
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no bug matches %q", only)
	}
	if sample == 0 || sample >= uint(len(chosen)) {
		return chosen, nil
	}
	r := rand.New(rand.NewChaCha8(sha256.Sum256([]byte(seed))))
	r.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
	return chosen[:sample], nil
}

func run(chosen []bug) error {
	if _, err := os.Stat("race_test/seeded"); err != nil {
		return errors.New("run this from the module's root")
	}
	dir, err := os.MkdirTemp("", "seeded")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	t, err := newTrial(dir)
	if err != nil {
		return err
	}
	caught := 0
	for _, b := range chosen {
		began := time.Now()
		test, err := t.try(b)
		verdict := "NOT CAUGHT"
		if err != nil {
			verdict = "NOT TRIED: " + err.Error()
		} else if test != "" {
			verdict = test
			caught++
		}
		fmt.Printf("%-12s %-34s %3.0fs  %s\n", b.promise, b.name, time.Since(began).Seconds(), verdict)
	}
	if caught < len(chosen) {
		return fmt.Errorf("%d of %d bugs were caught", caught, len(chosen))
	}
	fmt.Println(figure.New("Seeded bugs", "%v caught of %v tried", caught, len(chosen)))
	return nil
}
