package postgres

import (
	"context"
	"errors"

	"github.com/metacache/metacache/store"
)

// A cache learns of revisions from reads and commits too, before its watch has reached them. If a
// restore lost only those, the watch would go on, and the cache would keep what it had read. So a
// Store remembers the newest mark of any answer, and looks for it on each new server.

// remember takes the mark of an answer, before the caller sees that.
func (s *Store) remember(srv *server, at mark) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rememberLocked(srv, at)
}

func (s *Store) rememberLocked(srv *server, at mark) {
	if at.revision > s.mu.answered[*srv].revision {
		s.mu.answered[*srv] = at
	}
	if *srv != *s.server.Load() { // safeguard: pg-late-answer-is-checked
		s.lateAnswer.Store(true)
		s.wakeWatchersLocked()
	}
}

// adopt makes l's server the one that requests go to. First it looks there for what other servers
// have answered, and ends the caches' watches if any of that is lost.
func (s *Store) adopt(ctx context.Context, l link) (*server, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		other, at, found := s.unprovenLocked(l.server)
		if !found {
			return s.switchLocked(l.server), nil
		}
		s.mu.Unlock()
		err := s.prove(ctx, l, &other, at)
		s.mu.Lock()
		lost := errors.Is(err, store.ErrRestored)
		switch {
		case err != nil && !lost:
			return nil, err
		case s.mu.answered[other] != at:
			continue // another request has dealt with it, or there is a newer one
		case lost: // safeguard: pg-lost-answer-ends-watches
			s.endWatchesLocked(l.server, err)
		case at.revision > s.mu.answered[*l.server].revision:
			s.mu.answered[*l.server] = at // safeguard: pg-proof-is-owed-to-the-next-server
		}
		delete(s.mu.answered, other)
	}
}

// unprovenLocked returns a mark that is from another server than srv.
func (s *Store) unprovenLocked(srv *server) (other server, at mark, found bool) {
	for other, at := range s.mu.answered {
		if other != *srv {
			return other, at, true
		}
	}
	return server{}, mark{}, false
}

// prove returns nil if l's server has a mark of another, and [store.ErrRestored] if it does not.
func (s *Store) prove(ctx context.Context, l link, other *server, at mark) error {
	if err := l.server.checkIdentity(other); err != nil {
		return s.refusal(err)
	}
	_, err := (&reading{at: at}).request(ctx, l)
	switch sqlState(err) {
	case codeRestored:
		return s.refusal(err)
	case codeCompacted: // a lost revision is reported as lost, however old it is
		return nil
	}
	return err
}

// endWatchesLocked ends the caches' watches, except those that have only ever been on srv.
// Any other watcher finds out by itself whether what it has yielded is still there.
func (s *Store) endWatchesLocked(srv *server, loss error) {
	current := s.server.Load()
	for w := range s.mu.watchers {
		if w.req.Verifies && (w.origin != current || *current != *srv) {
			w.mu.Lock()
			w.failLocked(loss)
			w.mu.Unlock()
		}
	}
}

// switchLocked makes srv the current server, and returns the value that stands for it.
func (s *Store) switchLocked(srv *server) *server {
	defer s.lateAnswer.Store(false)
	previous := s.server.Load()
	if previous != nil && *previous == *srv {
		return previous
	}
	s.server.Store(srv)
	if previous == nil && !s.readOnly {
		s.spawnLocked(s.keepUp)
	}
	s.restartListenerLocked() // the old server may live on, and have nothing more to announce
	s.wakeWatchersLocked()
	return srv
}
