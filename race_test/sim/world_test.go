package sim_test

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A scenario says what may happen, in any order, and how many times.
type scenario struct {
	programs []string // one for each client, such as "get a, put b"
	writes   []write  // the kinds that outside writers make
	commits  int

	kinds       []accident
	accidents   int
	compactions int
	reconnects  int // of the watch, besides those after an accident
	breaches    int // of the store's contract, by the watch
	restarts    int // of the process, from a checkpoint
	ticks       int // of the clock, each as long as the staleness bound
	syncs       int // confirmations, besides those of a stale cache
	// invalidations is how many times a key may be dropped from the map, or a load
	// may fail or land early. Dropping is all that an eviction does to the map;
	// a budget of one byte makes real ones too.
	invalidations int
	budget        int64 // roomy if it is zero
	mirror        bool  // whether one opens, with a subscriber
	opened        bool  // whether it has done so before anything else happens
	snapshots     bool  // whether its subscriber asks for them
}

const (
	roomy = 1 << 20
	bound = 10 * time.Second
)

// A world is a store, a clock, and a process with a cache.
type world struct {
	scenario // its counts go down as they are used

	store server
	ours  server // as it was before the last accident
	era   int    // accidents so far
	down  bool
	// heardStranger says that a foreign store has answered a request.
	heardStranger bool
	now           time.Time
	// tickEra and tickRevision are the store's when the clock last ticked.
	tickEra      int
	tickRevision store.Revision

	state    *state.State
	lazy     *state.Map[string]
	saved    *checkpoint // that the process started from, until it is set aside
	clients  []*client
	follower follower
	syncer   syncer
	opener   opener
	checker  checker
	trace    []string
	// replaying says that the step under way has been checked before.
	replaying bool
	// interleave is called at each point inside a change.
	interleave func()
}

// An action is one step that some actor can take next.
type action struct {
	name string
	do   func()
}

var schema = state.Schema[string]{
	Decode: func(_ string, data []byte) (string, error) { return string(data), nil },
}

func newWorld(s scenario) *world {
	w := &world{scenario: s, store: server{history: emptyHistory().commit("p-", 0), cluster: "cluster 0"}, now: time.Unix(0, 0)}
	for i, program := range s.programs {
		w.clients = append(w.clients, &client{w: w, name: fmt.Sprint("client ", i, ": "), ops: strings.Split(program, ", ")})
	}
	w.boot(follow.Config{})
	for w.connecting() {
		w.follower.actions()[0].do()
	}
	for s.opened && w.opener.folded == nil {
		w.opener.actions()[0].do()
	}
	w.checker.atRest()
	return w
}

// boot starts the process.
func (w *world) boot(config follow.Config) {
	w.state = state.New(state.Config{
		MaxBytes: cmp.Or(w.budget, roomy), SubscriberBuffer: 5000, // room for two changes
		Interleave: func() {
			if w.interleave != nil {
				w.interleave()
			}
		},
	})
	w.lazy, _ = state.NewMap(w.state, schema) // the state is open
	config.MaxStaleness = bound
	w.checker, w.opener, w.syncer = checker{w: w}, opener{w: w}, syncer{w: w}
	w.follower = follower{w: w, machine: follow.New(config), era: -1}
	w.interleave = w.checker.midChange
	w.follower.step(follow.Started{})
}

// close ends the process.
func (w *world) close() {
	w.interleave = nil
	w.state.Shut()
	w.follower.job.stop()
	w.opener.job.stop()
	w.state.Release()
}

// connecting reports whether Open has yet to return.
func (w *world) connecting() bool { return w.follower.machine.Phase() == follow.Connecting }

func (w *world) actions() []action {
	all := w.follower.actions()
	if !w.connecting() {
		all = append(append(all, w.opener.actions()...), w.syncer.actions()...)
		for _, c := range w.clients {
			all = append(all, c.actions()...)
		}
	}
	return append(append(all, w.storeActions()...), w.processActions()...)
}

// storeActions are what can happen to the store.
func (w *world) storeActions() (all []action) {
	add := func(name string, do func()) {
		all = append(all, action{name, func() { do(); w.follower.tries = 0 }})
	}
	writes := w.writes
	if w.store.foreign { // Keys that come before the cache has looked make a wipe pass for a restore.
		writes = nil
		if w.state.Head().Refusal != nil {
			writes = []write{"p-"}
		}
	}
	for _, kind := range writes {
		if w.commits > 0 {
			add("commit "+string(kind), func() { w.commits--; w.commit(kind) })
		}
	}
	if w.compactions > 0 && w.store.revision() > max(first, w.store.compacted) && !w.store.foreign {
		add("compact", func() { w.compactions--; w.store.compacted = w.store.revision() })
	}
	for i := 0; i < len(w.kinds) && w.accidents > 0; i++ {
		for n, next := range w.store.after(w.kinds[i], w.ours, w.era+1) {
			add(fmt.Sprint(w.kinds[i], " ", n), func() { w.befall(next) })
		}
	}
	if w.down {
		add("the store comes up", func() { w.down = false })
	}
	return all
}

func (w *world) befall(next server) {
	w.accidents--
	w.era++
	w.store, w.ours = next, w.store
	if watch := w.follower.watch; watch != nil && watch.cluster != next.cluster {
		watch.cluster = "" // A store that has talked to another cluster resumes no watch.
	}
}

// processActions are what can happen to the cache, besides its own work.
func (w *world) processActions() (all []action) {
	for _, key := range keys {
		if w.invalidations > 0 && (w.lazy.Lookup(key) != nil || w.lazy.Slots() > 0) {
			all = append(all, action{"invalidate " + key, func() { w.invalidations--; w.lazy.Invalidate(key) }})
		}
	}
	if w.ticks > 0 && !w.connecting() {
		all = append(all, action{"the staleness bound passes", w.tick})
	}
	if w.restarts > 0 && w.opener.mirror != nil && w.sound() && !w.store.foreign {
		all = append(all, action{"restart", func() { w.restart(false) }}, action{"restart while the store is down", func() { w.restart(true) }})
	}
	return all
}

func (w *world) tick() {
	w.ticks--
	w.now, w.tickEra, w.tickRevision = w.now.Add(bound), w.era, w.store.revision()
	if f := &w.follower; !f.timer.IsZero() && !f.timer.After(w.now) {
		f.timer = time.Time{}
		f.step(follow.TimerFired{})
	}
}

// observe takes a linearizable answer as the driver does, and returns its epoch.
func (w *world) observe(known state.Point, answered store.Revision) state.Epoch {
	w.heardStranger = w.heardStranger || w.store.foreign
	restored := w.state.Observe(known, answered)
	if !restored {
		return known.Epoch
	}
	w.follower.step(follow.Lost{Epoch: known.Epoch, Cause: store.ErrRestored})
	return known.Epoch + 1
}

// ask reads the store's revision.
func (w *world) ask() *state.Point {
	return &state.Point{Epoch: w.observe(w.state.Known(), w.store.revision()), Revision: w.store.revision()}
}

func (w *world) commit(kind write) store.Revision {
	w.store.history = w.store.commit(kind, w.era)
	return w.store.revision()
}

// take takes an action, and checks everything that a reader could see after it.
func (w *world) take(a action) {
	w.trace = append(w.trace, a.name)
	a.do()
	w.checker.atRest()
}

// sound reports whether the cache must be right. From an accident until the cache has
// reloaded, or has made sure that it lost nothing, it cannot be.
func (w *world) sound() bool { return w.follower.era == w.era && !w.state.Head().Restored }

// A violation is the panic with which a check fails.
type violation string

func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		panic(violation(fmt.Sprintf(format, args...) + ", after:\n  " + strings.Join(w.trace, "\n  ")))
	}
}
