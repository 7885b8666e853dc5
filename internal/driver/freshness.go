package driver

import (
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// ErrStale is cache.ErrStale.
var ErrStale = errors.New("cache is stale")

// freshness is the part of a status that turns the time of the last confirmation
// into the head's Stale flag, so that a hit reads no clock.
type freshness struct {
	confirmedAt time.Time
	lastFailure error // since then
	expiry      *time.Timer
}

// confirmed records that the cache reflects every write made before a time.
func (s *status) confirmed(asOf time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.confirmedLocked(asOf)
	s.noteRecoveryLocked()
}

func (s *status) confirmedLocked(asOf time.Time) {
	if asOf.After(s.confirmedAt) {
		s.confirmedAt, s.lastFailure = asOf, nil
		s.updateStaleLocked()
	}
}

// updateStaleLocked sets the Stale flag, and arranges to look again when it is due.
func (s *status) updateStaleLocked() {
	if s.stopped {
		return
	}
	left := s.config.MaxStaleness - time.Since(s.confirmedAt)
	if stale := left <= 0; stale != s.state.Head().Stale {
		if s.state.SetStale(stale); stale {
			s.recordLocked("stale", slog.LevelWarn, "cache is stale", s.staleErrorLocked())
		}
	}
	switch {
	case left <= 0:
	case s.expiry != nil:
		s.expiry.Reset(left)
	default:
		s.expiry = time.AfterFunc(left, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.updateStaleLocked()
		})
	}
}

// staleError returns ErrStale, with its cause if one is known.
func (s *status) staleError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.staleErrorLocked()
}

func (s *status) staleErrorLocked() error {
	if s.confirmedAt.IsZero() {
		return s.offlineErrorLocked()
	}
	age := time.Since(s.confirmedAt).Round(time.Millisecond)
	if s.lastFailure == nil {
		return fmt.Errorf("%w: last confirmed %v ago", ErrStale, age)
	}
	return fmt.Errorf("%w: last confirmed %v ago: %w", ErrStale, age, s.lastFailure)
}

func (s *status) lastConfirmed() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.confirmedAt
}

// blame records a failure to reach the store, for staleError to name.
func (s *status) blame(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastFailure = err
}
