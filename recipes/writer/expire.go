package writer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/metacache/metacache/cache"
)

// Expire retires the writers that have been idle for at least idle, and returns
// how many. Nothing expires by the clock alone: a writer is live on every replica
// until this write, and expired on every replica after it. Run it now and then,
// from one process or several.
//
// An expired writer's new batches fail with [ErrExpired], while its old ones are
// still duplicates. If it stays expired for idle again, Expire deletes its record,
// and all its batches fail with ErrExpired. A record that cannot be decoded is
// left alone, and reported once the others are done.
func (r *Registry) Expire(ctx context.Context, idle time.Duration) (int, error) {
	if idle <= 0 {
		return 0, fmt.Errorf("writer: expire: the idle time, %v, must be positive", idle)
	}
	expired := 0
	var errs []error
	for e, err := range r.writers.Scan(ctx, "") {
		if err != nil {
			errs = append(errs, err)
			continue
		}
		s := stateOf(e)
		switch {
		case time.Since(s.Active) < idle:
		case s.Expired:
			_, err = r.writers.Delete(ctx, e.Key(), cache.IfUnchanged(e))
		default:
			s.Expired, s.Active = true, now()
			if _, err = r.writers.Put(ctx, e.Key(), s, cache.IfUnchanged(e)); err == nil {
				expired++
			}
		}
		if err != nil && !errors.Is(err, cache.ErrConflict) { // a conflict means that it is not idle
			errs = append(errs, err)
			break
		}
	}
	if len(errs) > 0 {
		return expired, fmt.Errorf("writer: expire: %w", errors.Join(errs...))
	}
	return expired, nil
}
