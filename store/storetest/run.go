package storetest

import (
	"context"
	"crypto/rand"
	"sync"
	"testing"

	"github.com/metacache/metacache/store"
)

// A Backend is a store under test.
type Backend struct {
	Store store.Store
	// Observer, if not nil, is another connection to the same data, on which the suite
	// watches while it writes and reads through Store. Compact must act on both. Run
	// the suite both ways if a store learns of its own writes sooner than of others'.
	Observer store.Store
	// Compact discards the history before a revision, so that when it returns,
	// reads at lower revisions fail and reads at that one still work.
	Compact func(context.Context, store.Revision) error
}

// Run checks that a store keeps the contract of package store. It calls open
// once in each subtest; open releases what it makes with t.Cleanup.
//
// The subtests run one at a time, each under a random prefix inside
// "storetest/", so their stores may share a server. That server must be one for
// tests: Run reads all of it, compacts it, and leaves keys behind. The store's
// limits must allow 16 operations and 64 KiB. Run takes a few seconds, since it
// waits for leases to expire.
//
// Run skips nothing. Where the store's [store.Limits] declare a restriction, it checks
// the stated behaviour or refusal in place of the full contract. If they set PathsUnder,
// "storetest/" is inside that, and with LocalLeases a lease of 31 s must be granted.
//
// No two leases of a run may have the same ID, even if open makes a new, empty store each
// time: that is what a restore of an early backup looks like.
//
// A Backend cannot be made to fail, so test these yourself: outages, lost
// replies, restores, refused permissions, and deleting the empty prefix.
func Run(t *testing.T, open func(t *testing.T) Backend) {
	t.Helper()
	granted := new(sync.Map)
	for _, checks := range [][]check{readChecks, commitChecks, callChecks, watchChecks, leaseChecks, limitChecks, modelChecks} {
		for _, c := range checks {
			t.Run(c.name, func(t *testing.T) {
				b := open(t)
				if b.Store == nil || b.Compact == nil {
					t.Fatal("storetest: a Backend needs both Store and Compact")
				}
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				limits := b.Store.Limits()
				s := &suite{T: t, ctx: ctx, st: b.Store, limits: limits, backend: b, granted: granted, root: limits.PathsUnder + "storetest/" + rand.Text() + "/"}
				c.run(s)
				for _, f := range s.feeds {
					f.settle()
				}
			})
		}
	}
}

// A check tests one claim of the contract.
type check struct {
	name string
	run  func(*suite)
}
