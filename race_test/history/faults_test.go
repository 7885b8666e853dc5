package history_test

import (
	"time"

	"github.com/metacache/metacache/internal/testutil/proxy"
)

// A fault disturbs a run until it is healed. It draws its choices from w.
type fault struct {
	name string
	// outlasts says that in the quick slice it outlasts the staleness bound.
	outlasts bool
	inject   func(r *run, w *worker) (heal func())
}

var faults = []fault{
	{"cut links", false, onLinks((*proxy.Proxy).Cut)},
	{"black-holed links", true, onLinks((*proxy.Proxy).Blackhole)},
	{"lost replies", false, onLinks((*proxy.Proxy).DropReplies)},
	{"slow links", false, func(r *run, w *worker) func() {
		// Each link has its own delay, so that replies and events overtake each other.
		var links []*proxy.Proxy
		for _, n := range r.nodes {
			links = append(links, n.links[:]...)
		}
		return disturb(links, func(p *proxy.Proxy) { p.Delay(time.Duration(w.rand.IntN(20)) * time.Millisecond) })
	}},
	{"member killed", false, func(r *run, w *worker) func() { return r.servers.kill(r.victim(w)) }},
	{"member frozen", false, func(r *run, w *worker) func() {
		i := r.victim(w)
		var links []*proxy.Proxy
		for _, n := range r.nodes {
			links = append(links, n.links[i])
		}
		thaw, heal := r.servers.freeze(i), disturb(links, (*proxy.Proxy).Blackhole)
		return func() { thaw(); heal() }
	}},
	{"member isolated", true, func(r *run, w *worker) func() { return r.servers.isolate(r.victim(w)) }},
	{"leader change", false, func(r *run, _ *worker) func() {
		r.outside.moveLeader()
		return func() {}
	}},
	{"compaction", false, func(r *run, _ *worker) func() {
		r.backend.compact(&r.checker.truth)
		return func() {}
	}},
	{"restart", false, restart(false)},
	{"offline restart", false, restart(true)},
	{"store emptied", false, swapStore((*run).startEmptied)},
	{"store swapped for a stranger", false, swapStore((*run).startStranger)},
	{"compaction while cut off", false, func(r *run, w *worker) func() {
		heal := disturb(r.nodes[w.rand.IntN(len(r.nodes))].links[:], (*proxy.Proxy).Cut)
		return func() {
			w.touch()
			w.touch()
			r.backend.compact(&r.checker.truth)
			heal()
		}
	}},
}

// onLinks makes a fault of all of one cache's links, and one of another's.
func onLinks(harm func(*proxy.Proxy)) func(*run, *worker) func() {
	return func(r *run, w *worker) func() {
		order := w.rand.Perm(len(r.nodes))
		one := r.nodes[order[0]].links[w.rand.IntN(members)]
		return disturb(append([]*proxy.Proxy{one}, r.nodes[order[1]].links[:]...), harm)
	}
}

func disturb(links []*proxy.Proxy, harm func(*proxy.Proxy)) (heal func()) {
	for _, p := range links {
		harm(p)
	}
	return func() {
		for _, p := range links {
			p.Heal()
		}
	}
}

// victim picks a member by its role: the leader, or one of the two after it.
func (r *run) victim(w *worker) int {
	leader, _ := r.outside.leader()
	return (leader + w.rand.IntN(members)) % members
}
