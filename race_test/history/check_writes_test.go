package history_test

import (
	"cmp"
	"math"
	"slices"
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
		for _, ch := range c.truth.between(key, c.base, c.truth.head) {
			unclaimed[keyAt{key, ch.rev}] = true
		}
	}
	claim := func(w write, rev revision) {
		for _, p := range w.parts {
			at := keyAt{p.key, rev}
			if !unclaimed[at] || c.truth.at(p.key, rev).value != p.value {
				c.report("P7", "%s did not change so at %d: %+v", p.key, rev, w)
			} else if !p.require.holds(c.truth.at(p.key, rev-1).value) {
				c.report("P7", "applied at %d against its condition: %+v", rev, w)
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
		}
		settled = append(settled, w)
	}

	lands := func(w openWrite) bool {
		p := w.parts[0]
		for _, ch := range c.truth.between(p.key, max(c.base, w.known), c.truth.head) {
			if ch.value == p.value && unclaimed[keyAt{p.key, ch.rev}] {
				claim(w.write, ch.rev)
				w.outcome, w.end = applied, math.MaxInt64
				settled = append(settled, w.write)
				return true
			}
		}
		return false
	}
	// A value names its write, and so the deletions in its transaction. Any other
	// deletion goes to the oldest open write that could have made it.
	slices.SortStableFunc(c.open, func(a, b openWrite) int { return cmp.Compare(a.start, b.start) })
	c.open = slices.DeleteFunc(c.open, func(w openWrite) bool { return w.parts[0].value != "" && lands(w) })
	c.open = slices.DeleteFunc(c.open, func(w openWrite) bool { return lands(w) || c.round-w.round >= openRounds })
	for at := range unclaimed {
		c.report("P7", "%s became %+v by a write that was applied twice or said that it had failed",
			at.key, c.truth.at(at.key, at.rev))
	}
	return settled
}

// winnerShown reports whether the cache had reached a state, no older than the
// call, that fails w's condition.
func (c *checker) winnerShown(w write) bool {
	p := w.parts[0]
	wins := func(ch change) bool { return !p.require.holds(ch.value) }
	if then := c.truth.at(p.key, w.known); wins(then) && then.rev <= w.after {
		return true
	}
	return slices.ContainsFunc(c.truth.between(p.key, w.known, w.after), wins)
}
