package follow_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/contract"
	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

var update = flag.Bool("update", false, "rewrite the scripts' actions")

// Each script in testdata is one path through the machine, whose staleness bound is 10 s. A
// line is a comment, or an input. Below an input, indented, are the actions that it calls for,
// and the phase if that changes.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			require.NoError(t, err)
			s := script{t: t, now: origin, config: follow.Config{MaxStaleness: 10 * time.Second}}
			for line := range strings.Lines(string(want)) {
				if !strings.HasPrefix(line, "\t") {
					s.out.WriteString(line)
					s.run(strings.TrimSpace(line))
				}
			}
			if *update {
				require.NoError(t, os.WriteFile(path, []byte(s.out.String()), 0o600))
				return
			}
			require.Equal(t, string(want), s.out.String())
		})
	}
}

var (
	origin = time.Unix(0, 0)
	causes = map[string]error{
		"unavailable": store.ErrUnavailable, "compacted": store.ErrCompacted, "restored": store.ErrRestored,
		"breach": contract.ErrBreach, "denied": errors.New("permission denied"), "closed": store.ErrClosed,
	}
	evidence = []string{
		state.NotSearched: "not-searched", state.NothingHeld: "nothing-held", state.SharedKey: "shared-key",
		state.EmptyStore: "empty-store", state.OtherKeys: "other-keys",
	}
)

type script struct {
	t       *testing.T
	config  follow.Config
	machine *follow.Machine
	now     time.Time
	out     strings.Builder
}

func (s *script) run(line string) {
	if line == "" || line[0] == '#' {
		return
	}
	input := s.parse(line)
	if input == nil {
		return
	}
	before := s.machine.Phase()
	for _, action := range s.machine.Step(s.now, input) {
		fmt.Fprintf(&s.out, "\t%s\n", describe(action))
	}
	if phase := s.machine.Phase(); phase != before {
		fmt.Fprintf(&s.out, "\t=> %s\n", phase)
	}
}

// parse returns a line's input, or nil if the line only sets the clock or the configuration.
func (s *script) parse(line string) follow.Input {
	var (
		at      state.Point
		word    string
		seconds int
	)
	is := func(format string, args ...any) bool {
		_, err := fmt.Sscanf(line+"\n", format+"\n", args...)
		return err == nil
	}
	second := func() time.Time { return origin.Add(time.Duration(seconds) * time.Second) }
	switch {
	case is("at %ds", &seconds):
		s.now = second()
		return nil
	case is("offline at %ds, with revision %d of cluster %s", &seconds, &at.Revision, &word):
		s.config.OfflineAt, s.config.Saved = second(), follow.Saved{Cluster: word, Revision: at.Revision, Written: origin}
		return nil
	case is("started"):
		s.machine = follow.New(s.config)
		return follow.Started{}
	case is("watching epoch %d, revision %d, cluster %s", &at.Epoch, &at.Revision, &word):
		return follow.Watching{Start: at, Cluster: word}
	case is("searched: %s", &word):
		require.Contains(s.t, evidence, word)
		return follow.Searched{Evidence: state.Evidence(slices.Index(evidence, word))}
	case is("unproven"):
		return follow.Unproven{}
	case is("done"):
		return follow.Done{}
	case is("failed: %s", &word) && causes[word] != nil:
		return follow.Failed{Err: causes[word]}
	case is("lost epoch %d", &at.Epoch):
		return follow.Lost{Epoch: at.Epoch, Cause: store.ErrRestored}
	case is("mismatched"):
		return follow.Mismatched{Cause: errors.New("a key differs")}
	case is("confirmed epoch %d, as of %ds", &at.Epoch, &seconds):
		return follow.Confirmed{Epoch: at.Epoch, AsOf: second()}
	case is("unconfirmed: %s", &word) && causes[word] != nil:
		return follow.Unconfirmed{Err: causes[word]}
	}
	require.Equal(s.t, "timer fired", line, "no such input")
	return follow.TimerFired{}
}

func describe(action follow.Action) string {
	switch a := action.(type) {
	case follow.Reload:
		to := a.Target
		return fmt.Sprintf("Reload{Epoch:%d Revision:%d %s Untrusted:%t}", to.Epoch, to.Revision, evidence[to.Evidence], to.Untrusted)
	case follow.SetTimer:
		return fmt.Sprintf("SetTimer{%v}", a.At.Sub(origin))
	case follow.GoOffline:
		return fmt.Sprintf("GoOffline{Revision:%d}", a.Saved.Revision)
	case follow.Refuse:
		return "Refuse"
	case follow.Report:
		cause, _, _ := strings.Cut(a.Cause.Error(), ". ") // what follows is advice
		return fmt.Sprintf("Report %s: %s", a.Change, cause)
	}
	return strings.TrimSuffix(strings.TrimPrefix(fmt.Sprintf("%T%+v", action, action), "follow."), "{}")
}
