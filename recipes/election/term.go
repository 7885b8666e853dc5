package election

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/metacache/metacache/cache"
)

var (
	errRemoved  = fmt.Errorf("%w: the candidate's key was deleted", cache.ErrSessionLost)
	errResigned = errors.New("resigned")
)

// A Term is one spell of leading, or of holding a lock.
type Term struct {
	entry *cache.Entry[[]byte]
	// Each campaign has a session of its own. Closing it withdraws the candidate
	// for good, even if the write that enters it is still on its way.
	session *cache.Session
	ctx     context.Context
	end     context.CancelCauseFunc
	done    chan struct{}
	err     error // of giving up the place; set before done is closed
}

// Campaign joins the queue under a name, such as an address, and waits to win.
// ctx bounds the wait only. If it fails, the candidate has left the queue, or
// will when its time to live runs out. A candidate that loses its place fails
// with [cache.ErrSessionLost].
func (e *Election) Campaign(ctx context.Context, name string) (*Term, error) {
	return e.campaign(ctx, name, func() {})
}

// Lock waits for the lock at prefix; [Term.Resign] releases it. It is a
// campaign in an election that lasts as long as the term. Locks are not reentrant.
func Lock(ctx context.Context, c *cache.Cache, prefix string, opts ...Option) (*Term, error) {
	e, err := Open(ctx, c, prefix, opts...)
	if err != nil {
		return nil, err
	}
	t, err := e.campaign(ctx, "", func() { e.Close() })
	if err != nil {
		e.Close()
	}
	return t, err
}

func (e *Election) campaign(ctx context.Context, name string, afterTerm func()) (*Term, error) {
	session, err := e.c.NewSession(ctx, e.ttl)
	if err != nil {
		return nil, fmt.Errorf("election: campaign: %w", err)
	}
	t := &Term{session: session, done: make(chan struct{})}
	if t.entry, err = e.queue(ctx, session, name); err != nil {
		_ = session.Close() // it expires otherwise
		return nil, fmt.Errorf("election: campaign: %w", err)
	}
	t.ctx, t.end = context.WithCancelCause(session.Context())
	go func() {
		defer close(t.done)
		defer afterTerm()
		t.end(e.await(t.ctx, t.entry, func(cache.View[[]byte]) bool { return false }))
		// A lost session keeps its place for what is left of its time, so that
		// the leader's work can stop.
		if session.Err() == nil {
			t.err = session.Close()
		}
	}()
	return t, nil
}

// queue enters a candidate, and returns its entry once it is first.
func (e *Election) queue(ctx context.Context, session *cache.Session, name string) (*cache.Entry[[]byte], error) {
	key := rand.Text()
	data, err := candidateCodec.Encode(key, candidate{Name: name}, nil)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(session.Context(), cancel)()
	own, err := e.candidates.Create(ctx, key, data, cache.WithSession(session))
	if err == nil {
		err = e.await(ctx, own, func(view cache.View[[]byte]) bool {
			first, _ := earliest(view.All())
			return first != nil && first.Key() == key
		})
	}
	if lost := session.Err(); lost != nil {
		return nil, lost
	}
	return own, err
}

// await returns nil once done accepts the candidates, and an error if own is no
// longer among them. Being first in the queue means nothing without that check.
func (e *Election) await(ctx context.Context, own *cache.Entry[[]byte], done func(cache.View[[]byte]) bool) error {
	for view, err := range e.views(ctx) {
		if err != nil {
			return err
		}
		if now, err := view.Get(own.Key()); err != nil || now.Created() != own.Created() {
			return errRemoved
		}
		if done(view) {
			break
		}
	}
	return nil
}

// Context returns a context that ends with the term. If the store cannot be
// reached, it ends before another candidate can win, unless this process is
// paused. [Term.Err] says why it ended.
func (t *Term) Context() context.Context { return t.ctx }

// Err returns nil during the term, and afterwards an error that matches [ErrDeposed].
func (t *Term) Err() error {
	_ = t.session.Err() // reads the clock, and ends the context if it is late
	if cause := context.Cause(t.ctx); cause != nil {
		return fmt.Errorf("%w: %w", ErrDeposed, cause)
	}
	return nil
}

// Token returns the fencing token, which is higher for each later term. Whatever
// the leader commands should refuse a token below the highest that it has seen.
func (t *Term) Token() cache.Revision { return t.entry.Created() }

// Guard returns a guard that holds until another candidate can win. A write that
// it refuses matches [ErrDeposed] and [cache.ErrConflict].
func (t *Term) Guard() cache.Guard { return cache.IfAlive(t.entry).WithCause(ErrDeposed) }

// Resign ends the term's context and then gives up its place. If the store cannot
// be reached, the place is lost when its time to live runs out. Resign may be
// called more than once, and after the term has ended.
func (t *Term) Resign() error {
	t.end(errResigned)
	if <-t.done; t.err != nil {
		return fmt.Errorf("election: resign: %w", t.err)
	}
	return nil
}

func isSegment(key string) bool { return !strings.Contains(key, "/") }
