// Package feed queues a cache's changes for its subscribers. It knows who follows which
// topic, what each has yet to take, and when one has fallen behind. What a change or a view
// is, it leaves to package state.
//
// All of it is guarded by the lock that its Hub is given, which is the one under which the
// cache changes. Methods whose names end in Locked need that lock, and the others take it.
package feed

import (
	"sync"

	"github.com/tidwall/btree"

	"github.com/metacache/metacache/store"
)

// A Topic is the part of a collection that a subscriber follows: all of it, which is
// the zero Topic, one key, or the keys that have one term in an index.
type Topic struct {
	IsKey bool
	Index int    // the index's position plus one, or zero
	Name  string // the key or the term
}

// KeyTopic returns the topic of one key.
func KeyTopic(key string) Topic { return Topic{IsKey: true, Name: key} }

// A View is a mirror's contents at one revision, or a topic's part of them. It never changes.
type View interface{ Len() int }

// Views holds views by the IDs of their mirrors. It never changes once it is shared.
type Views = btree.Map[uint64, View]

// Changes are what one revision did to one topic.
type Changes interface {
	// Weight is what they count against a subscriber's buffer.
	Weight() int64
}

// A Source is a collection that can be subscribed to.
type Source interface {
	Audience() *Audience
	// Part returns a topic's part of the current view, or nil if there is no view.
	Part(Topic) View
	// Err returns why the collection cannot be read, or nil.
	Err() error
}

// A Notice tells a topic's subscribers what one revision did to it.
type Notice struct {
	From     *Audience
	Topic    Topic
	Revision store.Revision
	Changes  Changes // nil if only the view is new
	View     View    // after the revision; nil if that was not built
}

// An Audience is one collection's subscriptions.
type Audience struct {
	ID           uint64 // the collection's
	byTopic      map[Topic]map[*Subscription]struct{}
	snapshotters int
}

// EmptyLocked reports whether nobody follows the collection.
func (a *Audience) EmptyLocked() bool { return len(a.byTopic) == 0 }

// FollowsLocked reports whether anybody follows t.
func (a *Audience) FollowsLocked(t Topic) bool { return a.byTopic[t] != nil }

// FollowsPartsLocked reports whether anybody follows a key or a term.
func (a *Audience) FollowsPartsLocked() bool {
	return len(a.byTopic) > 1 || len(a.byTopic) == 1 && !a.FollowsLocked(Topic{})
}

// WantsSnapshotsLocked reports whether anybody can ask for the view after each revision.
func (a *Audience) WantsSnapshotsLocked() bool { return a.snapshotters > 0 }

// DismissLocked ends every subscription to the collection.
func (a *Audience) DismissLocked(err error) {
	for _, subs := range a.byTopic {
		for sub := range subs {
			sub.endLocked(err)
		}
	}
}

func (a *Audience) addLocked(sub *Subscription) {
	if a.byTopic == nil {
		a.byTopic = map[Topic]map[*Subscription]struct{}{}
	}
	if a.byTopic[sub.topic] == nil {
		a.byTopic[sub.topic] = map[*Subscription]struct{}{}
	}
	a.byTopic[sub.topic][sub] = struct{}{}
	if sub.snapshots {
		a.snapshotters++
	}
}

func (a *Audience) removeLocked(sub *Subscription) {
	delete(a.byTopic[sub.topic], sub)
	if len(a.byTopic[sub.topic]) == 0 {
		delete(a.byTopic, sub.topic)
	}
	if sub.snapshots {
		a.snapshotters--
	}
}

// A Hub is all subscriptions of one cache.
type Hub struct {
	mu       *sync.Mutex
	buffer   int64
	revision func() store.Revision

	subs  map[*Subscription]struct{}
	steps uint64 // how many have been announced
}

// NewHub returns a hub that lets changes of a total weight of buffer wait for each
// subscriber. revision returns the cache's.
func NewHub(mu *sync.Mutex, buffer int64, revision func() store.Revision) *Hub {
	return &Hub{mu: mu, buffer: buffer, revision: revision, subs: map[*Subscription]struct{}{}}
}

// Subscribe follows a topic of sources. snapshots says whether the subscriber may use
// Delivery.After, for which a view must be built after every revision.
func (h *Hub) Subscribe(topic Topic, snapshots bool, sources ...Source) (*Subscription, error) {
	sub := &Subscription{hub: h, wake: make(chan struct{}, 1), sources: map[*Audience]Source{}, topic: topic, snapshots: snapshots, behind: true}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, src := range sources {
		if err := src.Err(); err != nil {
			return nil, err
		}
		sub.sources[src.Audience()] = src
	}
	for a := range sub.sources {
		a.addLocked(sub)
	}
	h.subs[sub] = struct{}{}
	return sub, nil
}

// HasSubscribers reports whether there are any.
func (h *Hub) HasSubscribers() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.subs) > 0
}

// AnnounceLocked queues the notices of one step, which are in order of revision.
func (h *Hub) AnnounceLocked(notices []Notice) {
	h.steps++
	var told []*Subscription
	for _, n := range notices {
		var weight int64
		if n.Changes != nil {
			weight = n.Changes.Weight()
		}
		for sub := range n.From.byTopic[n.Topic] {
			first := sub.enqueueLocked(n, weight, h.steps)
			if first {
				told = append(told, sub)
			}
		}
	}
	for _, sub := range told {
		sub.finishStepLocked()
	}
}

// FallBehindLocked drops every queue, since the cache is about to jump to a revision.
func (h *Hub) FallBehindLocked(rev store.Revision) {
	for sub := range h.subs {
		sub.fallBehindLocked(rev)
	}
}

// CloseLocked ends every subscription.
func (h *Hub) CloseLocked() {
	for sub := range h.subs {
		sub.endLocked(store.ErrClosed)
	}
}

// StatsLocked returns how many subscribers there are, and how many revisions the slowest
// has yet to take.
func (h *Hub) StatsLocked() (subscribers int, lag store.Revision) {
	for sub := range h.subs {
		if sub.owed != 0 {
			lag = max(lag, h.revision()-sub.owed+1)
		}
	}
	return len(h.subs), lag
}
