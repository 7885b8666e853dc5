package election

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/metacache/metacache/cache"
)

// Campaign joins the queue under a name, such as an address, and waits to win.
// ctx bounds the wait only. If it fails, the candidate has left the queue, or
// will once the store answers. A candidate that loses its place fails with
// [cache.ErrSessionLost].
func (e *Election) Campaign(ctx context.Context, name string) (*Term, error) {
	t, err := e.newTerm(ctx)
	if err != nil {
		return nil, fmt.Errorf("election: campaign: %w", err)
	}
	stopFollowing := t.session.OnEnd(t.endWithSession)
	if err = t.win(ctx, name); err != nil {
		t.end(errWithdrawn)
	}
	context.AfterFunc(t.ctx, func() {
		t.end(nil)      // it is over, but this waits until the contexts below t.ctx have ended too
		stopFollowing() // a shared session outlives its terms
		t.vacate()
	})
	if err != nil {
		// A caller that has given up is not kept waiting for long; vacate goes on.
		t.leaveBy(ctx)
		return nil, fmt.Errorf("election: campaign: %w", err)
	}
	return t, nil
}

// Lock waits for the lock at prefix; [Term.Resign] releases it. It is a
// campaign in an election that lasts as long as the term. Locks are not reentrant.
func Lock(ctx context.Context, c *cache.Cache, prefix string, opts ...Option) (*Term, error) {
	e, err := open(ctx, c, prefix, opts)
	if err != nil {
		return nil, err
	}
	defer e.queue.release() // the term keeps it open
	return e.Campaign(ctx, "")
}

func (e *Election) newTerm(ctx context.Context) (*Term, error) {
	if err := context.Cause(e.life); err != nil {
		return nil, err
	}
	session, err := e.session, error(nil)
	if !e.shared {
		if session, err = e.c.NewSession(ctx, e.ttl); err != nil {
			return nil, err
		}
	}
	t := &Term{
		e: e, key: rand.Text(), session: session,
		sent: newFlag(), first: newFlag(), unbound: newFlag(), free: newFlag(), leaving: make(chan struct{}, 1),
	}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	e.mu.Lock()
	if err = context.Cause(e.life); err == nil {
		e.terms[t] = struct{}{}
		e.queue.retain()
	}
	e.mu.Unlock()
	if err != nil {
		t.end(err)
		if !e.shared {
			_ = session.Close() // it has no key
		}
		return nil, err
	}
	return t, nil
}

// win enters the candidate, and returns once it is first.
func (t *Term) win(ctx context.Context, name string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	err := t.enter(ctx, name)
	if err == nil {
		t.e.queue.add(t)
		select {
		case <-t.first.done:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	// Being first means nothing if the place was lost meanwhile. Nor does it if Close
	// has ended the term ahead of this one, and has yet to end this one.
	if err = cmp.Or(t.cause(), context.Cause(t.e.life), err); err != nil {
		return err
	}
	return t.lead()
}

// enter writes the candidate's key.
func (t *Term) enter(ctx context.Context, name string) error {
	defer t.sent.set()
	data, err := candidateCodec.Encode(t.key, candidate{Name: name}, nil)
	if err != nil {
		return err
	}
	own, err := t.e.queue.candidates.Create(ctx, t.key, data, cache.WithSession(t.session))
	if err != nil {
		t.inDoubt = errors.Is(err, cache.ErrUnknownOutcome)
		return err
	}
	t.guard = cache.IfHeld(own).WithCause(ErrDeposed)
	t.entry.Store(own)
	return nil
}
