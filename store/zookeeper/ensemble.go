package zookeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"

	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// A refusal is a failure that trying again will not mend until someone changes a
// setting or an ACL. Calls fail with it at once.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func isRefusal(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}

// An ensemble chooses servers. All of a store's connections prefer the same one,
// so what one of them learns of a dead server spares the others the wait.
type ensemble struct {
	cfg       Config
	preferred atomic.Int64 // an index into cfg.Servers
}

// A connection is a [wire.Conn] that knows its server.
type connection struct {
	*wire.Conn
	server int64
}

func newEnsemble(cfg Config) *ensemble {
	e := &ensemble{cfg: cfg}
	e.preferred.Store(rand.Int64N(int64(len(cfg.Servers)))) // spreads a fleet over the members
	return e
}

// avoid moves the preference on, if it is for server.
func (e *ensemble) avoid(server int64) {
	e.preferred.CompareAndSwap(server, (server+1)%int64(len(e.cfg.Servers)))
}

// connect tries each server once, until one takes the session and passes prepare.
// Its error is [wire.SessionExpired] if a server says so, and a refusal if all refuse.
func (e *ensemble) connect(ctx context.Context, session wire.Session, onEvent func(wire.Event), prepare func(context.Context, *wire.Conn) error) (connection, error) {
	var failures []string
	first, n, refused := e.preferred.Load(), int64(len(e.cfg.Servers)), true
	for i := range n {
		server := (first + i) % n
		conn, err := e.open(ctx, e.cfg.Servers[server], session, onEvent, prepare)
		if err == nil {
			return connection{conn, server}, nil
		} else if session.ID != 0 && errors.Is(err, wire.SessionExpired) {
			return connection{}, wire.SessionExpired
		}
		e.avoid(server)
		failures = append(failures, fmt.Sprintf("%s: %v", e.cfg.Servers[server], err))
		if ctx.Err() != nil {
			return connection{}, delayed{ctx.Err(), strings.Join(failures, "; ")}
		}
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		refused = refused && (untrusted || isRefusal(err) || errors.Is(err, wire.AuthFailed) || errors.Is(err, wire.AuthRequired))
	}
	err := errors.New(strings.Join(failures, "; "))
	if refused {
		err = refusal{err}
	}
	return connection{}, err
}

func (e *ensemble) open(ctx context.Context, addr string, session wire.Session, onEvent func(wire.Event), prepare func(context.Context, *wire.Conn) error) (*wire.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, e.cfg.silence())
	defer cancel()
	dial := new(net.Dialer).DialContext
	if e.cfg.TLS != nil {
		dial = (&tls.Dialer{Config: e.cfg.TLS}).DialContext
	}
	socket, err := dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	conn, err := wire.Open(ctx, socket, session, e.cfg.silence(), onEvent)
	if err != nil {
		return nil, fmt.Errorf("no session: %w", err)
	}
	if e.cfg.Username != "" {
		_, err = conn.Do(ctx, wire.Digest(e.cfg.Username, e.cfg.Password), nil)
	}
	if err == nil && prepare != nil {
		err = prepare(ctx, conn)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
