package sim_test

import (
	"cmp"
	"crypto/sha256"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/internal/testutil/figure"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

const roomy = 1 << 20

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

// ended checks a world in which nothing more can happen.
func (w *world) ended() {
	for _, c := range w.clients {
		w.require(len(c.ops) == 0, func() string { return c.name + "waits for ever" })
	}
	w.require(w.lazy.Slots() == 0, func() string { return "a key is still registered" })
	if o := &w.opener; w.mirror {
		w.require(o.mirror != nil, func() string { return "the mirror never opens" })
		for _, key := range keys {
			w.checker.is("in the end, the subscriber", key, o.folded[key], w.history.revision(), w.history.revision())
		}
	}
}

// search visits every state of a scenario. The core cannot be copied, so it goes
// back to a state by replaying the choices that led there.
func search(s scenario) (states int) {
	seen := map[[sha256.Size]byte]bool{}
	for pending := [][]int{nil}; len(pending) > 0; {
		path := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		w := newWorld(s)
		for _, choice := range path {
			w.take(w.actions()[choice])
		}
		for {
			id := sha256.Sum256([]byte(w.fingerprint()))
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

func TestEveryInterleaving(t *testing.T) {
	more, total := testbed.Size(0, 1), 0
	oneKey, twoKeys := []write{"p-", "d-"}, []write{"pp", "dp", "dd"}
	for name, s := range map[string]scenario{
		"two loads":         {programs: []string{"get a", "get a"}, writes: oneKey, commits: 1 + more, reloads: 1, invalidations: 1},
		"write, refresh":    {programs: []string{"put a", "refresh a"}, writes: oneKey, commits: 1 + more, reloads: more, invalidations: 1},
		"transactions":      {programs: []string{"get a, get b"}, writes: twoKeys, commits: 2 + more, reloads: more, invalidations: more},
		"mirror, snapshots": {mirror: true, snapshots: true, writes: twoKeys[:2], commits: 2 + more},
		"mirror":            {mirror: true, writes: twoKeys[:2+more], commits: 2 + more, reloads: 1},
		"eviction":          {programs: []string{"get a", "put a"}, writes: oneKey, commits: more, budget: 1},
		"restore":           {programs: []string{"get a"}, writes: oneKey, commits: 2 + more, restores: 1},
		"mirror, restore":   {mirror: true, writes: twoKeys[:1+more], commits: 2 + more, restores: 1},
	} {
		t.Run(name, func(t *testing.T) {
			defer failOnViolation(t, func() string { return "" })
			s.budget = cmp.Or(s.budget, roomy)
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
	seed, count := uint64(0), uint64(testbed.Size(100, 100_000))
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
			if rare := !strings.HasPrefix(a.name, "client") && !strings.HasPrefix(a.name, "apply"); !rare || rng.IntN(6) == 0 {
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
		reloads: rng.IntN(3), restores: rng.IntN(2), invalidations: 6, mirror: true, snapshots: rng.IntN(2) == 0, budget: roomy,
	}
	if rng.IntN(10) == 0 {
		s.budget = 1 // every entry is evicted at once, so the schedule can be replayed
	}
	for range 3 {
		var ops []string
		for range 6 {
			ops = append(ops, []string{"get", "get", "get", "refresh", "put", "del"}[rng.IntN(6)]+" "+keys[rng.IntN(len(keys))])
		}
		s.programs = append(s.programs, strings.Join(ops, ", "))
	}
	return s
}

// The reader is stopped between its two loads while the whole of a change is
// published and tidied up.
func TestAReaderOvertakenInsidePublishedStillFindsTheKey(t *testing.T) {
	w := newWorld(scenario{mirror: true, budget: roomy})
	defer w.close()
	for w.opener.mirror == nil {
		w.take(w.opener.actions()[0])
	}
	w.commit("p-")
	installed, resume, applied := make(chan struct{}), make(chan struct{}), make(chan struct{})
	w.interleave = func() {
		w.interleave = func() { // the reader's, in the middle of Published
			w.interleave = nil
			close(resume)
			<-applied
		}
		close(installed)
		<-resume
	}
	go func() {
		defer close(applied)
		_ = w.state.Apply(0, w.history.batch(2))
	}()
	<-installed
	got := w.opener.mirror.Peek("a")
	require.NotNil(t, got)
}

// The watch cannot tell: the backup is exactly where it had got to.
func TestALoadFromALostHistoryIsDropped(t *testing.T) {
	w := newWorld(scenario{budget: roomy})
	defer w.close()
	w.interleave = nil
	hold := w.lazy.Acquire("b")
	p, _ := hold.Poll(1)
	p.Awaited.Decode(state.Point{Revision: 2}, w.history.commit("-p", 0).get(2, "b"))
	_ = w.state.Apply(0, w.history.commit("p-", 1).batch(2))
	w.state.CompleteLoads(p.Awaited)
	p, _ = hold.Poll(0)
	require.Nil(t, p.Entries)
}

// The reader begins in a stale cache, which catches up and turns fresh between
// the reader's two loads.
func TestP5_AReaderOvertakenByARecoveryGetsNoOldEntry(t *testing.T) {
	w := newWorld(scenario{programs: []string{"get a"}, mirror: true, budget: roomy})
	defer w.close()
	for actions := w.actions(); len(actions) > 0; actions = w.actions() {
		w.take(actions[0])
	}
	for name, hit := range map[string]func() bool{
		"map":    func() bool { return w.lazy.Hit(w.state, "a") != nil },
		"mirror": func() bool { return w.opener.mirror.Hit(w.state, "a") != nil },
	} {
		w.interleave = nil
		require.True(t, hit(), name)
		w.state.SetStale(true)
		w.interleave = func() {
			w.interleave = nil
			_ = w.state.Apply(0, w.history.batch(w.commit("p-")))
			w.state.SetStale(false)
		}
		require.False(t, hit(), name)
	}
}
