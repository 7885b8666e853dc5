package store

import (
	"errors"
	"fmt"
)

// Errors to test for with [errors.Is].
var (
	// ErrNotFound means that the store said that the key is absent.
	ErrNotFound = errors.New("key not found")
	// ErrExists means that a key that was to be created is present.
	ErrExists = errors.New("key already exists")
	// ErrConflict means that a guard failed, so nothing was written.
	ErrConflict = errors.New("conflict")
	// ErrUnknownOutcome means that a write may have been applied, or may be
	// yet. An error that matches it never matches ErrUnavailable: sending the
	// write again could apply it twice.
	ErrUnknownOutcome = errors.New("outcome of the write is unknown")
	// ErrCompacted means that the store no longer has the history that is needed.
	ErrCompacted = errors.New("history is compacted")
	// ErrRestored means that the store went back to an earlier state, as after
	// a restore from backup.
	ErrRestored = errors.New("store was restored to an earlier state")
	// ErrFutureRevision means that a read asked for a revision that the store
	// has not reached.
	ErrFutureRevision = errors.New("revision is in the store's future")
	// ErrTooLarge means that something exceeds a limit. Nothing was written.
	ErrTooLarge = errors.New("too large")
	// ErrLeaseNotFound means that a lease has expired or was revoked.
	ErrLeaseNotFound = errors.New("lease not found")
	// ErrClosed means that what was called, or what it depends on, is closed.
	ErrClosed = errors.New("closed")
	// ErrUnavailable means that the store did not answer. Unlike a refused
	// permission or version, it is worth trying again.
	ErrUnavailable = errors.New("store is unavailable")
)

// A ConflictError says which guards of a [Txn] failed. It matches [ErrConflict].
type ConflictError struct {
	// Failed holds the index in Txn.Guards of every guard that failed, in order.
	Failed []int
	// Revision is the store's revision when they did.
	Revision Revision
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("conflict: guards %v failed at revision %d", e.Failed, e.Revision)
}

// Unwrap returns [ErrConflict].
func (e *ConflictError) Unwrap() error { return ErrConflict }
