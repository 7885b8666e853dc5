package cmdlog

import (
	"errors"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/backoff"
)

func newBackoff() *backoff.Backoff {
	return &backoff.Backoff{Min: 20 * time.Millisecond, Max: 10 * time.Second}
}

// transient reports whether a write that is safe to repeat may yet succeed.
func transient(err error) bool {
	return errors.Is(err, cache.ErrUnavailable) || errors.Is(err, cache.ErrUnknownOutcome) || errors.Is(err, cache.ErrStale)
}
