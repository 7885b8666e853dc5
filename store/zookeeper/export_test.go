package zookeeper

import (
	"context"
	"sync"

	"github.com/metacache/metacache/store"
)

// Compact makes s forget its history before rev, as it does by itself in time.
func (s *Store) Compact(ctx context.Context, rev store.Revision) error {
	if err := s.sync(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history.Compact(int64(rev))
	return nil
}

// BeforeEachSend calls fn whenever a commit has been planned.
func (s *Store) BeforeEachSend(fn func()) { s.onPlanned = fn }

// BeforeNextSend calls fn once, when the next commit has been planned.
func (s *Store) BeforeNextSend(fn func()) { s.onPlanned = sync.OnceFunc(fn) }

// Released reports whether w's context has ended. Until then, its store's context holds on to it.
func Released(w store.Watcher) bool { return w.(*watcher).life.Err() != nil }
