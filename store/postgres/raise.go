package postgres

import (
	"context"
	"fmt"

	"github.com/metacache/metacache/store"
)

// maxRaise leaves room for all later revisions.
const maxRaise = 1 << 62

// RaiseRevision makes the store's revision at least rev, so that every later commit has a higher
// one. It changes no key, and open caches go on. Call it when data moves here from a store with
// higher revisions, or fencing tokens would fall. It is safe to call again after any error.
func (s *Store) RaiseRevision(ctx context.Context, rev store.Revision) error {
	if err := s.admit(ctx, s.checkWritable()); err != nil {
		return err
	}
	if rev > maxRaise {
		return fmt.Errorf("postgres: %w: revision %d, and it can be raised only to %d", store.ErrTooLarge, rev, maxRaise)
	}
	return s.call(ctx, func(ctx context.Context, l link) error {
		answer, err := l.write(ctx, "raise_revision", 1, 1, number(rev))
		if err == nil {
			s.reached(store.Revision(answer[0][0]))
		}
		return err
	})
}
