package etcd

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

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
// An element of cfg.Endpoints may list several, as a flag or a file does, separated by
// commas, semicolons or white space. Dial fails if one is not a host and port or a Unix socket,
// unless cfg has DialOptions, which may hold a dialer that understands other addresses.
//
// Dial does not need the cluster to be up, unless cfg has RejectOldCluster or
// gRPC's WithBlock. With a password it tries to log in, and fails if etcd refuses
// the password. If no member can answer, it returns a client that logs in before
// its first request: at once if connections are refused or there is no leader,
// and otherwise after DialTimeout. A wrong password then fails each request.
//
// The caller closes the client.
func Dial(cfg clientv3.Config) (*clientv3.Client, error) {
	endpoints, err := parseEndpoints(cfg.Endpoints, len(cfg.DialOptions) > 0)
	if err != nil {
		return nil, fmt.Errorf("etcd: dial: %w", err)
	}
	cfg.Endpoints = endpoints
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

// address matches what clientv3 can dial over TCP. It ignores a URL's user and path.
var address = regexp.MustCompile(`^(?:(?i:https?)://(?:[^/]*@)?([^/"']+)(?:/.*)?|([^/"'@=]+))$`)

// parseEndpoints turns lists as people type them into one endpoint an element. gRPC
// would take any text for an address, and silently never use that member. If there may
// be a dialer of the caller's own, only that can judge an address.
func parseEndpoints(lists []string, ownDialer bool) (endpoints []string, _ error) {
	for _, list := range lists {
		for _, e := range splitEndpoints(list) {
			if !isSocket(e) {
				e = strings.TrimSuffix(e, "/")
			}
			if !ownDialer && !dialable(e) {
				return nil, fmt.Errorf("the endpoint %q is not host:port, http(s)://host:port or unix(s):path", e)
			}
			endpoints = append(endpoints, e)
		}
	}
	uses := func(scheme string) bool {
		return slices.ContainsFunc(endpoints, func(e string) bool { return strings.HasPrefix(strings.ToLower(e), scheme) })
	}
	switch {
	case len(endpoints) == 0:
		return nil, fmt.Errorf("no endpoints are given: the list %q is empty", lists)
	case uses("http://") && uses("https://"):
		return nil, fmt.Errorf("the endpoints %q mix http and https, and a client uses one of them for all", endpoints)
	}
	return endpoints, nil
}

// splitEndpoints returns the endpoints in a list. A socket's path may hold any character,
// so a list that begins with one is split only if another endpoint follows.
func splitEndpoints(list string) []string {
	const byteOrderMark = '\uFEFF'
	separator := func(r rune) bool { return r == ',' || r == ';' || r == byteOrderMark || unicode.IsSpace(r) }
	fields := strings.FieldsFunc(list, separator)
	if len(fields) > 1 && isSocket(fields[0]) && !slices.ContainsFunc(fields[1:], dialable) {
		return []string{strings.TrimFunc(list, separator)}
	}
	return fields
}

// checkEndpoints refuses the endpoints of a client that was given a list as people type it.
// To tidy them now would be too late: the client has chosen its TLS settings by the first.
func checkEndpoints(endpoints []string) error {
	for _, e := range endpoints {
		tidy := splitEndpoints(e)
		if len(tidy) > 0 && tidy[0] != e {
			return fmt.Errorf("the client's endpoint %q would never be reached: give it as %q, or make the client with Dial", e, tidy)
		}
	}
	return nil
}

func isSocket(endpoint string) bool {
	return strings.HasPrefix(endpoint, "unix:") || strings.HasPrefix(endpoint, "unixs:")
}

func dialable(endpoint string) bool {
	if isSocket(endpoint) {
		return true
	}
	m := address.FindStringSubmatch(endpoint)
	if m == nil {
		return false
	}
	_, port, _ := net.SplitHostPort(m[1] + m[2])
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}
