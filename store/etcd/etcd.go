// Package etcd implements [store.Store] on etcd 3.5.13 or later.
//
// A Store speaks etcd's gRPC API over the connection of a [clientv3.Client],
// so it has that client's endpoints, TLS and credentials. It must reach the
// members directly or through a TCP proxy: etcd's gRPC proxy does not forward
// the progress requests that a watch depends on.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
	"github.com/metacache/metacache/store/etcd/internal/watch"
)

// A Store is a [store.Store] on an etcd cluster. It holds nothing that needs
// closing. Once its client is closed, its calls fail with [store.ErrClosed].
//
// If the endpoints come to lead to another cluster, or to one that lacks what the Store
// has seen, its watches end with [store.ErrRestored]. Commits and grants of leases fail
// with that error too, unsent, if they began earlier or one of those watches is still open.
// So do reads at a given revision, while one is open. A watch without Verifies counts as
// closed once it has returned the error.
type Store struct {
	rpc            *rpc.Client
	limits         store.Limits
	namespace      namespace
	namespaceNamed bool  // by WithNamespace, even as empty
	invalid        error // if set, every call fails with it

	noRangeStream atomic.Bool // a server has said that it cannot stream ranges
}

var _ store.Store = (*Store)(nil)

// New returns a store that uses client, which stays the caller's to close. It
// does no I/O. [Dial] makes a suitable client.
//
// If client is nil or an option is invalid, every call fails and says so. The
// same goes for a client whose KV or Watcher is wrapped, as by etcd's namespace
// package, unless [WithNamespace] says what the wrapper does, and for one with an
// endpoint that [Dial] would have split or trimmed.
//
// If client has one endpoint, and the member behind it serves no request for a few
// seconds, the store opens a connection of its own, which it closes with client.
func New(client *clientv3.Client, opts ...Option) *Store {
	s := &Store{rpc: rpc.New(client, defaultTimeout), limits: defaultLimits}
	var err error
	for _, opt := range opts {
		if opt.apply != nil {
			err = errors.Join(err, opt.apply(s))
		}
	}
	err = errors.Join(rpc.CheckGRPC(grpc.Version), s.checkClient(client), err)
	if err != nil {
		s.invalid = fmt.Errorf("etcd: %w", err)
	}
	return s
}

func (s *Store) checkClient(client *clientv3.Client) error {
	switch {
	case client == nil:
		return errors.New("the client is nil")
	case client.ActiveConnection() == nil:
		return errors.New("the client has no connection, as is so for one from v3client: " +
			"make it with Dial or clientv3.New, for an address at which the server listens")
	case s.Limits().MaxBytes <= 0:
		return fmt.Errorf("WithNamespace: a prefix of %d bytes leaves no room in a request", len(s.namespace))
	}
	return errors.Join(checkEndpoints(client.Endpoints()), s.checkWrapper("KV", client.KV), s.checkWrapper("Watcher", client.Watcher))
}

// Limits implements [store.Store]. See [WithLimits].
func (s *Store) Limits() store.Limits { return s.namespace.limits(s.limits) }

// Watch implements [store.Store]. It fails if a member is older than 3.5.13,
// behind etcd's gRPC proxy, and on a look-alike such as kine.
//
// After a reconnect, the watch has etcd replay its last events, to check that the store
// was not restored from a backup. If there are none to replay, it yields a batch that is
// Unproven or, unless req.Verifies is set, ends with [store.ErrCompacted].
//
// A watch that has missed tens of megabytes of small changes ends with
// [store.ErrCompacted], since etcd has no cheap way to send them in parts.
func (s *Store) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	req.Prefix = string(s.namespace) + req.Prefix
	w, err := watch.Open(ctx, s.rpc, req)
	if err != nil || s.namespace == "" {
		return w, err
	}
	return namespacedWatcher{w, s.namespace}, nil
}
