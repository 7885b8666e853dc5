package state

// A Topic is the part of a collection that a subscriber follows: all of it, which is
// the zero Topic, one key, or the keys that have one term in an index.
type Topic struct {
	isKey bool
	index int // its position plus one, or zero
	name  string
}

// KeyTopic returns the topic of one key.
func KeyTopic(key string) Topic { return Topic{isKey: true, name: key} }

// Topic returns the topic of one term.
func (x *Index[T]) Topic(term string) Topic { return Topic{index: x.position + 1, name: term} }

// part returns what a subscriber to t must remember of v, in order to catch up from
// there. One that hears of few changes would otherwise keep all of an old view alive.
func (v *View[T]) part(t Topic) view {
	switch {
	case t.isKey:
		return termEntries[T]{only: v.Get(t.name)}
	case t.index > 0:
		return v.postings[t.index-1].find(t.name)
	}
	return v
}

// appendTopicNotices adds the notices for those of from's subscribers that follow a key or
// a term. last is the view after the changes, or nil for a map. The cost depends on the
// changes, and not on how many topics have subscribers.
func appendTopicNotices[T any](notices []notice, from collection, changes changeList[T], last *View[T]) []notice {
	a := &from.base().audience
	if len(a.byTopic) == 0 || len(a.byTopic) == 1 && a.followsLocked(Topic{}) {
		return notices
	}
	byTopic := map[Topic]changeList[T]{}
	tell := func(t Topic, c change[T]) {
		if c.terms = nil; a.followsLocked(t) {
			byTopic[t] = append(byTopic[t], c)
		}
	}
	for _, c := range changes {
		tell(KeyTopic(c.cur.Key), c)
		for i, terms := range c.terms {
			// To a term's subscriber, a key without the term is absent.
			for _, term := range terms.cur {
				told := c
				if !hasTerm(terms.old, term) {
					told.old = nil
				}
				tell(Topic{index: i + 1, name: term}, told)
			}
			for _, term := range terms.old {
				if told := c; !hasTerm(terms.cur, term) {
					told.cur = nil
					tell(Topic{index: i + 1, name: term}, told)
				}
			}
		}
	}
	for t, changes := range byTopic {
		if notices = appendNotices(notices, from, t, changes, nil); last != nil {
			notices[len(notices)-1].view = last.part(t)
		}
	}
	return notices
}
