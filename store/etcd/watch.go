package etcd

import (
	"context"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/watch"
)

// Watch implements [store.Store]. It fails if a member is older than 3.5.13,
// behind etcd's gRPC proxy, and on a look-alike such as kine.
//
// After a reconnect, the watch checks that the store was not restored from a
// backup. If req.Verifies is set, as it is by a cache, it has etcd replay the last
// events. Otherwise it has etcd go through all keys of the prefix, both when it
// opens and each time that it reconnects.
//
// A watch that has missed tens of megabytes of small changes ends with
// [store.ErrCompacted], since etcd has no cheap way to send them in parts.
func (s *Store) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	req.Prefix = string(s.namespace) + req.Prefix
	w, err := watch.Open(ctx, &watch.Source{Client: s.rpc, Read: s.read}, req)
	if err != nil || s.namespace == "" {
		return w, err
	}
	return namespacedWatcher{w, s.namespace}, nil
}
