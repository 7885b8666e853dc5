package zookeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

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

// endSession closes c and its session. If the server does not hear of that, the session expires.
func (c connection) endSession(ctx context.Context) {
	_, _ = c.Do(ctx, wire.CloseSession(), nil)
	c.Close()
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
	var failures failures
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
		failures = append(failures, fmt.Errorf("%s: %w", e.cfg.Servers[server], err))
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			<-ctx.Done() // a dialer heeds the deadline by a timer of its own, which may fire first
		}
		if ctx.Err() != nil {
			return connection{}, delayed{ctx.Err(), failures.Error()}
		}
		refused = refused && refuses(err)
	}
	if refused {
		return connection{}, refusal{failures}
	}
	return connection{}, errors.New(failures.Error()) // a refusal by only some servers must not match
}

// refuses reports whether a server that failed with err will do so until a setting is changed.
func refuses(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || isRefusal(err) || errors.Is(err, wire.AuthFailed) || errors.Is(err, wire.AuthRequired) || errors.Is(err, wire.ErrNotResumed)
}

// failures has the error of each server that was tried.
type failures []error

func (f failures) Unwrap() []error { return f }

func (f failures) Error() string {
	return strings.ReplaceAll(errors.Join(f...).Error(), "\n", "; ")
}

// explain adds the usual causes to the failure of a handshake. A server gives no reason.
func (e *ensemble) explain(err error) error {
	const busy = "this host has reached its maxClientCnxns (a store takes one connection, and one for each session), or it has no quorum"
	op, _ := errors.AsType[*net.OpError](err)
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || op != nil && op.Op != "dial" && !op.Timeout() ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) // these two may come before the dial returns
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case hungUp && e.cfg.TLS == nil:
		return fmt.Errorf("%w; a server hangs up when %s, or the port needs Config.TLS", err, busy)
	case hungUp:
		return fmt.Errorf("%w; a server hangs up when %s, or the port is not its secureClientPort, or it wants a client certificate that Config.TLS lacks", err, busy)
	case notTLS, errors.Is(err, wire.ErrProtocol):
		return fmt.Errorf("%w; check that the port is ZooKeeper's clientPort, or with Config.TLS its secureClientPort", err)
	}
	return err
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
		return nil, e.explain(err)
	}
	conn, err := wire.Open(ctx, socket, session, e.cfg.silence(), onEvent)
	if err != nil {
		return nil, fmt.Errorf("no session: %w", e.explain(err))
	}
	for _, l := range e.cfg.logins() {
		if err == nil {
			_, err = conn.Do(ctx, wire.Digest(l.user, l.password), nil)
		}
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
