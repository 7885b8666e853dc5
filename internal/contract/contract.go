// Package contract checks a store's answers against the contract of package store,
// so that a faulty store causes an error that names the fault, and never a wrong
// answer from the cache.
package contract

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/metacache/metacache/store"
)

// ErrBreach is matched by every error that reports a faulty answer.
var ErrBreach = errors.New("the store broke its contract")

// Breach returns an error that matches [ErrBreach].
func Breach(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBreach, fmt.Sprintf(format, args...))
}

// Enforce returns a store that passes calls to st, and turns each answer that the
// contract forbids into an error.
func Enforce(st store.Store) store.Store { return checked{st, new(sync.Map)} }

type checked struct {
	store.Store
	unrevoked *sync.Map // has the IDs of the leases that were granted, and may be revoked yet
}

// checkVersion checks a version that a key is said to have at revision at.
func checkVersion(kv *store.KeyValue, at store.Revision) error {
	if kv.Created <= 0 || kv.Created > kv.Modified || kv.Modified > at {
		return Breach("at revision %d, %q is said to be created at %d and modified at %d", at, kv.Key, kv.Created, kv.Modified)
	}
	return nil
}

func (s checked) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	lease, err := s.Store.Lease(ctx, req)
	if req.Op == store.Revoke && (err == nil || errors.Is(err, store.ErrLeaseNotFound)) {
		s.unrevoked.Delete(req.ID)
	}
	switch {
	case err != nil || req.Op == store.Revoke:
		return lease, err
	case lease.TTL <= 0:
		return store.Lease{}, Breach("it gave a lease a time to live of %v", lease.TTL)
	case req.Op == store.Renew:
		return lease, nil
	case lease.ID == 0:
		return store.Lease{}, Breach("it granted a lease with no ID")
	}
	_, twice := s.unrevoked.LoadOrStore(lease.ID, nil)
	if twice {
		return store.Lease{}, Breach("it granted the lease ID %x twice", lease.ID)
	}
	return lease, nil
}
