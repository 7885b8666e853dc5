// Package rpc sends requests to an etcd cluster. It chooses the member, retries
// what is safe to retry, and turns etcd's errors into those of package store.
package rpc

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc/connectivity"
)

// A call is slow after a few times the usual latency, within these bounds.
const (
	minHedgeDelay = 100 * time.Millisecond
	maxHedgeDelay = 500 * time.Millisecond
)

// A Client is one store's way to the cluster. Set its fields before the first call.
type Client struct {
	Etcd    *clientv3.Client
	Timeout time.Duration // how long a call waits for a cluster that does not answer
	Log     *slog.Logger

	conns    connTable
	history  atomic.Pointer[History]
	stranded atomic.Int32 // the open watchers of histories that have ended
	checks   singleflight.Group
	outage   outage
	spare    atomic.Pointer[spare]
	latency  atomic.Int64              // a moving average, in nanoseconds
	login    atomic.Pointer[time.Time] // when the one that Invoke is making began
	logins   atomic.Int64              // that have succeeded, if a firstLogin counts them
	warnOld  sync.Once
}

// New returns a client that uses etcd's connection, and logs nothing.
func New(etcd *clientv3.Client, timeout time.Duration) *Client {
	s := &Client{Etcd: etcd, Timeout: timeout, Log: slog.New(slog.DiscardHandler)}
	s.history.Store(newHistory(0))
	return s
}

// KV returns etcd's key-value service, for one attempt.
func (s *Client) KV() pb.KVClient { return pb.NewKVClient(s.Channel()) }

// Closed reports whether the caller has closed the etcd client. The client's
// context alone does not tell: it also ends with clientv3.Config.Context, as on
// a signal, and the connection then still serves the program's last requests.
func (s *Client) Closed() bool {
	return s.Etcd.Ctx().Err() != nil && s.Etcd.ActiveConnection().GetState() == connectivity.Shutdown
}

// endpoints returns the number of connections that gRPC tries to keep.
func (s *Client) endpoints() int {
	endpoints := s.Etcd.Endpoints() // a copy
	for i, e := range endpoints {
		endpoints[i] = withoutScheme(e)
	}
	slices.Sort(endpoints)
	return len(slices.Compact(endpoints))
}

func (s *Client) observeLatency(latency time.Duration) {
	old := s.latency.Load()
	s.latency.Store(old + (int64(latency)-old)/8) // a lost update is harmless
}

// hedgeDelay is how long a call waits before it tries another member too.
func (s *Client) hedgeDelay() time.Duration {
	return min(max(4*time.Duration(s.latency.Load()), minHedgeDelay), maxHedgeDelay)
}
