// Package connect opens a store from its URL, the command's flags and the environment.
// Opening a store writes nothing to it.
package connect

import (
	"context"
	"time"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
	"github.com/metacache/metacache/store"
)

// Options apply to every store of one run of the command.
type Options struct {
	// Flags holds the values of those flags of [Settings] that were given.
	Flags   map[string]string
	Getenv  func(string) string
	Timeout time.Duration
	// Writes says that the caller is going to write.
	Writes bool
}

// A Store is an open store, and what the command must know of its kind. It must be closed.
type Store struct {
	store.Store
	// Location is the same for two stores only if they are one. It may differ even so.
	Location string
	// Namespace is what the server has before each key.
	Namespace string
	// Unmade, if not nil, says that the store's tables or root do not exist. The first write
	// makes them. Until then the store must not be used.
	Unmade error
	// CheckKey, if not nil, says why the store cannot hold a key that is within its Limits.
	CheckKey func(key string) error
	// Leap, if not nil, makes the store's revision at least rev, in one step.
	Leap func(ctx context.Context, rev store.Revision) error
	// RaiseSteps tells an operator how to raise the revision of a store that has no Leap.
	RaiseSteps func(current, above store.Revision) string

	Close func()
}

// Open connects to a store.
func Open(ctx context.Context, a address.Address, o Options) (*Store, error) {
	s, others := o.settingsOf(a)
	switch {
	case a.Kind == address.Postgres:
		return openPostgres(ctx, a, s, others, o)
	case len(others) > 0:
		return nil, errUnknownParameter(a.Kind)
	case a.Kind == address.Etcd:
		return openEtcd(ctx, a, s, o)
	}
	return openZooKeeper(ctx, a, s, o)
}
