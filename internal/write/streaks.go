package write

import "time"

// A cache that rewrites a key back to back would starve every other cache: by the time
// that another's write arrives, the version that it started from is gone. So such a
// cache leaves a gap in each period. Periods follow the wall clock, so that several
// busy caches leave their gaps together.
const (
	gapPeriod = 500 * time.Millisecond
	// minGap lets a rival with a round trip of 20 ms lose once, and then win.
	minGap = 50 * time.Millisecond
	// minStreak is how long the writes must have gone on, each within minGap of the last.
	minStreak = 100 * time.Millisecond
)

// streaks remembers the keys that were written in this period or the one before.
type streaks struct {
	period        int64
	recent, older map[string]streak
}

type streak struct {
	first, last time.Time
	quickest    time.Duration // of its writes, and so about the cache's round trip
	period      int64         // in which it began, or last left a gap
}

func (s *streaks) get(key string, now time.Time) streak {
	if period := now.UnixNano() / int64(gapPeriod); period != s.period {
		s.period, s.recent, s.older = period, nil, s.recent
	}
	if run, ok := s.recent[key]; ok {
		return run
	}
	return s.older[key]
}

func (s *streaks) set(key string, run streak) {
	if s.recent == nil {
		s.recent = map[string]streak{}
	}
	s.recent[key] = run
}

// wrote records a write of key.
func (s *streaks) wrote(key string, began, ended time.Time) {
	run, took := s.get(key, ended), ended.Sub(began)
	if began.Sub(run.last) > minGap {
		run = streak{first: began, quickest: took, period: s.period}
	}
	run.last, run.quickest = ended, min(run.quickest, took)
	s.set(key, run)
}

// gap returns how long a write of key must wait, to let other caches write it.
func (s *streaks) gap(key string, now time.Time) time.Duration {
	run := s.get(key, now)
	if run.period == s.period || now.Sub(run.last) > minGap || run.last.Sub(run.first) < minStreak { // safeguard: busy-writer-leaves-gaps
		return 0
	}
	run.period = s.period
	s.set(key, run)
	return min(max(minGap, 3*run.quickest), gapPeriod/2)
}
