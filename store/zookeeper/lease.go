package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/recheck"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/plan"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// A lease is a session of its own, and its keys are that session's ephemeral nodes.
// It is pinged only for a commit, so it expires unless it is renewed or written to.
type lease struct {
	s       *Store
	session wire.Session
	// A commit holds one unit of inUse. A renewal takes them all, since replacing
	// the connection would leave the outcome of a commit on it unknown.
	inUse      *semaphore.Weighted
	connecting *semaphore.Weighted // held while conn is checked or replaced
	conn       connection          // written with both connecting and s.mu held
	sending    *semaphore.Weighted // guards held, and is kept until the commit that changed it is sent
	held       holdings
	checked    *wire.Conn // the last that passed checkHistory; guarded by sending
	abandoned  time.Time  // when the servers first would not resume the session; guarded by connecting
}

const allUnits = math.MaxInt32

// Lease implements [store.Store]. A lease is a ZooKeeper session with a connection of
// its own, and only the Store that granted it knows it. The server's settings bound
// its time to live, by default to between 2 and 20 ticks: a shorter one is raised,
// and a longer one refused. [store.Limits.MaxLeaseBytes] bounds its keys.
func (s *Store) Lease(ctx context.Context, req store.LeaseRequest) (granted store.Lease, err error) {
	err = s.call(ctx, "lease", func(ctx context.Context) error {
		if err := req.Validate(); err != nil {
			return err
		}
		if req.Op == store.Grant {
			granted, err = s.grant(ctx, req.TTL)
			return err
		}
		l, err := s.findLease(req.ID)
		if err != nil {
			return err
		}
		var ttl time.Duration
		if req.Op == store.Renew {
			ttl, err = l.renew(ctx)
		} else {
			err = l.revoke(ctx)
		}
		if err == nil {
			granted = store.Lease{ID: req.ID, TTL: ttl}
		}
		return err
	})
	return granted, err
}

func (s *Store) findLease(id store.LeaseID) (*lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.leases[id]; l != nil {
		return l, nil
	}
	return nil, fmt.Errorf("%w: session %#x has ended, or is not this store's", store.ErrLeaseNotFound, uint64(id))
}

// openSession connects to any server, trying until ctx ends or the store is closed.
func (s *Store) openSession(ctx context.Context, session wire.Session, prepare func(context.Context, *wire.Conn) error) (connection, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	var last error // of an attempt that ctx did not cut short
	for retry := backoff.Resend(); ; {
		conn, err := s.servers.connect(ctx, session, nil, prepare)
		_, late := errors.AsType[delayed](err)
		switch {
		case late && last != nil:
			return conn, delayed{ctx.Err(), last.Error()}
		case err == nil, late, isRefusal(err), errors.Is(err, wire.SessionExpired):
			return conn, err
		}
		last = err
		if err := retry.Wait(ctx); err != nil {
			return conn, delayed{err, last.Error()}
		}
	}
}

func (s *Store) grant(ctx context.Context, ttl time.Duration) (store.Lease, error) {
	if err := recheck.Err(ctx); err != nil {
		return store.Lease{}, err
	}
	l, err := s.startLease(ctx, ttl)
	if err != nil {
		return store.Lease{}, err
	}
	// A server that cannot resume a session is better refused now than at the first renewal.
	if !s.resumesSessions.Load() {
		if _, err := l.connect(ctx, true); err != nil {
			_ = l.forget() // it has no keys, and expires
			if errors.Is(err, store.ErrLeaseNotFound) {
				return store.Lease{}, fmt.Errorf("%w: the new session expired at once", store.ErrUnavailable)
			}
			return store.Lease{}, err
		}
		s.resumesSessions.Store(true)
	}
	return store.Lease{ID: store.LeaseID(l.session.ID), TTL: l.session.Timeout}, nil
}

// startLease starts a session, and adds it to the store's leases.
func (s *Store) startLease(ctx context.Context, ttl time.Duration) (*lease, error) {
	for {
		conn, err := s.openSession(ctx, wire.Session{Timeout: ttl}, nil)
		if err != nil {
			return nil, err
		}
		l := &lease{
			s: s, session: conn.Session(), conn: conn, held: holdings{paths: map[string]bool{}},
			inUse: semaphore.NewWeighted(allUnits), connecting: semaphore.NewWeighted(1), sending: semaphore.NewWeighted(1),
		}
		id := store.LeaseID(l.session.ID)
		s.mu.Lock()
		earlier := s.leases[id]
		switch {
		case l.session.Timeout < ttl:
			err = fmt.Errorf("a time to live of %v is more than the server grants: its maxSessionTimeout is %v", ttl, l.session.Timeout)
		case s.leases == nil:
			err = store.ErrClosed
		case earlier == nil:
			s.leases[id] = l
			s.mu.Unlock()
			return l, nil
		}
		s.mu.Unlock()
		conn.endSession(ctx)
		if err != nil {
			return nil, err
		}
		// A server numbers sessions from its machine's uptime, so after a reboot it may repeat
		// an id. The earlier lease's owner, who has yet to revoke it, must not end another's.
	}
}

// renew resumes the session on a new connection, which the leader hears of at once.
// Of a ping, a follower tells the leader only later, or never if it dies first.
func (l *lease) renew(ctx context.Context) (time.Duration, error) {
	// The lease matters more than the outcome of a commit that hangs.
	patience, cancel := context.WithTimeout(ctx, l.session.Timeout/6)
	defer cancel()
	err := l.inUse.Acquire(patience, allUnits)
	if err == nil {
		defer l.inUse.Release(allUnits)
	}
	conn, err := l.connect(ctx, true)
	if errors.Is(err, wire.ErrNotResumed) { // its keys are about to expire
		return 0, fmt.Errorf("%w: %w", store.ErrLeaseNotFound, err)
	} else if err != nil {
		return 0, err
	}
	return conn.Session().Timeout, nil
}

// connect returns a connection of the session: a new one if asked, or if the last has ended.
func (l *lease) connect(ctx context.Context, anew bool) (connection, error) {
	if err := l.connecting.Acquire(ctx, 1); err != nil {
		return connection{}, err
	}
	defer l.connecting.Release(1)
	if !anew && l.conn.Err() == nil {
		return l.conn, nil
	}
	l.conn.Close()
	conn, err := l.s.openSession(ctx, l.session, l.confirm)
	if errors.Is(err, wire.ErrNotResumed) && l.abandoned.IsZero() {
		l.abandoned = time.Now()
	}
	// Such a server never says that the session has expired, so only the clock can tell.
	if errors.Is(err, wire.SessionExpired) || errors.Is(err, wire.ErrNotResumed) && time.Since(l.abandoned) > 2*l.session.Timeout {
		return conn, l.forget()
	} else if err != nil {
		return conn, err
	}
	l.abandoned = time.Time{}
	l.s.mu.Lock()
	l.conn = conn
	gone := l.s.leases[store.LeaseID(l.session.ID)] != l
	l.s.mu.Unlock()
	if gone { // revoked, or the store is closed
		return conn, l.forget()
	}
	return conn, nil
}

// confirm proves that the leader which has just renewed the session still had a
// quorum. A deposed one renews it too, while its successor is already counting down.
func (l *lease) confirm(ctx context.Context, conn *wire.Conn) error {
	var m wire.Multi
	m.Check(l.s.layout.Root, wire.AnyVersion) // the session is checked before the node
	r, err := conn.Do(ctx, m.Request(), nil)
	if _, code := r.Failure(); code == wire.SessionExpired || code == wire.SessionMoved {
		return code
	}
	return err
}

// checkHistory returns errReplan unless conn leads to the history in which a commit was planned.
// A backup may have the session, so resuming it shows nothing. But no connection outlasts a
// restore, so it is enough that the link has answered since conn was made.
func (l *lease) checkHistory(ctx context.Context, conn connection, planned *link) error {
	if l.checked != conn.Conn {
		if _, err := planned.conn.Do(ctx, wire.Ping(), nil); err != nil {
			return cmp.Or(ctx.Err(), errReplan)
		}
		l.checked = conn.Conn
	}
	if planned.conn.Err() != nil { // it may be a later link that answered
		return errReplan
	}
	return nil
}

func (l *lease) revoke(ctx context.Context) error {
	for sent := false; ; sent = true {
		conn, err := l.connect(ctx, false)
		if sent && errors.Is(err, store.ErrLeaseNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		_, err = conn.Do(ctx, wire.CloseSession(), nil)
		if err == nil {
			_ = l.forget() // the caller knows
			return nil
		}
		conn.Fail(err)
		l.s.servers.avoid(conn.server)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// forget drops a lease that has ended, and returns the error that says so.
func (l *lease) forget() error {
	l.s.mu.Lock()
	delete(l.s.leases, store.LeaseID(l.session.ID))
	l.s.mu.Unlock()
	l.disconnect()
	return fmt.Errorf("%w: session %#x has ended", store.ErrLeaseNotFound, uint64(l.session.ID))
}

func (l *lease) disconnect() {
	l.s.mu.Lock()
	conn := l.conn
	l.s.mu.Unlock()
	conn.Close()
}

// commitOnLease sends p, once, in the session of its lease.
func (s *Store) commitOnLease(ctx context.Context, planned *link, p *plan.Plan) (wire.Reply, error) {
	l, err := s.findLease(p.Lease)
	if err != nil {
		return wire.Reply{}, err
	}
	if err := l.inUse.Acquire(ctx, 1); err != nil {
		return wire.Reply{}, err
	}
	defer l.inUse.Release(1)
	multi := p.Multi.Request()
	conn, call, err := l.sendIfRoom(ctx, planned, p, multi)
	if err != nil {
		return wire.Reply{}, err
	}
	r, err := call.Wait(ctx)
	if err != nil {
		return r, unanswered(err, multi)
	}
	switch _, code := r.Failure(); code {
	case wire.SessionExpired:
		return r, l.forget()
	case wire.SessionMoved:
		conn.Fail(code)
		return r, errReplan
	}
	return r, nil
}
