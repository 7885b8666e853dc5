package cache

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/metacache/metacache/store"
)

// IfHeld is [IfAlive] for a key that is bound to a session. It also requires that
// the key is still bound to that session, which a Put without it would undo.
func IfHeld[T any](e *Entry[T]) Guard {
	g := IfAlive(e)
	switch {
	case g.bad != nil:
	case e.Session() == 0:
		g = Guard{bad: new(fmt.Errorf("IfHeld: %q is bound to no session", e.Key()))}
	default:
		g.held = &hold{session: e.Session()}
		g.held.version.Store(int64(e.Modified()))
	}
	return g
}

// A hold is the state of a guard from IfHeld. A store cannot compare a key's
// session, but it can compare its version. So the guard asks for the last version
// that is known to have the session, and moves on to a later one that has it too.
type hold struct {
	session SessionID
	version atomic.Int64
}

// forStore returns the condition that the store is to check for g.
func (g Guard) forStore() store.Guard {
	if g.held == nil {
		return g.cond
	}
	return store.Guard{Key: g.cond.Key, Condition: store.ModifiedAt, Revision: store.Revision(g.held.version.Load())}
}

// stillHeld takes a guard that the store has refused as sent, and reports whether
// it is from IfHeld and only the key's value had changed. Then it can be sent again.
func (c *Cache) stillHeld(ctx context.Context, g Guard, sent store.Guard) (bool, error) {
	if g.held == nil {
		return false, nil
	}
	_, kv, err := c.follower.ReadKey(ctx, g.cond.Key)
	if err != nil {
		return false, err
	}
	if !g.cond.Holds(kv) || kv.Lease != g.held.session || sent.Holds(kv) { // safeguard: held-means-the-same-session
		return false, nil
	}
	g.held.version.Store(int64(kv.Modified))
	return true, nil
}
