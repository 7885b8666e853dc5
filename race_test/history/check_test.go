package history_test

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/metacache/metacache/cache"
)

// staleness is the caches' bound.
const staleness = 400 * time.Millisecond

// allowance is how far a read may exceed the bound in a round whose longest
// measured pause is given. A cache turns stale on a timer, which must fire, be
// scheduled and take a lock, and each step may be paused. The constant covers a
// time slice lost by a thread that no probe was on.
func allowance(pause time.Duration) time.Duration { return 100*time.Millisecond + 3*pause }

// A checker judges one round after another against the true history.
type checker struct {
	truth truth
	base  revision // where the round's history starts
	round int
	open  []openWrite
	folds map[string]*fold
	found []violation
	// restoredBy is where the last round with a restore ended. A mirror that recovers from
	// one reports every key, changed or not.
	restoredBy revision
	// rewoundAt is the base of the last round that began with a restore which lost history.
	rewoundAt revision

	tenures map[cache.SessionID]*knownTenure
	// tally counts the kinds of write that changed a key, and what they did to it.
	tally map[string]int

	linearized int    // operations given to porcupine so far
	drawIn     string // the directory for drawings; empty for the system's temporary one
}

func newChecker() *checker {
	return &checker{
		truth: truth{head: 1, changes: map[string][]change{}}, base: 1,
		folds: map[string]*fold{}, tenures: map[cache.SessionID]*knownTenure{}, tally: map[string]int{},
	}
}

// check returns a round's violations. The truth must be recorded up to a moment
// after the round's last call returned.
func (c *checker) check(r *record) []violation {
	c.found = slices.Clone(r.violations)
	c.checkReads(r)
	c.checkTenures(r.tenures)
	c.checkClaims()
	settled := c.checkWrites(r.writes)
	c.checkDependencies(settled)
	c.checkLinearizable(r.reads, settled)
	for _, f := range r.feeds {
		c.checkFeed(f)
	}
	c.base = c.truth.head
	c.round++
	return c.found
}

func (c *checker) report(promise, format string, args ...any) {
	c.found = append(c.found, violated(promise, format, args...))
}

func (c *checker) checkReads(r *record) {
	committed := committedBy(r.writes)
	for i := range r.reads {
		rd := &r.reads[i]
		rev, ok := c.truth.newest(rd.saw, rd.before, rd.after)
		switch {
		case rd.after < rd.before || rd.after > c.truth.head:
			c.report("P3", "the revision fell, or passed the store's %d: %+v", c.truth.head, *rd)
		case !ok && c.eachWasTrue(rd):
			c.report("P3", "the keys are from different revisions: %+v", *rd)
		case !ok:
			c.report("P1", "not current during the call: %+v", *rd)
		case rd.before < rd.owed.written:
			c.report("P2", "behind the cache's own write: %+v", *rd)
		case rd.before < rd.owed.synced:
			c.report("P4", "behind a Sync or WaitFor: %+v", *rd)
		case rd.before < rd.owed.shown:
			c.report("P3", "behind an earlier read: %+v", *rd)
		case rd.bounded && rev < committed(rd.start-staleness-allowance(r.pause)):
			c.report("P5", "older than %v and an allowance of %v: %+v", staleness, allowance(r.pause), *rd)
		}
	}
}

func (c *checker) eachWasTrue(rd *read) bool {
	for i := range rd.saw {
		if _, ok := c.truth.newest(rd.saw[i:i+1], rd.before, rd.after); !ok {
			return false
		}
	}
	return true
}

// committedBy returns a function that gives the highest revision that any
// writer had been told of by a time.
func committedBy(writes []write) func(time.Duration) revision {
	acks := slices.Clone(writes)
	slices.SortFunc(acks, func(a, b write) int { return cmp.Compare(a.end, b.end) })
	highest := make([]revision, len(acks)+1)
	for i, w := range acks {
		highest[i+1] = max(highest[i], w.rev)
	}
	return func(t time.Duration) revision {
		return highest[sort.Search(len(acks), func(i int) bool { return acks[i].end > t })]
	}
}
