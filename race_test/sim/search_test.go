package sim_test

import (
	"crypto/sha256"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/figure"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

// failOnViolation, when deferred, fails the test if a check has panicked.
func failOnViolation(t *testing.T, context func() string) {
	switch r := recover().(type) {
	case nil:
	case violation:
		t.Fatal(context() + string(r))
	default:
		panic(r)
	}
}

// search visits every state of a scenario. The state cannot be copied, so it goes
// back to a state by replaying the choices that led there.
func search(s scenario) (states int) {
	seen := map[[sha256.Size]byte]bool{}
	for pending := [][]int{nil}; len(pending) > 0; {
		path := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		w := newWorld(s)
		for i, choice := range path {
			w.replaying = i < len(path)-2 // the step before a new one leaves its stalled readers
			w.take(w.actions()[choice])
		}
		for {
			id := w.fingerprint()
			if seen[id] {
				break
			}
			seen[id] = true
			actions := w.actions()
			if len(actions) == 0 {
				w.ended()
				break
			}
			for choice := 1; choice < len(actions); choice++ {
				pending = append(pending, append(slices.Clip(path), choice))
			}
			path = append(slices.Clip(path), 0)
			w.take(actions[0])
		}
		w.close()
	}
	return len(seen)
}

var (
	restores = []accident{restore, bump, move}
	foreign  = []accident{wipe, stranger, comeBack}
	spareA   = []write{"-p"} // see isOurs
)

func TestEveryInterleaving(t *testing.T) {
	more, total := testbed.Size(0, 1), 0
	oneKey, twoKeys := []write{"p-", "d-"}, []write{"pp", "dp", "dd"}
	for name, s := range map[string]scenario{
		"two loads":          {programs: []string{"get a", "get a"}, writes: oneKey, commits: 1 + more, compactions: 1, invalidations: 1},
		"write, refresh":     {programs: []string{"put a", "refresh a"}, writes: oneKey, commits: 1 + more, compactions: more, invalidations: 1},
		"transactions":       {programs: []string{"get a, get b"}, writes: twoKeys, commits: 2 + more, compactions: more, invalidations: more},
		"eviction":           {programs: []string{"get a", "put a"}, writes: oneKey, commits: more, budget: 1},
		"snapshots":          {mirror: true, snapshots: true, writes: twoKeys[:2], commits: 2 + more},
		"compaction":         {mirror: true, writes: twoKeys[:2+more], commits: 2 + more, compactions: 1},
		"staleness":          {writes: oneKey[:1], commits: 1 + more, ticks: 1 + more, syncs: 1, reconnects: 1},
		"restore, load":      {programs: []string{"get a"}, writes: []write{"d-", "-p", "p-"}[:2+more], commits: 2 + more, kinds: []accident{restore}, accidents: 1},
		"restore, opening":   {mirror: true, writes: twoKeys[:1+more], commits: 2 + more, kinds: []accident{restore}, accidents: 1},
		"restore, sync":      {mirror: true, opened: true, writes: twoKeys[:1], commits: 1 + more, kinds: restores, accidents: 1, syncs: 1, reconnects: more},
		"refusal, mirror":    {mirror: true, opened: true, writes: spareA, commits: 1 + more, kinds: foreign, accidents: 2, syncs: more},
		"old backup":         {programs: []string{"get b"}, writes: spareA, commits: 1 + more, kinds: restores, accidents: 1},
		"breach":             {mirror: true, opened: true, writes: twoKeys[:2], commits: 1 + more, breaches: 1},
		"refusal, reconnect": {mirror: true, opened: true, kinds: foreign, accidents: 1, reconnects: 1, writes: spareA, commits: more},
		"nothing to lose":    {kinds: foreign, accidents: 2, syncs: more},
		"refusal, sync":      {mirror: true, opened: true, kinds: foreign, accidents: 1, syncs: 2},
		"refusal, opening":   {mirror: true, writes: spareA, commits: 1, kinds: foreign, accidents: 1 + more, compactions: 1},
		"refusal, map":       {programs: []string{"get a, get b"}, writes: spareA, commits: 1, kinds: foreign, accidents: 1 + more},
		"restart, restore":   {mirror: true, opened: true, restarts: 1, writes: twoKeys[:1+more], commits: 1 + more, kinds: restores, accidents: 1, compactions: more},
		"restart, stranger":  {mirror: true, opened: true, restarts: 1, writes: spareA, commits: more, kinds: foreign, accidents: 1 + more},
	} {
		t.Run(name, func(t *testing.T) {
			defer failOnViolation(t, func() string { return "" })
			states := search(s)
			t.Logf("%d states", states)
			require.Greater(t, states, 20)
			total += states
		})
	}
	if !t.Failed() {
		t.Log(figure.New("Exhaustive search", "%v states, with no violation", total))
	}
}

// METACACHE_SEED replays one schedule.
func TestRandomSchedules(t *testing.T) {
	seed, count := uint64(0), uint64(testbed.Size(100, 30_000))
	if text := os.Getenv("METACACHE_SEED"); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		require.NoError(t, err)
		count = 1
	}
	defer failOnViolation(t, func() string { return "METACACHE_SEED=" + strconv.FormatUint(seed, 10) + ": " })
	steps, evictions := 0, uint64(0)
	for end := seed + count; seed < end; seed++ {
		rng := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(randomScenario(rng))
		for actions := w.actions(); len(actions) > 0; actions = w.actions() {
			// Outside writers have the most actions, and would be done at once.
			a := actions[rng.IntN(len(actions))]
			if rare := !strings.HasPrefix(a.name, "client") && !strings.HasPrefix(a.name, "apply"); !rare || rng.IntN(4) == 0 {
				w.take(a)
			}
		}
		w.ended()
		steps, evictions = steps+len(w.trace), evictions+w.state.Stats().Evictions
		w.close()
	}
	t.Logf("%d evictions by the budget", evictions)
	t.Log(figure.New("Random schedules", "%v schedules of %v steps in all, with no violation", int(count), steps))
}

func randomScenario(rng *rand.Rand) scenario {
	s := scenario{
		writes: []write{"p-", "-p", "d-", "-d", "pp", "dd", "pd", "--"}, commits: 12,
		kinds: restores, accidents: rng.IntN(3), compactions: rng.IntN(3), reconnects: rng.IntN(3), restarts: rng.IntN(2),
		ticks: rng.IntN(3), syncs: 3, invalidations: 6, mirror: true, snapshots: rng.IntN(2) == 0,
	}
	ops := []string{"get", "get", "get", "refresh", "put", "del"}
	if rng.IntN(4) == 0 {
		s.kinds, s.writes, ops = foreign, []write{"-p", "-d", "--"}, ops[:4]
	}
	if rng.IntN(10) == 0 {
		s.budget = 1 // every entry is evicted at once, so the schedule can be replayed
	}
	for range 3 {
		var program []string
		for range 6 {
			program = append(program, ops[rng.IntN(len(ops))]+" "+keys[rng.IntN(len(keys))])
		}
		s.programs = append(s.programs, strings.Join(program, ", "))
	}
	return s
}
