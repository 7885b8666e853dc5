package sim_test

import (
	"cmp"
	"fmt"
	"io"

	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A follower takes the steps of the cache's own goroutine.
type follower struct {
	w       *world
	epoch   state.Epoch
	era     int     // of the history that the cache holds
	history history // that history, as far as it has been applied

	// A reload that has picked its point and is reading the mirror.
	reloading *state.Reload
	at        state.Point
	atEra     int
	atHistory history
}

func (f *follower) actions() []action {
	w, h := f.w, f.w.state.Head()
	switch {
	case f.reloading != nil:
		return []action{{"finish the reload", f.finishReload}}
	case !w.sound() || h.Restored:
		return []action{{"the watch reports a restore", func() { w.state.BeginEpoch(f.epoch); f.beginReload() }}}
	}
	var all []action
	var backlog []store.Batch
	for rev := h.Revision + 1; rev <= min(w.history.revision(), h.Revision+3); rev++ {
		backlog = append(backlog, w.history.batch(rev))
		batches := backlog
		all = append(all, action{fmt.Sprint("apply up to revision ", rev), func() {
			f.history = w.history[:rev+1]
			err := w.state.Apply(f.epoch, batches...)
			w.require(err == nil, func() string { return err.Error() })
		}})
	}
	if w.reloads > 0 {
		all = append(all, action{"begin a reload", func() { w.reloads--; f.beginReload() }})
	}
	return all
}

func (f *follower) beginReload() {
	w := f.w
	rev := w.history.revision()
	f.at = state.Point{Epoch: w.observe(w.state.Known(), rev), Revision: rev}
	f.reloading, f.atEra, f.atHistory = w.state.BeginReload(f.at, true), w.era, w.history
	f.readMirrors()
}

func (f *follower) readMirrors() {
	w := f.w
	for _, c := range f.reloading.Unread() {
		if err := cmp.Or(c.Add(store.Page{Revision: f.at.Revision, KVs: f.atHistory.all(f.at.Revision)}), c.Finish()); err != nil {
			// The mirror may be of the earlier history, or have opened in a later one.
			w.require(f.atEra != f.era || w.opener.era > f.atEra, func() string { return "a false alarm: " + err.Error() })
			w.state.BeginEpoch(f.at.Epoch)
		}
	}
}

func (f *follower) finishReload() {
	w, from := f.w, f.w.state.Head().Revision
	if f.atEra == f.era {
		f.history = f.atHistory // which continues the old one, so both sides can be checked
	}
	switch {
	case f.reloading.Finish():
		f.epoch, f.era, f.history, f.reloading = f.at.Epoch, f.atEra, f.atHistory, nil
		w.opener.skipped = append(w.opener.skipped, from, f.at.Revision)
	case w.state.Head().Epoch != f.at.Epoch:
		f.beginReload()
	default:
		f.readMirrors()
	}
}

func (f *follower) fingerprint(b io.Writer) {
	if fmt.Fprint(b, f.epoch, f.era); f.reloading != nil {
		fmt.Fprint(b, f.at, f.atEra, f.atHistory)
	}
}

// An opener opens a mirror, and then reads a subscription to it.
type opener struct {
	w       *world
	opening *state.Opening[string]
	began   store.Revision
	read    *state.Point
	era     int              // of the history that was read
	skipped []store.Revision // where each reload since began jumped from, and to
	mirror  *state.Mirror[string]
	// late says that the mirror opened while a reload was under way.
	late   bool
	sub    *state.Subscription
	folded map[string]*state.Entry[string]
	seen   store.Revision
}

func (o *opener) actions() []action {
	w := o.w
	switch h := w.state.Head(); {
	case !w.mirror:
		return nil
	case o.mirror != nil && (len(o.sub.Wake()) > 0 || o.folded == nil):
		return []action{{"the subscriber takes a step", o.fold}}
	case o.mirror != nil:
		return nil
	case o.opening == nil:
		return []action{{"begin to open the mirror", func() {
			o.opening, _ = state.NewMirror(w.state, schema, 0)
			o.began, o.skipped = h.Revision, nil
		}}}
	case o.read == nil:
		return []action{{"read the mirror's keys", func() {
			rev := w.history.revision()
			o.read, o.era = &state.Point{Epoch: w.observe(w.state.Known(), rev), Revision: rev}, w.era
			_ = o.opening.Compare(0).Add(store.Page{Revision: rev, KVs: w.history.all(rev)}) // it has no limit to exceed
		}}}
	case h.Epoch != o.read.Epoch || h.Reached(o.read.Revision):
		return []action{{"finish opening the mirror", func() {
			if o.mirror, _ = o.opening.Finish(*o.read); o.mirror == nil {
				o.opening.Abort()
			} else {
				o.sub, _ = w.state.Subscribe(state.Topic{}, w.snapshots, o.mirror)
				o.late = w.follower.reloading != nil
			}
			o.opening, o.read = nil, nil
		}}}
	}
	return nil
}

// fold takes one step, if there is one, and checks P10.
func (o *opener) fold() {
	w := o.w
	step, _ := o.sub.Next()
	if step == nil {
		<-o.sub.Wake()
		return
	}
	if o.folded == nil {
		o.folded = map[string]*state.Entry[string]{}
	}
	for ev := range o.mirror.Events(step) {
		if ev.Kind != state.Synced {
			held := o.folded[ev.Key]
			w.require(ev.Old == held && (ev.Kind == state.Created) == (held == nil) && (ev.Kind != state.Updated || held.Created == ev.New.Created),
				func() string {
					return fmt.Sprintf("P10: event %v does not follow from %s", ev.Kind, describe(held))
				})
			o.folded[ev.Key] = ev.New
		}
	}
	o.seen = step.Revision
	for _, key := range keys {
		w.require(!w.snapshots || o.folded[key] == o.mirror.At(step.Snapshot()).Get(key), func() string { return "P10: the events do not add up for " + key })
		w.checker.is("a subscriber", key, o.folded[key], step.Revision, step.Revision)
	}
}

func (o *opener) fingerprint(b io.Writer) {
	if fmt.Fprint(b, o.era > o.w.follower.era); o.opening != nil {
		fmt.Fprint(b, "opening", o.began, o.read, o.skipped)
	} else if o.mirror != nil {
		st := o.w.state.Stats()
		fmt.Fprint(b, "open", o.late, o.folded == nil, o.seen, len(o.sub.Wake()), st.Lag, st.Head.Reloads)
	}
}
