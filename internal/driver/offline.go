package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
)

// Saved describes the checkpoint that an offline start serves. It is zero if there is none.
type Saved struct {
	Cluster   string
	Revision  store.Revision
	Confirmed time.Time
	Written   time.Time
}

// StartOrGoOffline is Start, unless the store gives no answer within wait. Then the
// state is stale at the revision that was saved, and the follower connects when it can.
func (f *Follower) StartOrGoOffline(ctx context.Context, wait time.Duration, saved Saved) error {
	patient, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	cause := fmt.Errorf("%w: no answer within %v", store.ErrUnavailable, wait)
	for retry := (backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}); patient.Err() == nil; _ = retry.Wait(patient) {
		w, err := f.reload(patient, nil)
		switch {
		case err == nil:
			return f.follow(ctx, w)
		case errors.Is(err, store.ErrUnavailable):
			cause = err
		case patient.Err() == nil: // a refusal is an answer
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	f.cluster.Store(&saved.Cluster)
	f.status.offline(saved, cause)
	f.goroutines.Go(func() {
		if w := f.reconnect(&backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}, cause); w != nil {
			f.run(w)
		}
	})
	f.goroutines.Go(f.keepConfirmed)
	return nil
}

// Cluster returns the identity of the store that the state is from, if it has one.
func (f *Follower) Cluster() string {
	if cluster := f.cluster.Load(); cluster != nil {
		return *cluster
	}
	return ""
}

// offline records an offline start.
func (s *status) offline(saved Saved, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state.StartOffline(saved.Revision)
	s.phase, s.saved, s.lastFailure = Offline, saved, cause
	s.recordLocked("offline", slog.LevelWarn, "cache is offline", s.staleErrorLocked())
}

func (s *status) offlineErrorLocked() error {
	from := "no checkpoint"
	if s.saved.Revision != 0 {
		from = fmt.Sprintf("a checkpoint of revision %d, written %v ago", s.saved.Revision, time.Since(s.saved.Written).Round(time.Millisecond))
	}
	return fmt.Errorf("%w: it is offline, with %s: %w", ErrStale, from, cmp.Or(s.lastFailure, store.ErrUnavailable))
}
