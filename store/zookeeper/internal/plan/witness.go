package plan

import (
	"iter"
	"slices"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// A Witness finds, in the events between a plan's cut and its commit, what the
// multi could not exclude. Other programs write no stamps, so they may create a
// guarded node again, or create one in a range that is being deleted.
type Witness struct {
	same  map[string]bool // nodes that must not be created again
	empty []store.Range   // must have no key afterwards
	own   map[string]int  // what the plan creates: 1, or 0 once a creation has been seen

	recreated string
	survivors map[string]bool

	// The multi's last operation writes lastStamp, if it creates anything. That event
	// shows where the commit lies in the stream of a connection that did not send it.
	lastStamp string
	verdicts  map[int32]string // what had slipped by each version of lastStamp
}

func add[V any](m *map[string]V, key string, v V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = v
}

func (w *Witness) expectSame(path string)     { add(&w.same, path, true) }
func (w *Witness) expectEmpty(r store.Range)  { w.empty = append(w.empty, r) }
func (w *Witness) expectCreation(path string) { add(&w.own, path, 1) }

// Needed reports whether there is anything to look for.
func (w *Witness) Needed() bool { return len(w.same)+len(w.empty) > 0 }

func (w *Witness) mustBeEmpty(path string) bool {
	return slices.ContainsFunc(w.empty, func(r store.Range) bool { return r.Contains(path) })
}

// Outdated reports whether any of the creations since the cut concerns the plan.
func (w *Witness) Outdated(created iter.Seq[string]) bool {
	for path := range created {
		if w.same[path] || w.mustBeEmpty(path) {
			return true
		}
	}
	return false
}

// See takes the next event.
func (w *Witness) See(ev wire.Event) {
	switch {
	case ev.Type == wire.Deleted:
		delete(w.survivors, ev.Path)
	case ev.Type != wire.Created:
	case w.own[ev.Path] > 0:
		w.own[ev.Path]--
	case w.same[ev.Path]:
		w.recreated = ev.Path
	case w.mustBeEmpty(ev.Path):
		if _, ours := w.own[ev.Path]; !ours {
			add(&w.survivors, ev.Path, true)
		}
	}
}

// SeeStamp takes the next event if it brings a stamp to a version.
func (w *Witness) SeeStamp(stamp string, version int32) {
	if slipped := w.Slipped(); stamp == w.lastStamp && slipped != "" {
		if w.verdicts == nil {
			w.verdicts = map[int32]string{}
		}
		w.verdicts[version] = slipped
	}
}

// Slipped returns a path that another program created in the plan's way, or "".
// The last events seen must be the commit's own.
func (w *Witness) Slipped() string {
	for path := range w.survivors {
		return path
	}
	return w.recreated
}

// SlippedBefore is Slipped for a commit that another connection sent, and that
// created something. Events after the commit's own may have been seen.
func (w *Witness) SlippedBefore(r wire.Reply) string {
	return w.verdicts[r.Results[len(r.Results)-1].Stat.Version]
}
