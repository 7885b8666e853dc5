package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/plan"
	"github.com/metacache/metacache/store/zookeeper/internal/tree"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// goodbyeTimeout is how long Close waits for the server to end the store's own session.
const goodbyeTimeout = 500 * time.Millisecond

// follow keeps the history up to date until the store is closed. ZooKeeper replays
// no events, so each connection has a new session and reads the whole tree.
func (s *Store) follow() {
	retry := backoff.Reconnect()
	for refused := false; ; {
		began := time.Now()
		err := s.followOnce()
		if s.life.Err() != nil {
			return
		}
		s.noteOutage(err)
		took := time.Since(began)
		if took > 10*retry.Max {
			retry.Reset()
		}
		pause := retry.Next()
		if refused && isRefusal(err) { // a large tree with an unreadable node must not be scanned without rest
			pause = max(pause, min(4*took, time.Minute))
		}
		refused = isRefusal(err)
		select {
		case <-time.After(pause):
		case <-s.life.Done():
			return
		}
	}
}

func (s *Store) noteOutage(err error) {
	s.mu.Lock()
	news := s.outage == nil || isRefusal(err) != isRefusal(s.outage)
	s.outage = err
	if isRefusal(err) {
		s.endEraLocked(err)
	}
	s.notifyLocked()
	s.mu.Unlock()
	if news {
		s.cfg.Logger.Warn("cannot follow ZooKeeper", slog.Any("cause", err))
	}
}

func (s *Store) endEraLocked(cause error) {
	s.era.ended, s.era = cause, new(era)
	if errors.Is(cause, store.ErrRestored) {
		s.restores++
	}
}

// followOnce runs one connection, and returns why it ended.
func (s *Store) followOnce() error {
	var l *link
	// Events that come before the scan are of no use, and may be from a server that
	// then fails to connect. Nobody has the link until it is set under the lock.
	onEvent := func(ev wire.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if l != nil {
			l.eventLocked(ev)
		}
	}
	conn, err := s.servers.connect(s.life, wire.Session{Timeout: s.cfg.Timeout}, onEvent, s.subscribe)
	if err != nil {
		return err
	}
	s.mu.Lock()
	l = newLink(s, conn)
	s.mu.Unlock()

	ctx, cancel := context.WithCancel(s.life)
	var rescanning sync.WaitGroup
	err = l.load(ctx)
	if err == nil {
		rescanning.Go(func() { l.rescanPeriodically(ctx) })
		err = l.run(ctx)
	}
	cancel()
	rescanning.Wait()

	if s.life.Err() != nil || isRefusal(err) {
		ctx, cancel := context.WithTimeout(context.Background(), goodbyeTimeout)
		defer cancel()
		_, _ = conn.Do(ctx, wire.CloseSession(), nil) // or else it expires
	}
	conn.Fail(err)
	conn.Close()
	s.servers.avoid(conn.server)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link = nil
	s.notifyLocked()
	return fmt.Errorf("%s: %w", s.cfg.Servers[conn.server], conn.Err())
}

// subscribe sets a new connection's watches, and brings its server up to date.
func (s *Store) subscribe(ctx context.Context, conn *wire.Conn) error {
	for _, top := range s.tops() {
		_, err := conn.Do(ctx, wire.WatchTree(top), nil)
		switch {
		case errors.Is(err, wire.Unimplemented):
			return refusal{errors.New("the server lacks persistent watches: ZooKeeper 3.6 or later is needed")}
		case errors.Is(err, wire.MarshallingError):
			return refusal{errors.New("the server cannot set persistent watches, as when zookeeper.watchManagerName is WatchManagerOptimized")}
		case err != nil:
			return err
		}
	}
	// Without this, a member that lags would look like a restore from backup.
	_, err := conn.Do(ctx, barrier(), nil)
	return err
}

// tops returns the nodes at and below which the store follows everything.
func (s *Store) tops() []string {
	if plan.Within(s.layout.Stamps, s.layout.Root) {
		return []string{s.layout.Root}
	}
	return []string{s.layout.Root, s.layout.Stamps}
}

// barrier returns a request whose reply comes after every write that anyone had
// completed. ZooKeeper's sync will not do: a leader without a quorum answers it.
func barrier() wire.Request { return new(wire.Multi).Request() }

// publishLocked adds a cut of l to the history.
func (s *Store) publishLocked(l *link, cut tree.Cut) {
	defer s.notifyLocked()
	if s.link == l {
		s.history.Apply(cut)
		return
	}
	l.breach = s.history.Replace(cut)
	if s.blind && errors.Is(l.breach, store.ErrRestored) { // an ACL explains it as well as a restore does
		l.breach = fmt.Errorf("%w: an ACL hid changes, or else the %s", store.ErrCompacted, l.breach.Error())
	}
	if l.breach != nil {
		s.endEraLocked(l.breach)
	}
	s.links++
	s.deletions++
	s.link, s.outage, s.blind = l, nil, false
}
