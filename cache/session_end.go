package cache

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
)

// OnEnd calls stop once the session has ended, and before the cache deletes its keys.
// It differs from [context.AfterFunc] in that the deletion, and so Close, waits for stop.
// Use it to cancel work that must not outlast the keys. stop must be quick, and must not
// close the session or the cache. remove withdraws it, unless it has begun.
func (s *Session) OnEnd(stop func()) (remove func()) {
	if stop == nil {
		return func() {}
	}
	var begun atomic.Bool
	done := make(chan struct{})
	// A later caller waits for the first: on a channel, which testing/synctest can wait out.
	once := func() {
		if !begun.Swap(true) {
			stop()
			close(done)
		}
		<-done
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onEnd[&once] = struct{}{}
	cancel := context.AfterFunc(s.ctx, once)
	return func() {
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.onEnd, &once)
	}
}

// stopDependents returns once the functions given to OnEnd have. The session has ended.
func (s *Session) stopDependents() {
	s.mu.Lock()
	stops := slices.Collect(maps.Keys(s.onEnd))
	s.mu.Unlock()
	for _, stop := range stops {
		(*stop)()
	}
}
