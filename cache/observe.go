package cache

import (
	"errors"
	"sync/atomic"
)

// commitCounts counts the transactions given to the store, by their outcomes.
type commitCounts struct{ succeeded, failed, unknown atomic.Uint64 }

func (n *commitCounts) count(err error) {
	switch {
	case err == nil:
		n.succeeded.Add(1)
	case errors.Is(err, ErrUnknownOutcome):
		n.unknown.Add(1)
	case !errors.Is(err, ErrConflict): // which Cache.conflicts counts
		n.failed.Add(1)
	}
}

// live returns how many sessions have not ended.
func (ss *sessions) live() (n int) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for _, s := range ss.byID {
		if s.ctx.Err() == nil {
			n++
		}
	}
	return n
}
