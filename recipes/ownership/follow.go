package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/metacache/metacache/cache"
)

var (
	errRemoved = fmt.Errorf("%w: the claim's key was deleted", cache.ErrSessionLost)
	errUnbound = fmt.Errorf("%w: the claim's key was written without its session", cache.ErrSessionLost)
)

// A recheck asks follow to check a key once it has reached the revision that created
// it. No event may ever mention that key: a subscriber that falls behind hears
// nothing of one that came and went.
type recheck struct {
	created cache.Revision
	key     string
}

// follow checks each key that changes, until the registry or its cache is closed.
func (r *Registry[T]) follow() {
	defer r.end(cache.ErrClosed)
	for change, err := range r.c.Watch(r.life, r.keys) {
		if err == nil {
			r.apply(change)
		}
	}
}

func (r *Registry[T]) apply(change cache.Change) {
	var keys []string
	for ev := range r.keys.Events(change) {
		keys = append(keys, ev.Key)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heard = change.Revision()
	for len(r.rechecks) > 0 && r.rechecks[0].created <= r.heard {
		keys, r.rechecks = append(keys, r.rechecks[0].key), r.rechecks[1:]
	}
	r.checkLocked(keys...)
}

func (r *Registry[T]) check(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checkLocked(key)
}

// checkLocked compares keys with the mirror as it is now. It ends the claims that no
// longer hold, and hands each key that is free or left over to whoever wants it.
func (r *Registry[T]) checkLocked(keys ...string) {
	lost := map[error][]*Claim[T]{} // by cause
	moved := map[string]*entry{}
	for _, key := range keys {
		e, err := r.keys.Peek(key)
		if err != nil && !errors.Is(err, cache.ErrNotFound) {
			if r.claims[key] == nil {
				r.placeLocked(key, nil)
			}
			continue // the mirror is closed, or the key is not valid
		}
		if c := r.claims[key]; c != nil && (e == nil || !c.holds(e)) {
			r.endIfOverLocked(c.lease)
			if c.ctx.Err() == nil {
				cause := errRemoved
				if e != nil && e.Created() == c.token {
					cause = errUnbound
				}
				lost[cause] = append(lost[cause], c)
			}
			delete(r.claims, key)
		}
		r.dispatchLocked(key, e)
		if k := r.calls[key]; k == nil || !k.sending {
			moved[key] = e
		}
	}
	// A revoked lease takes all of its keys in one change, which makes one record.
	for cause, claims := range lost {
		names := make([]string, len(claims))
		for i, c := range claims {
			names[i] = c.key
		}
		r.logLost(names, cause)
		for _, c := range claims {
			c.end(cause)
		}
	}
	// This comes last, since it may close the leases of those claims.
	for key, e := range moved {
		r.placeLocked(key, r.leaseOfLocked(e))
	}
}

// dispatchLocked acts on key, whose entry is e, or nil if it is absent.
func (r *Registry[T]) dispatchLocked(key string, e *entry) {
	k := r.calls[key]
	switch {
	case e != nil && !r.leftOverLocked(e):
		if (k != nil || r.claims[key] != nil) && e.Created() > r.heard {
			i, _ := slices.BinarySearchFunc(r.rechecks, e.Created(), func(x recheck, rev cache.Revision) int { return cmp.Compare(x.created, rev) })
			r.rechecks = slices.Insert(r.rechecks, i, recheck{e.Created(), key})
		}
	case k != nil:
		signal(k.free)
	case r.leaseOfLocked(e) != nil: // the keys of a session that has ended go with it
		r.unwanted[key] = e
		signal(r.sweepNow)
	}
}

// logLost writes one record for claims that were lost together, however many.
func (r *Registry[T]) logLost(keys []string, cause error) {
	const named = 10
	if len(keys) == 0 {
		return
	}
	slices.Sort(keys)
	r.c.Logger().LogAttrs(context.Background(), slog.LevelWarn, "claims are lost", slog.String("registry", r.keys.StorePrefix()),
		slog.Int("count", len(keys)), slog.Any("keys", keys[:min(len(keys), named)]), slog.Any("cause", cause))
}
