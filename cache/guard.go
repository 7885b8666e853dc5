package cache

import (
	"errors"
	"fmt"

	"github.com/metacache/metacache/internal/write"
	"github.com/metacache/metacache/store"
)

// A Guard is a [WriteOption] that makes a write depend on the state of a key,
// which may be in any collection on the same store. The store checks it
// atomically with the write. A write whose guard fails is never retried: it
// fails with a [*GuardError].
//
// Guards can be compared with ==. The zero Guard is not valid.
type Guard struct {
	core write.Guard
	bad  *error // why the guard cannot be used
}

// IfUnchanged requires that e is still its key's current version. On a write to
// that same key it makes a compare-and-swap.
func IfUnchanged[T any](e *Entry[T]) Guard { return entryGuard(e, store.ModifiedAt) }

// IfAlive requires that e's key has not been deleted since e was read, though
// it may have been updated. A key that was deleted and created again fails it.
func IfAlive[T any](e *Entry[T]) Guard { return entryGuard(e, store.CreatedAt) }

// IfHeld is [IfAlive] for a key that is bound to a session. It also requires that
// the key is still bound to that session, which a Put without it would undo. It
// counts as two guards against [Cache.Limits].
func IfHeld[T any](e *Entry[T]) Guard {
	g := IfAlive(e)
	switch {
	case g.bad != nil:
	case e.Session() == 0:
		g = Guard{bad: new(fmt.Errorf("IfHeld: %q is bound to no session", e.Key()))}
	default:
		g.core.Condition, g.core.Lease = store.HeldBy, e.Session() // safeguard: held-means-the-same-session
	}
	return g
}

func entryGuard[T any](e *Entry[T], cond store.Condition) Guard {
	if e == nil || e.core.Origin == nil {
		return Guard{bad: new(errors.New("a guard was made from a nil or zero entry"))}
	}
	rev := e.core.Modified
	if cond == store.CreatedAt {
		rev = e.core.Created
	}
	if rev == 0 {
		return Guard{bad: new(fmt.Errorf("a guard was made from %q, which its transaction has not committed yet", e.Key()))}
	}
	guard := store.Guard{Key: e.core.Prefix + e.core.Key, Condition: cond, Revision: rev}
	return Guard{core: write.Guard{Guard: guard, State: e.core.State, Epoch: e.core.Epoch}}
}

// IfModifiedAt is [IfUnchanged] for a version that came from elsewhere, such as
// in a request.
func (col *collection[T]) IfModifiedAt(key string, modified store.Revision) Guard {
	return col.guard(key, store.ModifiedAt, modified)
}

// IfCreatedAt is [IfAlive] for an incarnation that came from elsewhere, such as
// in a request.
func (col *collection[T]) IfCreatedAt(key string, created store.Revision) Guard {
	return col.guard(key, store.CreatedAt, created)
}

// IfAbsent returns a guard that requires that key does not exist.
func (col *collection[T]) IfAbsent(key string) Guard { return col.guard(key, store.Absent, 0) }

// IfPresent returns a guard that requires that key exists.
func (col *collection[T]) IfPresent(key string) Guard { return col.guard(key, store.Present, 0) }

func (col *collection[T]) guard(key string, cond store.Condition, rev store.Revision) Guard {
	if err := col.check(key); err != nil {
		return Guard{bad: new(keyError("guard", key, err))}
	}
	g := Guard{core: write.Guard{Guard: store.Guard{Key: col.decoder.Prefix() + key, Condition: cond, Revision: rev}}}
	// Left to the commit, this would fail every item of a Bulk that shares the transaction.
	if rev <= 0 && (cond == store.ModifiedAt || cond == store.CreatedAt) {
		g.bad = new(fmt.Errorf("a guard on %q has revision %d, which is not positive", g.Key(), rev))
	}
	return g
}

// WithCause returns a guard like g whose failure also matches cause, so that
// callers can tell, say, "table dropped" from "deposed" with [errors.Is].
func (g Guard) WithCause(cause error) Guard {
	g.core.Cause = nil
	if cause != nil {
		g.core.Cause = &cause
	}
	return g
}

// Key returns the guarded key as the store knows it, with all prefixes.
func (g Guard) Key() string { return g.core.Key }

// String says what g requires.
func (g Guard) String() string { return g.core.String() }

func (g Guard) applyWrite(opts *write.Options) error {
	switch {
	case g.bad != nil:
		return *g.bad
	case g.core.Key == "":
		return errors.New("a guard is the zero Guard")
	}
	opts.Guards = append(opts.Guards, g.core)
	return nil
}

// A GuardError says that a write was refused because a [Guard] failed. It
// matches [ErrConflict], the cause of every failed guard that has one, and
// [ErrRestored] if the guard's entry is from before a restore.
type GuardError struct {
	// Guard is the first of the write's guards that failed.
	Guard  Guard
	causes []error
}

func newGuardError(inner *write.GuardError) *GuardError {
	e := &GuardError{Guard: Guard{core: inner.Failed[0]}}
	if inner.Restored {
		e.causes = append(e.causes, ErrRestored)
	}
	for _, g := range inner.Failed {
		if g.Cause != nil {
			e.causes = append(e.causes, *g.Cause)
		}
	}
	return e
}

func (e *GuardError) Error() string {
	msg := fmt.Sprintf("conflict: required that %v", e.Guard)
	for _, cause := range e.causes {
		msg += ": " + cause.Error()
	}
	return msg
}

// Unwrap returns the errors that e matches.
func (e *GuardError) Unwrap() []error { return append([]error{ErrConflict}, e.causes...) }
