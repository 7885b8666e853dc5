package ownership

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/internal/backoff"
)

const (
	// maxKeys is how many keys a registry puts on one session. With auth on, etcd checks
	// the permission for each key of a lease whenever the lease gets a put or a renewal.
	maxKeys = 1000
	// recentSessions is how many sessions a registry remembers, besides those that are live or
	// have keys. A write of unknown outcome may yet give one of them a key.
	recentSessions = 100
)

var errSpare = errors.New("its session has no keys, and is not needed")

// A lease is one of a registry's sessions.
type lease struct {
	session *cache.Session
	// restores is the cache's count of them when the session began.
	restores uint64
	// ctx is the parent of its claims' contexts. It ends just after any of the registry's
	// sessions, once the loss is logged: an owner may close its cache, and with it the
	// log, as soon as a claim's context ends.
	ctx context.Context
	end context.CancelCauseFunc

	// These count the keys that Registry.placed has on it, and are guarded by Registry.mu.
	keys, bytes int
}

// reserve returns a live lease with room for key, and starts one if need be. The room
// stays taken while k.sending is set, and afterwards while the mirror shows the key there.
func (r *Registry[T]) reserve(ctx context.Context, k *calls, key string) (l *lease, err error) {
	err = r.starting.take(ctx, r.life, func() error {
		r.mu.Lock()
		k.sending = true
		l = r.findRoomLocked(key)
		r.placeLocked(key, l)
		r.mu.Unlock()
		if l == nil {
			l, err = r.startLease(ctx, key)
		}
		return err
	})
	return l, err
}

// findRoomLocked returns the lease that key is on, or else the oldest with room for it, or nil.
func (r *Registry[T]) findRoomLocked(key string) *lease {
	l := r.placed[key]
	if l == nil {
		i := slices.IndexFunc(r.live, func(l *lease) bool { return r.fits(l, key) })
		if i < 0 {
			return nil
		}
		l = r.live[i]
	}
	r.endIfOverLocked(l)
	if l.ctx.Err() != nil { // and so have all the others
		return nil
	}
	return l
}

func (r *Registry[T]) fits(l *lease, key string) bool {
	switch limit := r.limits.MaxLeaseBytes; {
	case l.keys == 0: // if the key is too long even so, the store says that
		return true
	case l.keys >= maxKeys && !r.limits.LocalLeases: // local leases take a connection each, so they must be few
		return false
	default:
		// The spare sixteenth is for keys whose writes land after their callers have given up.
		return limit == 0 || l.bytes+r.keyBytes(key) <= limit-limit/16
	}
}

// keyBytes returns what key counts against the store's MaxLeaseBytes.
func (r *Registry[T]) keyBytes(key string) int { return len(r.keys.StorePrefix()) + len(key) + 4 }

// placeLocked records that key takes room on l, which is live, or on no lease if l is nil.
func (r *Registry[T]) placeLocked(key string, l *lease) {
	old := r.placed[key]
	if old == l {
		return
	}
	delete(r.placed, key)
	if l != nil {
		r.placed[key] = l
		l.keys, l.bytes = l.keys+1, l.bytes+r.keyBytes(key)
	}
	if old != nil {
		old.keys, old.bytes = old.keys-1, old.bytes-r.keyBytes(key)
		if old.keys == 0 {
			r.keepOneSpareLocked(old)
		}
	}
}

// keepOneSpareLocked closes the empty leases other than spare. One stays, so that a key
// which comes and goes does not start a session each time.
func (r *Registry[T]) keepOneSpareLocked(spare *lease) {
	r.live = slices.DeleteFunc(r.live, func(l *lease) bool {
		if l == spare || l.keys > 0 {
			return false
		}
		l.end(errSpare)
		r.closeLaterLocked(l, 0)
		return true
	})
}

// leaseOfLocked returns the live lease that e is bound to. It is nil if there is none, or e is nil.
func (r *Registry[T]) leaseOfLocked(e *entry) *lease {
	for _, l := range r.live {
		if e != nil && e.Session() == l.session.ID() {
			return l
		}
	}
	return nil
}

// startLease starts a session, and places key on it.
func (r *Registry[T]) startLease(ctx context.Context, key string) (*lease, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	session, err := r.c.NewSession(ctx, r.ttl)
	if err != nil {
		return nil, cmp.Or(context.Cause(r.life), err)
	}
	l := &lease{session: session, restores: r.c.Stats().Restores}
	// The id is on disk before any key is bound to it.
	ours := r.remembered(session.ID())
	err = r.saveSessions(ours)
	if err == nil {
		err = r.addLease(l, key, ours)
	}
	if err != nil {
		_ = session.Close() // it has no key
		return nil, err
	}
	return l, nil
}

// remembered returns r.ours with newest added, and without the sessions that no longer matter.
func (r *Registry[T]) remembered(newest cache.SessionID) []cache.SessionID {
	r.mu.Lock()
	ids := append(slices.Clone(r.ours), newest)
	forget := map[cache.SessionID]bool{}
	for _, id := range ids[:max(0, len(ids)-recentSessions)] {
		forget[id] = true
	}
	for _, l := range r.live {
		delete(forget, l.session.ID())
	}
	r.mu.Unlock()
	for e, err := range r.keys.At(r.c.Snapshot()).All() {
		if err != nil || len(forget) == 0 {
			return ids
		}
		delete(forget, e.Session())
	}
	return slices.DeleteFunc(ids, func(id cache.SessionID) bool { return forget[id] })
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

func (r *Registry[T]) addLease(l *lease, key string, ours []cache.SessionID) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := context.Cause(r.life); err != nil {
		return err
	}
	r.endIfAnyIsOverLocked() // or else an earlier loss would take l with it
	l.ctx, l.end = untilLost(context.Background())
	r.live, r.ours = append(r.live, l), ours
	r.placeLocked(key, l)
	l.session.OnEnd(func() { r.endIfOver(l) })
	return nil
}

func (r *Registry[T]) endIfOver(l *lease) {
	if l.session.Err() != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.endIfOverLocked(l)
	}
}

func (r *Registry[T]) endIfAnyIsOverLocked() {
	for _, l := range r.live {
		r.endIfOverLocked(l)
	}
}

// endIfOverLocked ends all of the registry's claims and leases if l's session has just ended.
// Which session a claim is on is an accident, so owners should not have to know. And what
// ends one session, an outage or a restore, seldom spares the others.
func (r *Registry[T]) endIfOverLocked(l *lease) {
	cause := l.session.Err()
	if cause == nil || l.ctx.Err() != nil {
		return
	}
	if errors.Is(cause, cache.ErrSessionLost) {
		r.logLost(slices.Collect(maps.Keys(r.claims)), cause)
		for _, l := range r.live {
			r.closeLaterLocked(l, r.ttl/10) // the time that the cache gives the owner of a lost session to stop
		}
	}
	r.endLeasesLocked(cause)
}

// endLeasesLocked ends every claim, and leaves the sessions to be closed.
func (r *Registry[T]) endLeasesLocked(cause error) {
	for _, l := range r.live {
		l.end(cause)
		r.unclosed[l] = true
	}
	r.live = nil
	clear(r.claims)
	clear(r.placed)
}

// closeLaterLocked closes l's session after a delay. If the registry closes first, that does it.
func (r *Registry[T]) closeLaterLocked(l *lease, delay time.Duration) {
	r.unclosed[l] = true
	if r.life.Err() != nil {
		return
	}
	r.running.Go(func() {
		for pause := newBackoff(); ; delay = pause.Next() {
			if backoff.Sleep(r.life, delay) != nil {
				return
			}
			if err := l.session.Close(); err == nil {
				break
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.unclosed, l)
	})
}
