package etcd

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/metacache/metacache/store"
)

const defaultTimeout = 5 * time.Second

// defaultLimits are etcd's defaults, less room for the header that the server
// adds to a request before it measures it.
var defaultLimits = store.Limits{MaxOps: 128, MaxBytes: 1536<<10 - 1<<10}

// An Option configures [New].
type Option struct{ apply func(*Store) error }

// WithLimits describes a cluster whose limits are not etcd's defaults. MaxOps
// is its --max-txn-ops, and MaxBytes is 1 KiB less than its
// --max-request-bytes. The defaults are 128 operations and 1,535 KiB. The other
// fields declare restrictions that etcd does not have, and must be zero.
func WithLimits(limits store.Limits) Option {
	return Option{func(s *Store) error {
		if limits.MaxOps <= 0 || limits.MaxBytes <= 0 {
			return fmt.Errorf("WithLimits: MaxOps (%d) and MaxBytes (%d) must be positive", limits.MaxOps, limits.MaxBytes)
		}
		if limits != (store.Limits{MaxOps: limits.MaxOps, MaxBytes: limits.MaxBytes}) {
			return fmt.Errorf("WithLimits: only MaxOps and MaxBytes apply to etcd, but the limits are %+v", limits)
		}
		s.limits = limits
		return nil
	}}
}

// WithNamespace makes the store put prefix before every key that it sends to
// etcd, and take it off every key that it returns.
//
// It also lets [New] accept a client whose KV or Watcher is wrapped. The store
// bypasses such wrappers, so it has to be told what they do to keys. For etcd's
// namespace package, give the same prefix. For a wrapper that leaves keys alone,
// as for tracing, give ""; it will not see the store's requests, though gRPC
// interceptors do.
//
// The prefix counts towards the size of a request, so [Store.Limits] is lower.
func WithNamespace(prefix string) Option {
	return Option{func(s *Store) error {
		s.namespace, s.namespaceNamed = namespace(prefix), true
		return nil
	}}
}

// WithLogger sets where the store reports broken watches, outdated servers and
// endpoints that lead to another cluster. By default it logs nothing.
func WithLogger(log *slog.Logger) Option {
	return Option{func(s *Store) error {
		if log == nil {
			return errors.New("WithLogger: the logger is nil")
		}
		s.rpc.Log = log
		return nil
	}}
}

// WithTimeout sets how long a call waits for a cluster that does not answer.
// The default is 5 s. A write that is refused and sent again may take twice as
// long, and a large read longer still, if the cluster goes on answering small ones.
func WithTimeout(d time.Duration) Option {
	return Option{func(s *Store) error {
		if d <= 0 {
			return fmt.Errorf("WithTimeout: %v is not positive", d)
		}
		s.rpc.Timeout = d
		return nil
	}}
}
