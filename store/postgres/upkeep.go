package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/metacache/metacache/store"
)

// The Store that advanced the lease clock last comes back soonest, so it goes on doing so. The
// others only look, and take over if they find that the clock has stood still.
const leadingTick, idleTick = 200 * time.Millisecond, time.Second

// maxTick is the most by which one step advances the lease clock.
const maxTick = 2 * idleTick

// An upkeep advances the clock by which leases expire, ends those that have, and compacts the
// history. Every Store that may write runs one, from its first request on. See tick, in sql/5-upkeep.sql.
type upkeep struct {
	s *Store
	// The clock of this server was seen to show this reading, at this time.
	server  *server
	reading int64
	since   time.Time
	// extra is how much longer than the timeout it may take to end leases.
	extra time.Duration
}

func (s *Store) keepUp() {
	u := upkeep{s: s}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for due := time.Now(); ; {
		select {
		case <-s.life.Done():
			return
		case <-s.granted:
			if time.Until(due) <= leadingTick {
				continue
			}
			u.server = nil // the clock has not been running, or another Store runs it
		case <-timer.C:
		}
		delay := u.step()
		due = time.Now().Add(delay)
		timer.Reset(delay)
	}
}

// step does what is due, and returns the time until the next. It drops errors: the next step
// tries again, and the same outage or refusal reaches the program through its own calls.
func (u *upkeep) step() time.Duration {
	s, first := u.s, u.server == nil
	var answer [][]int64
	err := s.call(s.life, func(ctx context.Context, l link) (err error) {
		var elapsed time.Duration
		if u.server != nil && *u.server == *l.server {
			elapsed = time.Since(u.since)
		}
		// A long gap may be an outage, in which no owner could renew its lease.
		if elapsed > maxTick { // safeguard: pg-outage-spares-leases
			elapsed = maxTick
		}
		u.server = nil
		answer, err = l.write(ctx, "tick", 1, 6, number(u.reading), number(elapsed.Microseconds()), number(s.history.Microseconds()))
		if err == nil {
			u.server, u.reading, u.since = l.server, answer[0][1], time.Now()
		}
		return err
	})
	if err != nil {
		u.server = nil
		return idleTick
	}
	s.reached(store.Revision(answer[0][0]))
	leased, advanced, expired, overdue := answer[0][2] == 1, answer[0][3] == 1, answer[0][4] == 1, answer[0][5] == 1
	for expired {
		expired = u.endLeases()
	}
	compacted := overdue && u.compact()
	switch {
	case compacted:
		return 0
	case advanced, leased && first:
		return leadingTick
	}
	return idleTick
}

// endLeases reports whether it ended any. A lease's keys go in one statement, however many they
// are. If that outlasted the timeout each time, they would stay for ever, and the attempts would
// keep all writers out. So each attempt that runs out of time gives the next twice as much.
func (u *upkeep) endLeases() bool {
	timeout := u.s.timeout + u.extra
	ended, err := u.s.endLeases(u.s.life, timeout, 0)
	u.extra = 0
	if errors.Is(err, store.ErrUnavailable) { // safeguard: pg-large-lease-ends
		u.extra = 2*timeout - u.s.timeout
	}
	return ended > 0
}

// compact reports whether it discarded some history. It tries once, since the lease clock waits for it.
func (u *upkeep) compact() (did bool) {
	ctx, cancel := context.WithTimeout(u.s.life, u.s.timeout)
	defer cancel()
	_ = u.s.try(ctx, func(ctx context.Context, l link) error {
		answer, err := l.write(ctx, "compact", 1, 1, number(u.s.history.Microseconds()))
		did = err == nil && answer[0][0] == 1
		return err
	})
	return did
}
