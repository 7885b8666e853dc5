package follow

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// ErrStale is cache.ErrStale.
var ErrStale = errors.New("cache is stale")

// freshness is the part of a machine that decides whether the cache is stale. It turns
// time into a flag, so that a hit reads no clock.
type freshness struct {
	// confirmedAt is a time before which the cache has every write. It is zero until the
	// store has answered.
	confirmedAt time.Time
	stale       bool
	lastFailure error // since confirmedAt; during a refusal, of a task since the newest watch began
	refusal     error // why the store is refused, if it is
	unanswered  error // why the last confirmation during that refusal got no answer, if it got none
	trouble     error // the first cause that was reported since the cache was last live and fresh
}

// ConfirmedAt returns a time before which the cache, or else its checkpoint, has every
// write. It is zero if there is none.
func (m *Machine) ConfirmedAt() time.Time {
	if m.confirmedAt.IsZero() && m.phase != Connecting {
		return m.config.Saved.Confirmed
	}
	return m.confirmedAt
}

func (m *Machine) confirm(asOf time.Time) {
	if asOf.After(m.confirmedAt) {
		m.confirmedAt, m.lastFailure = asOf, nil
	}
	m.updateStale()
	m.reportRecovery()
}

// unconfirmed keeps the cause of a failed confirmation, for [Machine.StaleError].
func (m *Machine) unconfirmed(cause error) {
	switch {
	case m.refusal == nil:
		m.lastFailure = cause
	case errors.Is(cause, ErrStale): // a store has answered, and is refused
		m.unanswered = nil
	default:
		m.unanswered = cause
	}
}

func (m *Machine) reportRecovery() {
	if m.trouble != nil && m.phase == Live && !m.stale {
		m.do(Report{Recovered, m.trouble})
		m.trouble = nil
	}
}

// updateStale sets the flag, and has the timer fire when it is next due to change.
func (m *Machine) updateStale() {
	expiry := m.confirmedAt.Add(m.config.MaxStaleness)
	if stale := !m.now.Before(expiry); stale != m.stale { // safeguard: unconfirmed-cache-goes-stale
		m.stale = stale
		m.do(SetStale{stale})
		if stale {
			m.report(BecameStale, m.StaleError(m.now))
		}
	}
	if !m.stale {
		m.do(SetTimer{expiry})
	}
}

func (m *Machine) report(change Change, cause error) {
	if m.trouble == nil {
		m.trouble = cause
	}
	m.do(Report{change, cause})
}

// StaleError returns ErrStale, with its cause if one is known.
func (m *Machine) StaleError(now time.Time) error {
	since := func(t time.Time) time.Duration { return now.Sub(t).Round(time.Millisecond) }
	saved := m.config.Saved
	var err error
	switch {
	case m.refusal != nil:
		if failure := cmp.Or(m.unanswered, m.lastFailure); failure != nil {
			// The right store may be back, and kept out by this. It is only quoted, since the refusal stands.
			return fmt.Errorf("%w: %w. A recent request to the store failed: %s", ErrStale, m.refusal, failure.Error())
		}
		return fmt.Errorf("%w: %w", ErrStale, m.refusal)
	case !m.confirmedAt.IsZero():
		err = fmt.Errorf("%w: last confirmed %v ago", ErrStale, since(m.confirmedAt))
	case saved.Revision == 0:
		err = fmt.Errorf("%w: it is offline, with no checkpoint", ErrStale)
	default:
		err = fmt.Errorf("%w: it is offline, with a checkpoint of revision %d, written %v ago", ErrStale, saved.Revision, since(saved.Written))
	}
	if m.lastFailure != nil {
		err = fmt.Errorf("%w: %w", err, m.lastFailure)
	}
	return err
}
