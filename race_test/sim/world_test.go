package sim_test

import (
	"fmt"
	"strings"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A scenario says what may happen, in any order.
type scenario struct {
	programs []string // one for each client, such as "get a, put b"
	writes   []write  // the kinds that outside writers make
	commits  int      // how many they make
	reloads  int
	restores int
	// invalidations is how many times a key may be dropped from the map, or a load
	// may fail or land early. Dropping is all that an eviction does to the map;
	// a budget of one byte makes real ones too.
	invalidations int
	budget        int64
	snapshots     bool // whether its subscriber asks for them
	mirror        bool // whether one opens, with a subscriber
}

// A world is a store, a cache's core, and the goroutines that would drive it.
type world struct {
	scenario // its counts go down as they are used
	history  history
	era      int // restores so far
	state    *state.State
	lazy     *state.Map[string]
	clients  []*client
	follower follower
	opener   opener
	checker  checker
	trace    []string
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
	w := &world{scenario: s, history: newHistory()}
	w.state = state.New(state.Config{
		MaxBytes: s.budget, SubscriberBuffer: 5000, // room for two changes
		Interleave: func() {
			if w.interleave != nil {
				w.interleave()
			}
		},
	})
	w.state.BeginReload(state.Point{Revision: 1}, false).Finish()
	w.lazy, _ = state.NewMap(w.state, schema)
	w.checker.w, w.follower.w, w.opener.w = w, w, w
	w.follower.history = w.history
	w.interleave = w.checker.midChange
	for i, program := range s.programs {
		w.clients = append(w.clients, &client{w: w, name: fmt.Sprint("client ", i, ": "), ops: strings.Split(program, ", ")})
	}
	return w
}

func (w *world) close() {
	w.interleave = nil
	w.state.Shut()
	w.state.Release()
}

func (w *world) actions() []action {
	all := append(w.follower.actions(), w.opener.actions()...)
	for _, c := range w.clients {
		all = append(all, c.actions()...)
	}
	if w.commits > 0 {
		for _, kind := range w.writes {
			all = append(all, action{"commit " + string(kind), func() { w.commits--; w.commit(kind) }})
		}
	}
	if w.restores > 0 {
		for rev := store.Revision(1); rev < w.history.revision(); rev++ {
			all = append(all, action{fmt.Sprint("restore to ", rev), func() {
				w.restores--
				w.era++
				w.history = w.history[:rev+1]
			}})
		}
	}
	for _, key := range keys {
		if w.invalidations > 0 && (w.lazy.Lookup(key) != nil || w.lazy.Slots() > 0) {
			all = append(all, action{"invalidate " + key, func() { w.invalidations--; w.lazy.Invalidate(key) }})
		}
	}
	return all
}

// observe takes a linearizable answer as the follower does, and returns its epoch.
func (w *world) observe(known state.Point, answered store.Revision) state.Epoch {
	if !w.state.Observe(known, answered) {
		return known.Epoch
	}
	w.state.BeginEpoch(known.Epoch)
	return known.Epoch + 1
}

func (w *world) commit(kind write) store.Revision {
	w.history = w.history.commit(kind, w.era)
	return w.history.revision()
}

// take takes an action, and checks everything that a reader could see after it.
func (w *world) take(a action) {
	w.trace = append(w.trace, a.name)
	a.do()
	w.checker.atRest()
}

// sound reports whether the promises apply. Between a restore and the reload
// that follows it they do not.
func (w *world) sound() bool { return w.follower.era == w.era }

// A violation is the panic with which a check fails.
type violation string

func (w *world) require(ok bool, what func() string) {
	if !ok {
		panic(violation(what() + ", after:\n  " + strings.Join(w.trace, "\n  ")))
	}
}

// fingerprint is equal for two worlds only if they have the same futures.
func (w *world) fingerprint() string {
	var b strings.Builder
	h := w.state.Head()
	fmt.Fprint(&b, w.commits, w.reloads, w.restores, w.invalidations, w.history, h.Revision, h.Epoch, h.Restored, w.state.Known())
	for _, key := range keys {
		if it := w.lazy.Lookup(key); it != nil {
			b.WriteString(describe(&it.Entry))
		}
		b.WriteByte('|')
	}
	w.follower.fingerprint(&b)
	w.opener.fingerprint(&b)
	for _, c := range w.clients {
		c.fingerprint(&b)
	}
	return b.String()
}

func describe(e *state.Entry[string]) string {
	switch {
	case e == nil:
		return "unknown"
	case e.Absent():
		return "absent"
	}
	return fmt.Sprintf("%s (created %d, modified %d)", e.Value, e.Created, e.Modified)
}
