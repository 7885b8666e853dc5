package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper/internal/plan"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// A server logs the end of a session as one record, with the path of each of its nodes.
// It writes that record whatever its size. If it is well over jute.maxbuffer, followers
// cannot receive it, and no server that has it can start again (ZOOKEEPER-4306). So the
// store keeps count of what each lease holds.

// holdings are the nodes that a lease may have. Each commit adds its nodes before it is sent,
// whatever then becomes of it. Nothing is taken out until the holdings seem full; then the
// server says which nodes the session really has.
type holdings struct {
	paths map[string]bool
	bytes int // that paths take in the record
	// exactAt is the value of Store.deletions for which paths are exactly the server's, or zero.
	exactAt uint64
}

// recordBytes is what a node adds to the record: its path, and the path's length.
func recordBytes(path string) int { return len(path) + 4 }

func (h *holdings) add(paths []string) {
	for _, path := range paths {
		if !h.paths[path] {
			h.paths[path] = true
			h.bytes += recordBytes(path)
		}
	}
	h.exactAt = 0
}

// bytesAfter returns h's size after a commit.
func (h *holdings) bytesAfter(created, deleted []string) int {
	bytes := h.bytes
	for _, path := range created {
		if !h.paths[path] {
			bytes += recordBytes(path)
		}
	}
	for _, path := range deleted {
		if h.paths[path] {
			bytes -= recordBytes(path)
		}
	}
	return bytes
}

// sendIfRoom sends p, unless that could make the record of the session's end too large.
func (l *lease) sendIfRoom(ctx context.Context, planned *link, p *plan.Plan, multi wire.Request) (connection, *wire.Call, error) {
	if err := l.sending.Acquire(ctx, 1); err != nil {
		return connection{}, nil, err
	}
	defer l.sending.Release(1)
	conn, err := l.connect(ctx, false)
	if err != nil {
		return conn, nil, err
	}
	created, deleted := p.LeaseChanges()
	limit := l.s.layout.MaxRequest
	if !l.s.takesMaxRequest.Load() {
		limit = minMaxRequest
	}
	if l.held.bytesAfter(created, deleted) > limit {
		if err := l.recount(ctx, conn); err != nil {
			return conn, nil, err
		}
	}
	bytes := l.held.bytesAfter(created, deleted)
	if bytes > l.s.layout.MaxRequest {
		return conn, nil, fmt.Errorf("%w: with %.100q the keys of session %#x would take %d bytes, and ZooKeeper can log the end of a session only up to %d (Config.MaxRequestBytes); use another session",
			store.ErrTooLarge, created[0], uint64(l.session.ID), bytes, l.s.layout.MaxRequest)
	}
	if err := l.s.checkMaxRequest(ctx, bytes); err != nil {
		return conn, nil, err
	}
	if err := l.checkHistory(ctx, conn, planned); err != nil {
		return conn, nil, err
	}
	l.held.add(created)
	return conn, conn.Send(multi, nil), nil
}

// recount makes l.held exact. The server answers only after the commits that were sent on
// conn, and [lease.confirm] has shut out those that were sent on earlier connections.
func (l *lease) recount(ctx context.Context, conn connection) error {
	s := l.s
	if err := s.sync(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	deletions := s.deletions
	s.mu.Unlock()
	if l.held.exactAt == deletions { // so a caller that keeps trying does not fetch the list each time
		return nil
	}
	_, err := conn.Do(ctx, barrier(), nil) // conn's server may be behind the link's
	var r wire.Reply
	if err == nil {
		r, err = conn.Do(ctx, wire.GetEphemerals(), nil)
	}
	switch {
	case err == nil:
		l.held = holdings{paths: map[string]bool{}}
		l.held.add(r.Paths)
		l.held.exactAt = deletions
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, wire.Unimplemented):
		return fmt.Errorf("%w: the session may be full, and the server cannot list its nodes", store.ErrTooLarge)
	}
	conn.Fail(err)
	return errReplan
}

// checkMaxRequest returns nil if the servers can read back a record of size bytes, which is at
// most Config.MaxRequestBytes. No server tells its jute.maxbuffer, and a setting above it would
// do lasting harm. So before its first large record, the store sends a request of that size.
func (s *Store) checkMaxRequest(ctx context.Context, size int) error {
	if size <= minMaxRequest || s.takesMaxRequest.Load() {
		return nil
	}
	if err := s.probing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.probing.Release(1)
	const tries = 2 // a connection may be lost for another reason
	for hangUps := 0; !s.takesMaxRequest.Load(); {
		if hangUps == tries {
			return fmt.Errorf("%w: the server hangs up on a request of %d bytes, so Config.MaxRequestBytes is over its jute.maxbuffer, and it might not read back a record of %d",
				store.ErrTooLarge, s.cfg.MaxRequestBytes, size)
		}
		conn, err := s.openSession(ctx, wire.Session{Timeout: s.cfg.Timeout}, nil)
		if err != nil {
			return err
		}
		_, err = conn.Do(ctx, wire.PaddedPing(s.cfg.MaxRequestBytes), nil)
		conn.endSession(ctx)
		switch {
		case err == nil:
			s.takesMaxRequest.Store(true)
		case ctx.Err() != nil:
			return ctx.Err()
		case !errors.Is(err, os.ErrDeadlineExceeded):
			hangUps++
		}
	}
	return nil
}
