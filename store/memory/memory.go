// Package memory is a complete [store.Store] inside the process, for tests and
// for programs that run alone. It has etcd's semantics, history, compaction and
// leases included, and keeps nothing on disk.
//
// A Store runs no goroutine at rest and needs no closing. It works inside a
// testing/synctest bubble, where leases follow the bubble's clock.
package memory

import (
	"context"
	"fmt"
	"sync"

	"github.com/metacache/metacache/store"
)

// A Store is an in-memory [store.Store]. Make one with [New].
type Store struct {
	limits  store.Limits
	keep    int   // how many revisions automatic compaction leaves
	invalid error // why the options were refused, if they were

	mu       sync.Mutex // guards the fields below, and those of watchers and leases
	history  *history
	watchers map[*watcher]struct{} // those that have not ended
	leases   map[store.LeaseID]*lease
}

var _ store.Store = (*Store)(nil)

// An Option configures [New].
type Option struct{ apply func(*Store) }

// WithLimits sets how much one commit may hold. MaxOps and MaxBytes must be positive,
// and the other fields zero. The default is that of etcd: 128 operations and about 1.5 MiB.
func WithLimits(limits store.Limits) Option {
	return Option{func(s *Store) { s.limits = limits }}
}

// WithHistory sets how many past revisions the store keeps, with the values
// that they replaced. Older ones are compacted as new ones are made. The number
// must be positive. The default is 100,000: lower it if large values change often.
func WithHistory(revisions int) Option {
	return Option{func(s *Store) { s.keep = revisions }}
}

// New returns an empty store at revision 1. If an option is out of range, every
// read, commit, watch and lease fails with an error that names it.
func New(opts ...Option) *Store {
	s := &Store{
		limits:   store.Limits{MaxOps: 128, MaxBytes: 1536<<10 - 1024},
		keep:     100_000,
		history:  &history{compacted: 1, branch: new(branch)},
		watchers: make(map[*watcher]struct{}),
		leases:   make(map[store.LeaseID]*lease),
	}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(s)
		}
	}
	switch {
	case s.limits.MaxOps <= 0 || s.limits.MaxBytes <= 0:
		s.invalid = fmt.Errorf("memory: WithLimits(%+v): limits must be positive", s.limits)
	case s.limits != store.Limits{MaxOps: s.limits.MaxOps, MaxBytes: s.limits.MaxBytes}:
		s.invalid = fmt.Errorf("memory: WithLimits(%+v): only MaxOps and MaxBytes apply to this store", s.limits)
	case s.keep <= 0:
		s.invalid = fmt.Errorf("memory: WithHistory(%d): the number of revisions must be positive", s.keep)
	}
	return s
}

// Limits implements [store.Store].
func (s *Store) Limits() store.Limits { return s.limits }

// Compact discards the history before rev. Reads at rev still work; a watcher
// that has yet to yield an event at or before rev ends with [store.ErrCompacted].
//
// It fails with [store.ErrFutureRevision] if the store has not reached rev, and
// does nothing if that history is gone already.
func (s *Store) Compact(rev store.Revision) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if rev < 0 {
		return fmt.Errorf("memory: compaction at negative revision %d", rev)
	}
	if now := s.history.revision(); rev > now {
		return fmt.Errorf("memory: compaction at revision %d of %d: %w", rev, now, store.ErrFutureRevision)
	}
	s.history.compact(rev)
	return nil
}

// admit returns the error with which a call must fail before it does anything:
// that of the options, of the request's validation, or of the context.
func (s *Store) admit(ctx context.Context, validation error) error {
	switch {
	case s.invalid != nil:
		return s.invalid
	case validation != nil:
		return validation
	}
	return ctx.Err()
}
