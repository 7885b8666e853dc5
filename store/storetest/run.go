package storetest

import (
	"context"
	"crypto/rand"
	"testing"

	"github.com/metacache/metacache/store"
)

// A Backend is a store under test.
type Backend struct {
	Store store.Store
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
// A Backend cannot be made to fail, so test these yourself: outages, lost
// replies, restores, refused permissions, and deleting the empty prefix.
func Run(t *testing.T, open func(t *testing.T) Backend) {
	t.Helper()
	for _, checks := range [][]check{readChecks, commitChecks, callChecks, watchChecks, leaseChecks, modelChecks} {
		for _, c := range checks {
			t.Run(c.name, func(t *testing.T) {
				b := open(t)
				if b.Store == nil || b.Compact == nil {
					t.Fatal("storetest: a Backend needs both Store and Compact")
				}
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				c.run(&suite{T: t, ctx: ctx, st: b.Store, backend: b, root: "storetest/" + rand.Text() + "/"})
			})
		}
	}
}

// A check tests one claim of the contract.
type check struct {
	name string
	run  func(*suite)
}
