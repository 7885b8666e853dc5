package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
)

// A request is one use of a connection. It is made again if it returns an outage.
type request func(context.Context, link) error

// A request fails with an internal error if a restore drops a table that it was about to open.
// One that does so this often has met damage, which the caller must hear of.
const maxInternalErrors = 4

// call makes a request until it succeeds or is refused, or the timeout has passed.
func (s *Store) call(ctx context.Context, req request) error {
	return s.callWithin(ctx, s.timeout, req)
}

func (s *Store) callWithin(ctx context.Context, timeout time.Duration, req request) error {
	timed, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	internalErrors := 0
	for retry := backoff.Resend(); ; {
		err := s.try(timed, req)
		if err == nil {
			s.outage.Store(nil)
			return nil
		}
		if sqlState(err) == codeInternal {
			internalErrors++
		}
		if timed.Err() == nil && (!s.isOutage(err) || internalErrors == maxInternalErrors) {
			return s.refusal(err)
		}
		if timed.Err() == nil {
			s.outage.Store(&err)
		}
		if retry.Wait(timed) != nil {
			return s.gaveUp(ctx, err)
		}
	}
}

// gaveUp returns the error of a call that had no effect, and has no time left.
func (s *Store) gaveUp(ctx context.Context, cause error) error {
	switch {
	case s.life.Err() != nil:
		return errClosed
	case ctx.Err() != nil:
		return fmt.Errorf("postgres: %w", ctx.Err())
	}
	if outage := s.outage.Load(); outage != nil { // which says more than that the time ran out
		cause = *outage
	}
	if pool := s.pool.Stat(); pool.AcquiredConns() >= pool.MaxConns() {
		cause = fmt.Errorf("%w (every connection of the pool is in use)", cause)
	}
	// The cause is only quoted, since it may match the error of a context that is not the caller's.
	return fmt.Errorf("postgres: %w after %v: %s", store.ErrUnavailable, s.timeout, cause.Error())
}

// poolPingsAfter is how long a connection must have been idle for the pool to check it.
const poolPingsAfter = time.Second

// try makes a request on one connection. If that leads to a server that s does not know,
// the request has no effect. try then meets the server, and makes the request again.
func (s *Store) try(ctx context.Context, req request) (err error) {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	l := link{conn: conn.Conn().PgConn(), server: s.server.Load(), quoted: s.quoted}
	defer func() {
		if errors.Is(err, errStandby) || sqlState(err) == codeReadOnly { // safeguard: pg-demoted-server-is-left
			l.conn.Close(ctx) // a new connection may lead to the primary
		} else if l.conn.IsClosed() && ctx.Err() == nil {
			s.lostConnection.Store(new(time.Now()))
		}
		conn.Release()
	}()
	// Connections tend to break together, and a commit that is sent on a broken one has an
	// unknown outcome. So check those that the pool would not.
	if lost := s.lostConnection.Load(); lost != nil && time.Since(*lost) < poolPingsAfter {
		if err := l.conn.Ping(ctx); err != nil {
			return err
		}
	}
	if l.server != nil && !s.lateAnswer.Load() {
		if err := req(ctx, l); !isStrange(err) {
			return err
		}
	}
	if l.server, err = s.meet(ctx, l); err != nil {
		return err
	}
	return req(ctx, l)
}
