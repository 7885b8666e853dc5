package state

import (
	"github.com/metacache/metacache/internal/feed"
	"github.com/metacache/metacache/store"
)

// A change is what one revision did to one key.
type change[T any] struct {
	old      *Entry[T] // nil if the key was absent, or a map did not hold it
	cur      *Entry[T] // may be an absence; nil if the key has left a topic
	revision store.Revision
	terms    []termChange // for each of a mirror's indexes
	created  bool         // the revision made the key's incarnation
	replaced bool         // the same step has a later change to the key
}

type changeList[T any] []change[T]

// changeOverhead stands for the memory that a queued change keeps alive besides
// its keys and values: mostly the tree nodes of its view. A term costs as much.
const changeOverhead = 2048

// Weight is what the changes count against a subscriber's buffer.
func (list changeList[T]) Weight() (weight int64) {
	for _, c := range list {
		weight += changeOverhead
		for _, e := range [...]*Entry[T]{c.old, c.cur} {
			if e != nil {
				weight += 2 * e.weight()
			}
		}
		for _, terms := range c.terms {
			weight += int64(len(terms.old)+len(terms.cur)) * changeOverhead
		}
	}
	return weight
}

// appendNotices adds a notice for each revision among changes.
func appendNotices[T any](notices []feed.Notice, from collection, topic feed.Topic, changes changeList[T], views map[store.Revision]feed.View) []feed.Notice {
	for len(changes) > 0 {
		rev, n := changes[0].revision, 1
		for n < len(changes) && changes[n].revision == rev {
			n++
		}
		own := changes[:n]
		if n < cap(changes) { // a queued revision must not keep the whole step alive
			own = append(make(changeList[T], 0, n), own...)
		}
		notices, changes = append(notices, feed.Notice{From: from.Audience(), Topic: topic, Revision: rev, Changes: own, View: views[rev]}), changes[n:]
	}
	return notices
}

// Topic returns the topic of one term.
func (x *Index[T]) Topic(term string) feed.Topic {
	return feed.Topic{Index: x.position + 1, Name: term}
}

// part returns what a subscriber to t must remember of v, in order to catch up from
// there. One that hears of few changes would otherwise keep all of an old view alive.
func (v *View[T]) part(t feed.Topic) feed.View {
	switch {
	case t.IsKey:
		return termEntries[T]{only: v.Get(t.Name)}
	case t.Index > 0:
		return v.postings[t.Index-1].find(t.Name)
	}
	return v
}

// appendTopicNotices adds the notices for those of from's subscribers that follow a key or
// a term. last is the view after the changes, or nil for a map. The cost depends on the
// changes, and not on how many topics have subscribers.
func appendTopicNotices[T any](notices []feed.Notice, from collection, changes changeList[T], last *View[T]) []feed.Notice {
	a := from.Audience()
	if !a.FollowsPartsLocked() {
		return notices
	}
	byTopic := map[feed.Topic]changeList[T]{}
	tell := func(t feed.Topic, c change[T]) {
		c.terms = nil
		if a.FollowsLocked(t) {
			byTopic[t] = append(byTopic[t], c)
		}
	}
	for _, c := range changes {
		tell(feed.KeyTopic(c.cur.Key), c)
		for i, terms := range c.terms {
			// To a term's subscriber, a key without the term is absent.
			for _, term := range terms.cur {
				told := c
				if !hasTerm(terms.old, term) {
					told.old = nil
				}
				tell(feed.Topic{Index: i + 1, Name: term}, told)
			}
			for _, term := range terms.old {
				if !hasTerm(terms.cur, term) {
					told := c
					told.cur = nil
					tell(feed.Topic{Index: i + 1, Name: term}, told)
				}
			}
		}
	}
	for t, changes := range byTopic {
		notices = appendNotices(notices, from, t, changes, nil)
		if last != nil {
			notices[len(notices)-1].View = last.part(t)
		}
	}
	return notices
}
