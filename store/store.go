// Package store is the contract between a cache and the system that holds the
// truth: an ordered key space whose every change is numbered by a [Revision].
//
// Programs rarely call a [Store] themselves. They build one with package etcd,
// postgres, zookeeper or memory and hand it to package cache. To write another,
// implement [Store] and check it with package storetest.
//
// The structs here may gain fields, so write their literals with field names.
package store

import (
	"context"
	"iter"
)

// A Revision numbers a state of the whole store. Every commit that changes
// something has a higher revision than all before it, and all of its changes
// share that revision. Revisions are positive, an empty store's too.
type Revision int64

// A Store is a linearizable, multi-version key-value store. Its methods are
// safe for concurrent use.
//
// A call that cannot reach the store fails with [ErrUnavailable] after a time
// of the implementation's choosing, even if its context has no deadline. An
// error caused by the end of the context also matches the context's error.
//
// A store does not keep or change the slices that it is given, and does not
// touch the ones that it has returned: they belong to the receiver.
type Store interface {
	// Read yields the keys in the request's ranges, all as of one revision.
	// It is linearizable: it sees every commit that returned before the
	// iteration began. It yields at least one page, which may be empty, or an
	// error. An error is the last thing yielded, and may follow some pages.
	//
	// It fails with ErrCompacted if that revision is discarded before the last
	// page is read, and with ErrFutureRevision if the store has not reached it.
	// It may fail with ErrRestored if the store is restored between pages, or knows
	// that its history has skipped that revision.
	Read(ctx context.Context, req ReadRequest) iter.Seq2[Page, error]

	// Commit applies all of txn if all of its guards hold, and otherwise none
	// of it, failing with a *ConflictError. It is linearizable even if txn
	// holds only guards, and it applies txn at most once.
	//
	// After an error that matches ErrUnknownOutcome, txn may have been applied
	// or may be yet. After any other error it was not, and never will be.
	Commit(ctx context.Context, txn Txn) (Result, error)

	// Watch follows a prefix from now on. ctx bounds the opening only: the
	// watcher lives until it is closed or fails.
	Watch(ctx context.Context, req WatchRequest) (Watcher, error)

	// Lease grants a lease, renews one once, or revokes one. The last two fail
	// with ErrLeaseNotFound if the lease has expired or was revoked.
	Lease(ctx context.Context, req LeaseRequest) (Lease, error)

	// Limits says how much one Commit may hold, and what the store cannot do. It
	// does no I/O.
	Limits() Limits
}

// A KeyValue is one version of a key.
type KeyValue struct {
	Key      string
	Value    []byte   // may be empty: zero bytes are a value
	Created  Revision // when the key last went from absent to present
	Modified Revision // when this version was written
	Lease    LeaseID  // zero if the key has none
}

// A Range is one key, or every key that starts with a prefix. Keys are opaque,
// non-empty byte strings, ordered bytewise. The empty prefix is every key.
type Range struct {
	Key    string
	Prefix bool
}

// Contains reports whether key is in r.
func (r Range) Contains(key string) bool {
	if r.Prefix {
		return len(key) >= len(r.Key) && key[:len(r.Key)] == r.Key
	}
	return key == r.Key
}
