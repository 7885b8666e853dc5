package postgres

import (
	"time"

	"github.com/metacache/metacache/store"
)

// Buffered returns the bytes of the values that a watcher holds.
func Buffered(sw store.Watcher) (bytes int) {
	w := sw.(*watcher)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, b := range append([]store.Batch{{Events: w.mu.partial}}, w.mu.ready...) {
		for _, ev := range b.Events {
			bytes += len(ev.Value)
		}
	}
	return bytes
}

// Waiting returns the number of commits that wait to be sent.
func Waiting(s *Store) int {
	s.commits.mu.Lock()
	defer s.commits.mu.Unlock()
	return len(s.commits.waiting)
}

// Lose ends a watcher as a restore does.
func Lose(sw store.Watcher) {
	w := sw.(*watcher)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failLocked(store.ErrRestored)
}

// DelayAnswer takes the newest answer that one Store has had. The function gives it to another,
// as if a request of that one had been slow to return.
func DelayAnswer(from, to *Store) (deliver func()) {
	from.mu.Lock()
	defer from.mu.Unlock()
	srv := from.server.Load()
	at := from.mu.answered[*srv]
	return func() { to.remember(srv, at) }
}

// SkipUpkeep makes a new Store believe that it has met a server, and so that its upkeep is
// running. It then sends no request of its own accord.
func SkipUpkeep(s *Store) { s.server.Store(new(server)) }

// TickAfter runs a step of upkeep, and then one more as if each of the waits had passed.
func TickAfter(s *Store, waits ...time.Duration) {
	u := upkeep{s: s}
	u.step()
	for _, wait := range waits {
		u.since = u.since.Add(-wait)
		u.step()
	}
}
