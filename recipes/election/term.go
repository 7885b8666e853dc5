package election

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/metacache/metacache/cache"
)

var (
	errRemoved   = fmt.Errorf("%w: the candidate's key was deleted", cache.ErrSessionLost)
	errUnbound   = fmt.Errorf("%w: the candidate's key was written without its session", cache.ErrSessionLost)
	errResigned  = errors.New("resigned")
	errWithdrawn = errors.New("the campaign was given up")
)

// A Term is one spell of leading, or of holding a lock.
type Term struct {
	e   *Election
	key string
	// Unless it is shared, the session is the campaign's own. Closing it withdraws the
	// candidate for good, even if the write that enters it is still on its way.
	session *cache.Session
	entry   atomic.Pointer[entry] // nil until the key is written
	guard   cache.Guard
	// ctx ends just after the session's context, once a loss is logged. See end.
	ctx    context.Context
	cancel context.CancelCauseFunc

	sent    *flag // the write of the key has returned
	inDoubt bool  // its outcome is unknown; set before sent
	first   *flag // the key has come to the front of the queue
	unbound *flag // it has lost its session, and so will not go with it
	free    *flag // it is gone
	forget  sync.Once
	leaving chan struct{} // holds a token during leaveShared

	mu  sync.Mutex // held while the term ends
	led bool       // its campaign was won
}

// Context returns a context that ends with the term. If the store cannot be
// reached, it ends before another candidate can win, unless this process is
// paused. [Term.Err] says why it ended.
func (t *Term) Context() context.Context { return termContext{t.ctx, t} }

// A termContext is a term's context that does not wait for the goroutine that passes
// on the end of the session. So no caller finds the session over and the term alive.
type termContext struct {
	context.Context
	t *Term
}

func (c termContext) Done() <-chan struct{} {
	c.t.endWithSession()
	return c.Context.Done()
}

func (c termContext) Err() error {
	c.t.endWithSession()
	return c.Context.Err()
}

// Err returns nil during the term, and afterwards an error that matches [ErrDeposed].
func (t *Term) Err() error {
	if cause := t.cause(); cause != nil {
		return fmt.Errorf("%w: %w", ErrDeposed, cause)
	}
	return nil
}

func (t *Term) cause() error {
	_ = t.session.Err() // reads the clock, and ends the session if it is late
	t.endWithSession()
	return context.Cause(t.ctx)
}

// Token returns the fencing token, which is higher for each later term. Whatever
// the leader commands should refuse a token below the highest that it has seen.
func (t *Term) Token() cache.Revision { return t.entry.Load().Created() }

// Guard returns a guard that holds while the term's key exists and is bound to its
// session, and so fails before another candidate can win. A write that it refuses
// matches [ErrDeposed] and [cache.ErrConflict].
func (t *Term) Guard() cache.Guard { return t.guard }

// Resign ends the term's context and then gives up its place. It returns nil only
// once the place is free. If the store does not answer within a few seconds it
// fails, and the place is freed when the store does, provided that the cache is
// still open. Resign may be called more than once, and after the term has ended.
func (t *Term) Resign() error {
	t.quit(errResigned)
	if err := t.leave(); err != nil {
		return fmt.Errorf("election: resign: %w", err)
	}
	return nil
}

// checkPlace ends the term unless the mirror has its key, bound to its session.
func (t *Term) checkPlace() {
	now, err := t.e.queue.candidates.Peek(t.key)
	switch {
	case errors.Is(err, cache.ErrClosed):
	case err != nil || now.Created() != t.Token():
		t.end(errRemoved) // safeguard: term-ends-with-its-key
		t.free.set()
	case now.Session() != t.session.ID():
		t.end(errUnbound)
		t.unbound.set()
	}
}

// quit ends the term by its owner's choice. The owner may have seen that it is deposed
// before the queue has, from a refused write, and then that is the cause.
func (t *Term) quit(cause error) {
	if t.entry.Load() != nil {
		t.checkPlace()
	}
	t.end(cause)
}

// endWithSession ends the term if its session has ended.
func (t *Term) endWithSession() {
	if cause := context.Cause(t.session.Context()); cause != nil {
		t.end(cause)
	}
}

// end ends the term, unless it is over. If the session has ended, that is the cause.
// A leader that did not choose its end is logged first, since it may close its cache,
// and with it the log, as soon as the context ends.
func (t *Term) end(cause error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return
	}
	cause = cmp.Or(t.session.Err(), cause)
	if t.led && errors.Is(cause, cache.ErrSessionLost) {
		t.e.c.Logger().Warn("term is deposed", slog.String("election", t.e.queue.candidates.StorePrefix()),
			slog.Int64("token", int64(t.Token())), slog.Any("cause", cause))
	}
	t.cancel(cause)
}

// lead makes a candidate that has come first the leader, unless it has just lost its place.
func (t *Term) lead() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.led = t.ctx.Err() == nil
	return context.Cause(t.ctx)
}
