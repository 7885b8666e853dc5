package etcd

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"

	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// Dial is [clientv3.New] with defaults that suit a long-lived watch. Where cfg
// leaves them unset, it adds:
//
//   - a keepalive ping after 10 s of silence, with 5 s to answer;
//   - at most about 1 s between attempts to reconnect, for gRPC's 2 minutes;
//   - a DialTimeout of 5 s;
//   - a logger that discards everything.
//
// Dial does not need the cluster to be up, unless cfg has RejectOldCluster or
// gRPC's WithBlock. With a password it tries to log in, and fails if etcd refuses
// the password. If no member can answer, it returns a client that logs in before
// its first request: at once if connections are refused or there is no leader,
// and otherwise after DialTimeout. A wrong password then fails each request.
//
// The caller closes the client.
func Dial(cfg clientv3.Config) (*clientv3.Client, error) {
	if len(cfg.Endpoints) == 0 {
		return nil, errors.New("etcd: dial: no endpoints are given")
	}
	if slices.ContainsFunc(cfg.Endpoints, func(e string) bool { return strings.TrimSpace(e) == "" }) {
		return nil, fmt.Errorf("etcd: dial: one of the endpoints %q is empty", cfg.Endpoints)
	}
	if cfg.DialTimeout == 0 {
		cfg.DialTimeout = defaultTimeout
	}
	if cfg.DialKeepAliveTime == 0 {
		cfg.DialKeepAliveTime = 10 * time.Second // the least that gRPC allows
	}
	if cfg.DialKeepAliveTimeout == 0 {
		cfg.DialKeepAliveTimeout = 5 * time.Second
	}
	if cfg.Logger == nil && cfg.LogConfig == nil {
		cfg.Logger = zap.NewNop()
	}
	reconnect := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           grpcbackoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
		MinConnectTimeout: cfg.DialTimeout,
	})
	cfg.DialOptions = append([]grpc.DialOption{reconnect}, cfg.DialOptions...) // the caller's come last, and win

	client, err := rpc.NewEtcdClient(cfg)
	if err != nil {
		return nil, fmt.Errorf("etcd: dial %s: %w", strings.Join(cfg.Endpoints, ", "), err)
	}
	return client, nil
}
