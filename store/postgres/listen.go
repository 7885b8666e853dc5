package postgres

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/metacache/metacache/internal/backoff"
)

// listenerPing is how long the listener's connection may be silent before it is checked.
const listenerPing = 10 * time.Second

var errPooled = errors.New("a pooler stands in between")

// restartListenerLocked stops the listener, and starts another if there is a watcher.
func (s *Store) restartListenerLocked() {
	if s.mu.stopListener != nil {
		s.mu.stopListener()
		s.mu.stopListener = nil
	}
	s.listening.Store(false)
	if len(s.mu.watchers) > 0 {
		ctx, stop := context.WithCancel(s.life)
		s.mu.stopListener = stop
		s.spawnLocked(func() { s.keepListening(ctx) })
	}
}

// keepListening wakes the watchers whenever another client commits. Notifications only make
// them prompt: while there are none, they poll.
func (s *Store) keepListening(ctx context.Context) {
	for retry := backoff.Reconnect(); ; {
		err := s.listen(ctx, &retry)
		if errors.Is(err, errPooled) || retry.Wait(ctx) != nil {
			return
		}
	}
}

// listen returns when its connection fails. It never stops reading, since notifications
// that nobody reads fill a queue that the whole server shares.
func (s *Store) listen(ctx context.Context, retry *backoff.Backoff) error {
	conn, err := s.subscribe(ctx)
	if err != nil {
		return err
	}
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
		defer cancel()
		conn.Close(closing)
	}()
	retry.Reset()
	s.setListening(ctx, true)
	defer s.setListening(ctx, false)
	for {
		quiet, cancel := context.WithTimeout(ctx, listenerPing)
		n, err := conn.WaitForNotification(quiet)
		cancel()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, context.DeadlineExceeded):
			timed, cancel := context.WithTimeout(ctx, s.timeout)
			err = conn.Ping(timed)
			cancel()
		case err == nil && (n == nil || n.Payload != s.sender): // nil if the pool has a handler of its own
			s.wakeWatchers()
		}
		if err != nil {
			s.lostConnection.Store(new(time.Now()))
			return err
		}
	}
}

// subscribe takes a connection out of the pool for good, and has it listen.
func (s *Store) subscribe(ctx context.Context) (*pgx.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	pooled, err := s.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	l := link{conn: pooled.Conn().PgConn()}
	row, err := l.numbers(ctx, "SELECT "+s.quoted+".subscribe($1)", 1, 1, number(int64(l.conn.PID())))
	if err == nil && row[0][0] == 1 {
		return pooled.Hijack(), nil
	}
	pooled.Release()
	if err == nil {
		err = errPooled
	}
	return nil, err
}

// setListening does nothing once the listener has been stopped, since another may have begun.
func (s *Store) setListening(ctx context.Context, listening bool) {
	s.mu.Lock()
	if ctx.Err() == nil {
		s.listening.Store(listening)
	}
	s.mu.Unlock()
	s.wakeWatchers() // for what they missed, and to choose their next poll anew
}
