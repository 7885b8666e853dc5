package cache

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// stopTimeout is how long Close waits for the functions given to OnEnd. It has a limit
// because one of them may itself be waiting for Close.
const stopTimeout = 2 * time.Second

var errStillStopping = errors.New("a function given to OnEnd has not returned")

// OnEnd calls stop, in a goroutine of its own, once the session has ended. It differs from
// [context.AfterFunc] in that the cache does not delete the session's keys until stop has
// returned. Use it to cancel work that must not outlast the keys. The store does not wait,
// so the keys of a lost session may be gone already. If the session is over when OnEnd is
// called, stop runs at once, and the deletion may not wait for it. A nil stop is ignored.
//
// stop must be quick. Closing the session or the cache waits 2 s for it and then fails, and
// a closed cache leaves the keys to expire. So if stop is to close either, or to resign a
// term that is on the session, it should start a goroutine for that.
//
// remove withdraws stop and reports true, unless stop has begun or was withdrawn before.
// It does not wait for stop.
func (s *Session) OnEnd(stop func()) (remove func() bool) {
	if stop == nil {
		return func() bool { return false }
	}
	done := make(chan struct{})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stops[done] = struct{}{}
	finish := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.stops, done)
		close(done)
	}
	withdraw := context.AfterFunc(s.ctx, func() {
		defer finish()
		stop()
	})
	return func() bool {
		withdrawn := withdraw()
		if withdrawn {
			finish()
		}
		return withdrawn
	}
}

// awaitStops waits for the functions given to OnEnd, once the session has ended. It gives
// up stopTimeout after closing is closed.
func (s *Session) awaitStops(closing <-chan struct{}) error {
	s.mu.Lock()
	pending := slices.Collect(maps.Keys(s.stops))
	s.mu.Unlock()
	var late <-chan time.Time
	for len(pending) > 0 {
		select {
		case <-pending[0]:
			pending = pending[1:]
		case <-s.revoked: // there are no keys left to hold back
			return nil
		case <-closing:
			closing, late = nil, time.After(stopTimeout)
		case <-late:
			return errStillStopping
		}
	}
	return nil
}
