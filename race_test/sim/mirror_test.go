package sim_test

import (
	"errors"
	"fmt"
	"io"

	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/internal/state"
)

// An opener opens a mirror, and then reads a subscription to it.
type opener struct {
	w       *world
	opening *state.Opening[string]
	began   string // what the cache held then
	gaps    int    // follower.gaps then
	job     *job
	// due is what the cache must reach before the opening is finished or, if there is
	// none, before another is tried.
	due    *state.Point
	mirror *state.Mirror[string]

	sub    *feed.Subscription
	folded map[string]*state.Entry[string]
	seen   string // its last delivery
	// reloads is the cache's count when the subscriber last got a jump.
	reloads uint64
	// doubtful says that deliveries may be from before the cache was last sound.
	doubtful bool
}

func (o *opener) actions() []action {
	w, h := o.w, o.w.state.Head()
	switch {
	case !w.mirror:
		return nil
	case o.mirror != nil && o.owed():
		return []action{{"the subscriber takes a delivery", o.fold}}
	case o.mirror != nil:
		return nil
	case o.job != nil:
		return []action{{"the mirror goes on loading", o.load}}
	case o.opening != nil && o.opening.Offline():
		return []action{{"finish opening the mirror offline", o.finish}}
	case o.opening != nil && (h.Refusal != nil || o.due.Epoch != h.Epoch):
		return []action{{"give up opening the mirror", o.abort}}
	case o.due != nil && o.due.Epoch == h.Epoch && !h.Reached(o.due.Revision):
		return nil
	case o.opening != nil:
		return []action{{"finish opening the mirror", o.finish}}
	case h.Restored:
		return nil
	}
	return []action{{"begin to open the mirror", o.begin}}
}

func (o *opener) begin() {
	w := o.w
	o.opening, _ = state.NewMirror(w.state, schema, 0) // the state is open
	o.began, o.gaps, o.due = w.held(), w.follower.gaps, nil
	seed := w.seed()
	o.job = w.newJob(func() bool { return false }, func(read state.Reader) error { return o.opening.Load(read, seed) })
	if o.job.over {
		o.load()
	}
}

func (o *opener) load() {
	o.job.resume()
	if !o.job.over {
		return
	}
	o.w.require(!errors.Is(o.job.err, state.ErrNoSeed), "a mirror does not open from its checkpoint")
	if o.job.err != nil {
		o.abort()
	} else if !o.opening.Offline() {
		o.due = o.w.ask()
	}
	o.job = nil
}

func (o *opener) abort() {
	w := o.w
	o.opening.Abort()
	*o = opener{w: w}
	if !w.down {
		o.due = w.ask()
	}
}

func (o *opener) finish() {
	m, err := o.opening.Finish()
	if err != nil {
		o.abort()
		return
	}
	*o = opener{w: o.w, mirror: m}
	o.sub, _ = o.w.state.Subscribe(feed.Topic{}, o.w.snapshots, m) // the mirror is open
}

// owed reports whether a delivery waits for the subscriber.
func (o *opener) owed() bool {
	return o.folded == nil || o.w.state.Head().Reloads != o.reloads || o.w.state.Stats().Lag > 0
}

// fold takes one delivery, and checks P10.
func (o *opener) fold() {
	w := o.w
	d, _ := o.sub.Next() // nothing closes it
	w.require(d != nil, "P10: the subscriber lags, and gets nothing")
	if o.folded == nil {
		o.folded = map[string]*state.Entry[string]{}
	}
	for ev := range o.mirror.Events(d) {
		if ev.Kind != state.Synced {
			held := o.folded[ev.Key]
			w.require(ev.Old == held && (ev.Kind == state.Created) == (held == nil) && (ev.Kind != state.Updated || held.Created == ev.New.Created),
				"P10: event %v does not follow from %s", ev.Kind, describe(held))
			w.require(!w.isOurs(held) || w.isOurs(ev.New), "W11: a subscriber sees a change that nobody made")
			o.folded[ev.Key] = ev.New
		}
	}
	o.seen = fmt.Sprint(d.Revision, describe(o.folded["a"]), describe(o.folded["b"]))
	if d.Jump {
		o.reloads, o.doubtful = w.state.Head().Reloads, !w.sound()
	}
	for _, key := range keys {
		w.require(!w.snapshots || o.folded[key] == o.mirror.At(w.state.SnapshotAfter(d)).Get(key), "P10: the events do not add up for %s", key)
		if !o.doubtful {
			w.checker.is("a subscriber", key, o.folded[key], d.Revision, d.Revision)
		}
	}
}

func (o *opener) fingerprint(b io.Writer) {
	fmt.Fprint(b, o.began, o.opening != nil && o.gaps != o.w.follower.gaps, o.job, o.due, o.seen, o.doubtful)
	if o.mirror != nil {
		fmt.Fprint(b, o.reloads != o.w.state.Head().Reloads, o.w.state.Stats().Lag)
	}
}
