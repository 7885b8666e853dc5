// Package rpc sends requests to an etcd cluster. It chooses the member, retries
// what is safe to retry, and turns etcd's errors into those of package store.
package rpc

import (
	"log/slog"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A Client is one store's way to the cluster. Set its fields before the first call.
type Client struct {
	Etcd    *clientv3.Client
	KV      pb.KVClient
	Timeout time.Duration // how long a call waits for a cluster that does not answer
	Log     *slog.Logger

	health  health
	warnOld sync.Once
}
