package history_test

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// openRounds is for how many rounds a write of unknown outcome may yet land.
const openRounds = 50

// An openWrite has an unknown outcome, and is not in the history so far.
type openWrite struct {
	write
	round int
}

type keyAt struct {
	key string
	rev revision
}

// checkWrites pairs the round's changes with writes, one to one. It returns the
// writes that took effect or gave a verdict.
func (c *checker) checkWrites(writes []write) (settled []write) {
	unclaimed := map[keyAt]bool{}
	for key := range c.truth.changes {
		if strings.HasPrefix(key, claimsPrefix) {
			continue // see checkClaims
		}
		for _, ch := range c.truth.between(key, c.base, c.truth.head) {
			unclaimed[keyAt{key, ch.rev}] = true
		}
	}
	claim := func(w write, rev revision) {
		for _, p := range w.parts {
			at := keyAt{p.key, rev}
			old, now := c.truth.at(p.key, rev-1).version, c.truth.at(p.key, rev).version
			switch {
			case now != p.result(old, rev) || unclaimed[at] != (now != old): // a range may delete nothing
				c.report("P7", "%s did not change so at %d, but from %+v to %+v: %+v", p.key, rev, old, now, w)
			case !p.require.holds(old.value) || w.guard != 0 && w.guard != old.modified:
				c.report("P7", "applied at %d against its condition: %+v", rev, w)
			case p.key != receipt:
				c.count(w.kind, old, now)
			}
			delete(unclaimed, at)
		}
	}
	for _, w := range writes {
		switch {
		case w.rev != 0: // applied, or a CommittedError
			claim(w, w.rev)
			if w.outcome == applied && w.after != 0 && w.after < w.rev {
				c.report("P2", "returned before it was readable: %+v", w)
			}
			w.outcome = applied
		case w.outcome == unknown:
			c.open = append(c.open, openWrite{w, c.round})
			continue
		case w.outcome == failed:
			continue
		case w.outcome == lost && !c.winnerShown(w):
			c.report("P2", "returned before the winner was readable: %+v", w)
		case w.outcome == lost && c.valueWasKept(w):
			continue // porcupine sees values only, and would find no winner
		}
		settled = append(settled, w)
	}

	lands := func(w openWrite) bool {
		p := w.parts[0]
		for _, ch := range c.truth.between(p.key, max(c.base, w.known), c.truth.head) {
			if ch.value == p.value && unclaimed[keyAt{p.key, ch.rev}] {
				claim(w.write, ch.rev)
				w.outcome, w.rev, w.end = applied, ch.rev, math.MaxInt64
				settled = append(settled, w.write)
				return true
			}
		}
		return false
	}
	// A value names its write, and so the deletions in its transaction. Any other
	// deletion goes to the end of a session, or else to the oldest open write that
	// could have made it.
	slices.SortStableFunc(c.open, func(a, b openWrite) int { return cmp.Compare(a.start, b.start) })
	c.open = slices.DeleteFunc(c.open, func(w openWrite) bool { return w.parts[0].value != "" && lands(w) })
	for _, end := range c.sessionEnds(unclaimed) {
		claim(end, end.rev)
		settled = append(settled, end)
	}
	c.open = slices.DeleteFunc(c.open, func(w openWrite) bool { return lands(w) || c.round-w.round >= openRounds })
	for at := range unclaimed {
		c.report("P7", "%s became %+v by a write that was applied twice or said that it had failed, or under a live session",
			at.key, c.truth.at(at.key, at.rev))
	}
	return settled
}

// winnerShown reports whether the cache had reached a state, no older than the
// call, that fails w's condition.
func (c *checker) winnerShown(w write) bool {
	p := w.parts[0]
	wins := func(ch change) bool { return !p.require.holds(ch.value) || w.guard != 0 && ch.modified != w.guard }
	if then := c.truth.at(p.key, w.known); wins(then) && then.rev <= w.after {
		return true
	}
	return slices.ContainsFunc(c.truth.between(p.key, w.known, w.after), wins)
}

// valueWasKept reports whether the version that w guarded was followed by one with
// the same value.
func (c *checker) valueWasKept(w write) bool {
	p := w.parts[0]
	return w.guard != 0 && slices.ContainsFunc(c.truth.changes[p.key], func(ch change) bool {
		return ch.rev > w.guard && ch.rev <= w.after && p.require.holds(ch.value)
	})
}

// count tallies what a kind of write did to one key.
func (c *checker) count(kind string, old, now version) {
	c.tally[kind]++
	switch {
	case old != (version{}) && now == (version{}):
		c.tally[kind+" deletes"]++
	case now.session != 0 && now.session == old.session:
		c.tally[kind+" keeps a session"]++
	}
}
