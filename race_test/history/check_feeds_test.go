package history_test

import (
	"slices"

	"github.com/metacache/metacache/cache"
)

// A fold is what a subscriber's events add up to.
type fold struct {
	rev   revision           // of the last whole transaction
	state map[string]version // a mirror's keys
	txn   []delivery         // a map's events since rev
}

func (c *checker) checkFeed(f feed) {
	if c.folds[f.name] == nil {
		c.folds[f.name] = &fold{state: map[string]version{}}
	}
	sum := c.folds[f.name]
	for _, d := range f.deliveries {
		c.checkDeletion(f, d)
		if d.readable < d.rev || d.rev < sum.rev {
			c.report("P10", "%s: not yet readable, or out of order after %d: %+v", f.name, sum.rev, d)
		}
		if f.mirror {
			c.foldMirror(f, sum, d)
		} else {
			c.foldMap(f, sum, d)
		}
	}
	if f.ended {
		delete(c.folds, f.name) // the next subscriber of that name starts from nothing
	}
}

func (c *checker) foldMirror(f feed, sum *fold, d delivery) {
	if d.kind != cache.Synced {
		held := sum.state[d.key]
		// After a restore, an update may repeat the version, or go back to the one in the backup.
		earlier := c.base == c.rewoundAt && d.new.created == held.created && d.new == c.truth.at(d.key, c.base).version
		repeated := d.rev <= c.restoredBy && d.kind == cache.Updated && (d.new == held || earlier)
		if d.old != held || d.kind != kindOf(held, d.new) && !repeated {
			c.report("P10", "%s: does not follow from %+v: %+v", f.name, held, d)
		}
		sum.state[d.key] = d.new
	}
	if !d.last {
		return
	}
	sum.rev = d.rev
	for _, key := range f.keys {
		if want := c.truth.at(key, d.rev).version; sum.state[key] != want {
			c.report("P10", "%s: at %d, %s adds up to %+v, not %+v", f.name, d.rev, key, sum.state[key], want)
		}
	}
}

// foldMap requires every change, unless the subscriber was told of a gap.
func (c *checker) foldMap(f feed, sum *fold, d delivery) {
	if d.kind == cache.Synced || d.kind == cache.Missed {
		sum.rev, sum.txn = d.rev, nil
		return
	}
	if sum.txn = append(sum.txn, d); !d.last {
		return
	}
	for _, key := range f.keys {
		got := slices.DeleteFunc(slices.Clone(sum.txn), func(d delivery) bool { return d.key != key })
		if want := c.truth.between(key, sum.rev, d.rev); !c.tellsOf(key, got, want) {
			c.report("P10", "%s: after %d, %s got %+v, not %+v", f.name, sum.rev, key, got, want)
		}
	}
	sum.rev, sum.txn = d.rev, nil
}

// tellsOf reports whether a map's events for a key are exactly its changes.
func (c *checker) tellsOf(key string, events []delivery, changes []change) bool {
	take := func(rev revision, from, to version) bool {
		if len(events) == 0 {
			return false
		}
		d := events[0]
		if d.rev != rev || d.new != to || d.kind != kindOf(from, to) || d.old != from && d.old != (version{}) {
			return false
		}
		events = events[1:]
		return true
	}
	for _, ch := range changes {
		old := c.truth.at(key, ch.rev-1).version
		if old != (version{}) && ch.created == ch.rev {
			// The key was deleted and put within the revision. The store gives only
			// the put, so a map that does not hold the key cannot know of the deletion.
			take(ch.rev, old, version{})
			old = version{}
		}
		if !take(ch.rev, old, ch.version) {
			return false
		}
	}
	return len(events) == 0
}

// kindOf returns the kind of the one event that leads from one version to
// another, or a kind that no event has.
func kindOf(from, to version) cache.EventKind {
	switch {
	case from == to:
	case from == version{}:
		return cache.Created
	case to == version{}:
		return cache.Deleted
	case from.created == to.created && from.modified < to.modified:
		return cache.Updated
	}
	return cache.Created + cache.Updated + cache.Deleted + cache.Synced + cache.Missed
}
