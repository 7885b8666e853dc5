package ownership

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/metacache/metacache/cache"
)

// maxSessions is how many of its sessions a registry remembers. The last is not
// enough: a process may crash again before the keys of an earlier one expire.
const maxSessions = 100

// A lease is one of a registry's sessions.
type lease struct {
	session *cache.Session
	// restores is the cache's count of them when the session began.
	restores uint64
	// ctx is the parent of its claims' contexts. It ends just after the session's,
	// once the loss is logged: an owner may close its cache, and with it the log, as
	// soon as a claim's context ends.
	ctx context.Context
	end context.CancelCauseFunc
}

// lease returns the live lease, and starts one if need be.
func (r *Registry[T]) lease(ctx context.Context) (l *lease, err error) {
	err = r.starting.take(ctx, r.life, func() error {
		l, err = r.liveOrNewLease(ctx)
		return err
	})
	return l, err
}

func (r *Registry[T]) liveOrNewLease(ctx context.Context) (*lease, error) {
	r.mu.Lock()
	l, ours := r.liveLeaseLocked(), slices.Clone(r.ours)
	r.mu.Unlock()
	if l != nil {
		return l, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	session, err := r.c.NewSession(ctx, r.ttl)
	if err != nil {
		return nil, cmp.Or(context.Cause(r.life), err)
	}
	// The id is on disk before any key is bound to it.
	ours = remember(ours, session.ID())
	if err = r.saveSessions(ours); err == nil {
		l, err = r.addLease(session, ours)
	}
	if err != nil {
		_ = session.Close() // it has no key
	}
	return l, err
}

// saveSessions writes the session file, if there is one. A closed registry does not,
// since another may have the file by then.
func (r *Registry[T]) saveSessions(ids []cache.SessionID) error {
	r.fileMu.Lock()
	defer r.fileMu.Unlock()
	if err := context.Cause(r.life); err != nil || r.file == "" {
		return err
	}
	return writeSessions(r.file, ids)
}

func (r *Registry[T]) addLease(session *cache.Session, ours []cache.SessionID) (*lease, error) {
	l := &lease{session: session, restores: r.c.Stats().Restores}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := context.Cause(r.life); err != nil {
		return nil, err
	}
	l.ctx, l.end = untilLost(context.Background())
	r.leases, r.ours = remember(r.leases, l), ours
	session.OnEnd(func() { r.endIfOver(l) })
	return l, nil
}

func remember[E any](list []E, newest E) []E {
	return append(list[max(0, len(list)+1-maxSessions):], newest)
}

// liveLeaseLocked returns the lease whose session has not ended, or nil.
func (r *Registry[T]) liveLeaseLocked() *lease {
	if n := len(r.leases); n > 0 && r.leases[n-1].session.Err() == nil {
		return r.leases[n-1]
	}
	return nil
}

func (r *Registry[T]) endIfOver(l *lease) {
	if l.session.Err() != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.endIfOverLocked(l)
	}
}

// endIfOverLocked ends all of l's claims if its session has ended.
func (r *Registry[T]) endIfOverLocked(l *lease) {
	cause := l.session.Err()
	if cause == nil || l.ctx.Err() != nil {
		return
	}
	var lost []string
	for key, c := range r.claims {
		if c.lease == l {
			lost = append(lost, key)
			delete(r.claims, key)
		}
	}
	if errors.Is(cause, cache.ErrSessionLost) {
		r.logLost(lost, cause)
	}
	l.end(cause)
}
