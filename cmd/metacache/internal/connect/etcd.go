package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/grpclog"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// gRPC would log to stderr, past the command's escaping, and at some levels with passwords.
func init() { grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard)) }

func openEtcd(ctx context.Context, a address.Address, s settings, o Options) (*Store, error) {
	cfg, err := etcdConfig(a, s, o)
	if err != nil {
		return nil, err
	}
	namespace := s.get("namespace")
	opts := []etcd.Option{etcd.WithTimeout(o.Timeout), etcd.WithNamespace(namespace)}
	maxRequest, err := s.number("max-request-bytes")
	if err != nil {
		return nil, err
	}
	if maxRequest > 0 {
		const defaultOps, headerBytes = 128, 1 << 10
		opts = append(opts, etcd.WithLimits(store.Limits{MaxOps: defaultOps, MaxBytes: maxRequest - headerBytes}))
	}
	// The client outlives ctx, so that an interrupted copy can revoke its lease.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	cfg.Context = life
	dialed := context.AfterFunc(ctx, end)
	client, err := etcd.Dial(cfg)
	dialed()
	if err != nil {
		end()
		return nil, err
	}
	location := fmt.Sprintln(a.Kind, cfg.Endpoints, namespace)
	return &Store{Store: etcd.New(client, opts...), Location: location, Namespace: namespace, RaiseSteps: etcdRaiseSteps, Close: func() {
		client.Close()
		end()
	}}, nil
}

func etcdConfig(a address.Address, s settings, o Options) (cfg clientv3.Config, err error) {
	cfg = clientv3.Config{Endpoints: a.Hosts, DialTimeout: o.Timeout}
	if strings.Trim(a.Path, "/") != "" {
		return cfg, errors.New("an etcd URL has no path: give the prefix as an argument of its own")
	}
	if len(a.Hosts) == 0 {
		endpoints := o.Getenv("ETCDCTL_ENDPOINTS")
		switch {
		case endpoints == "":
			return cfg, errors.New("the URL has no host, and ETCDCTL_ENDPOINTS is not set")
		case strings.Contains(endpoints, "@"):
			return cfg, errors.New("ETCDCTL_ENDPOINTS has an @: give credentials in ETCDCTL_USER")
		}
		cfg.Endpoints = []string{endpoints}
	}
	cfg.Username, cfg.Password, err = s.login()
	if err != nil {
		return cfg, err
	}
	if cfg.Username != "" && cfg.Password == "" { // the client would silently not log in
		return cfg, errors.New("the user has no password: give --password-file, or set ETCDCTL_PASSWORD")
	}
	cfg.TLS, err = s.tls()
	return cfg, err
}

func etcdRaiseSteps(current, above store.Revision) string {
	return fmt.Sprintf(`  1. Stop the target's writers, and run: etcdctl snapshot save target.db
  2. Stop every member. On each, with its usual --name, --initial-cluster and --initial-advertise-peer-urls, run:
       etcdutl snapshot restore target.db --data-dir NEW-DIR --bump-revision %d --mark-compacted
  3. Start every member on its NEW-DIR.`, above-current+raiseSlack)
}

// raiseSlack is added to the revision in the steps, since the source may move on meanwhile.
const raiseSlack = 1_000_000
