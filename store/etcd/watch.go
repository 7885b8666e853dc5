package etcd

import (
	"context"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/watch"
)

// Watch implements [store.Store]. It fails on a server older than 3.5.13, and
// behind etcd's gRPC proxy.
//
// To detect a restore from backup, the watch has etcd go through the keys of
// the prefix when it opens and each time that it reconnects.
func (s *Store) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	return watch.Open(ctx, &watch.Source{Client: s.rpc, Read: s.read}, req)
}
