package history_test

import (
	"maps"
	"math"
	"slices"

	"github.com/metacache/metacache/cache"
)

// A knownTenure is the last that was heard of a session.
type knownTenure struct {
	tenure
	round int // the last in which it was heard of or had a key
}

// checkTenures notes what owners said of their sessions, and requires that one
// whose Close returned nil has no key from then on.
func (c *checker) checkTenures(tenures []tenure) {
	for _, t := range tenures {
		c.tenures[t.id] = &knownTenure{t, c.round}
	}
	for key, changes := range c.truth.changes {
		for i, ch := range changes {
			t := c.tenures[ch.session]
			if t == nil {
				continue
			}
			t.round = c.round
			if t.closed != 0 && (i+1 == len(changes) || changes[i+1].rev > t.closed) {
				c.report("sessions", "%s is %+v after Close returned nil: %+v", key, ch, t.tenure)
			}
		}
	}
	maps.DeleteFunc(c.tenures, func(_ cache.SessionID, t *knownTenure) bool { return c.round-t.round >= openRounds })
}

// sessionEnds returns a write for each unclaimed revision that the end of a
// session explains. Such a revision deletes every key of the session, and comes
// after its owner was last told that it lasts.
func (c *checker) sessionEnds(unclaimed map[keyAt]bool) (ends []write) {
	for at := range unclaimed {
		t := c.tenures[c.truth.at(at.key, at.rev-1).session]
		if t == nil || at.rev <= t.alive || slices.ContainsFunc(ends, func(w write) bool { return w.rev == at.rev }) {
			continue
		}
		// The revision may instead be a deletion of unknown outcome that took the
		// session's only key. The span is wide enough for either.
		end, whole := write{kind: "session end", client: t.client, span: span{t.start, math.MaxInt64}, rev: at.rev}, true
		for key := range c.truth.changes {
			if old := c.truth.at(key, at.rev-1); old.session == t.id {
				end.parts = append(end.parts, part{key: key, require: condition{equals, old.value}})
				whole = whole && c.truth.at(key, at.rev).value == ""
			}
		}
		if whole {
			ends = append(ends, end)
		}
	}
	return ends
}
