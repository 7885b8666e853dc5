package cache

import (
	"context"
	"errors"
	"fmt"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/session"
	"github.com/metacache/metacache/internal/write"
	"github.com/metacache/metacache/store"
)

// Revision is [store.Revision], for programs that import only this package.
type Revision = store.Revision

// Errors to test for with [errors.Is].
var (
	// ErrStale means that the store has not confirmed the cache within the bound
	// of [WithMaxStaleness], or that the cache refuses the store. The error also says
	// why, when that is known.
	ErrStale = follow.ErrStale
	// ErrNotCached means that Peek does not know whether the key exists.
	ErrNotCached = errors.New("key is not cached")
	// ErrOutsideCollection means that the collection's key filter rejects the key, or
	// that it is not the one given to [WithOnlyKey].
	ErrOutsideCollection = errors.New("key is outside the collection")
	// ErrSessionLost means that a session ended without being closed.
	ErrSessionLost = session.ErrLost

	// ErrNotFound means that the store said that the key is absent.
	ErrNotFound = store.ErrNotFound
	// ErrExists means that Create found the key present.
	ErrExists = store.ErrExists
	// ErrConflict means that a [Guard] failed; a [GuardError] says which.
	ErrConflict = store.ErrConflict
	// ErrUnknownOutcome means that a write may have been applied, or may be yet.
	// Any other error from a write, except a [BulkError], means that nothing was written.
	ErrUnknownOutcome = store.ErrUnknownOutcome
	// ErrCompacted means that the store discarded the revision being read.
	ErrCompacted = store.ErrCompacted
	// ErrRestored means that the store was restored from a backup, so that a
	// revision from before has lost its meaning.
	ErrRestored = store.ErrRestored
	// ErrTooLarge means that something exceeds a limit.
	ErrTooLarge = store.ErrTooLarge
	// ErrClosed means that the cache or the collection is closed.
	ErrClosed = store.ErrClosed
	// ErrUnavailable means that the store did not answer. It is worth trying again.
	ErrUnavailable = store.ErrUnavailable
)

var (
	errEmptyKey   = errors.New("the key is empty")
	errOtherCache = errors.New("the collection belongs to another cache")
)

// A KeyError records a failed call and the key that it was for. The answers
// that reads give from memory ([ErrNotFound], [ErrNotCached]) come without one,
// so that they cost no allocation.
type KeyError struct {
	Op  string // such as "get" or "create"
	Key string // relative to the collection
	Err error
}

func (e *KeyError) Error() string { return fmt.Sprintf("cache: %s %q: %v", e.Op, e.Key, e.Err) }

// Unwrap returns the cause.
func (e *KeyError) Unwrap() error { return e.Err }

// A DecodeError says that a key exists but its value cannot be used: the codec
// refused it, or user code panicked on it. Other keys are not affected. Put
// replaces the value, and Delete removes it.
type DecodeError struct {
	Key      string // relative to the collection
	Modified store.Revision
	Err      error
}

func (e *DecodeError) Error() string {
	return fmt.Sprintf("cache: decode %q at revision %d: %v", e.Key, e.Modified, e.Err)
}

// Is matches what the cause does, except [ErrNotFound], which a codec might
// return for reasons of its own: the key exists.
func (e *DecodeError) Is(target error) bool { return target != ErrNotFound && errors.Is(e.Err, target) }

// As looks for target in the cause.
func (e *DecodeError) As(target any) bool { return errors.As(e.Err, target) }

// A CommittedError says that the store committed a write, but the cache could
// not wait until the write was readable. It matches [ErrUnknownOutcome], and
// the context's error if that ended the wait. Do not send the write again: pass
// Revision to [Cache.WaitFor].
type CommittedError struct {
	Revision store.Revision
	cause    error
}

func (e *CommittedError) Error() string {
	return fmt.Sprintf("committed at revision %d, but not yet visible: %v", e.Revision, e.cause)
}

// Is hides causes, such as [ErrUnavailable], that would invite a second write.
func (e *CommittedError) Is(target error) bool {
	if target == context.Canceled || target == context.DeadlineExceeded {
		return errors.Is(e.cause, target)
	}
	return target == ErrUnknownOutcome
}

// exported returns an error of package write as callers know it.
func exported(err error) error {
	switch err := err.(type) { //nolint:errorlint // these are never wrapped
	case write.FuncError:
		return err.Err
	case *write.GuardError:
		return newGuardError(err)
	case *write.CommittedError:
		return &CommittedError{Revision: err.Revision, cause: err.Cause}
	}
	return err
}

// writeError returns the error of a write of key. That of the caller's function is as it was.
func writeError(op, key string, err error) error {
	if own, ok := err.(write.FuncError); ok { //nolint:errorlint // it is never wrapped
		return own.Err
	}
	return keyError(op, key, exported(err))
}
