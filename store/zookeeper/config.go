package zookeeper

import (
	"cmp"
	"crypto/sha1"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/metacache/metacache/store/zookeeper/internal/plan"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// A Config says how to reach an ensemble. Servers and Root are required.
type Config struct {
	// Servers are the members of one ensemble, each as host:port.
	Servers []string
	// Root is a znode. Keys are whole paths under it, so a cache's prefix is the
	// same as on etcd. The store holds all of it in memory, and must be allowed to
	// read all of it. If it is missing, the first write creates it.
	Root string

	// TLS, if not nil, secures every connection.
	TLS *tls.Config
	// Username and Password, if set, are for the digest scheme. ZooKeeper accepts
	// any password: a wrong one shows as a refusal by some node's ACL.
	Username, Password string
	// ACL is given to the nodes that the store creates, and must let the store read
	// them. The default is all permissions: for the authenticated user if there is
	// a Username, and otherwise for anyone.
	ACL []ACL

	// Stamps is a znode under which the first write creates 256 empty nodes, with
	// which stores detect each other's creations. All stores that write the same
	// keys must use the same one. The default is beside the top node of Root:
	// "/app.metacache" for any root within "/app", and "/.metacache" for "/".
	// If it is within Root, it must be a child of Root.
	Stamps string

	// Timeout bounds a call, and is 10 s by default. The store leaves a server that
	// owes it a reply and is silent for a third of that.
	Timeout time.Duration
	// RescanInterval is how often the store reads the whole tree again, to find
	// nodes that it may no longer read, since those send no events. The default is
	// five minutes.
	RescanInterval time.Duration
	// MaxRequestBytes is the servers' jute.maxbuffer, which is 1,048,575 by default.
	// A server drops a connection that sends more.
	MaxRequestBytes int
	// Logger is told of lost connections and restores. By default nothing is logged.
	Logger *slog.Logger
}

// An ACL grants permissions on a node to an identity, such as "anyone" in the
// scheme "world".
type ACL struct {
	Scheme, ID  string
	Permissions Permissions
}

// Permissions are a set of the things that an [ACL] allows.
type Permissions int32

// The permissions, with ZooKeeper's values.
const (
	PermRead   Permissions = 1 << iota // read the node and list its children
	PermWrite                          // set its data
	PermCreate                         // create children
	PermDelete                         // delete children
	PermAdmin                          // set its ACL

	PermAll = PermRead | PermWrite | PermCreate | PermDelete | PermAdmin
)

const (
	defaultMaxRequest = 1<<20 - 1
	minMaxRequest     = 128 << 10
	maxMaxRequest     = readBudget
	// forwardingAllowance is kept back from jute.maxbuffer, which also bounds a
	// request with the header that a follower adds, and a Java client's reply.
	forwardingAllowance = 1 << 10
)

// complete checks cfg and fills in its defaults.
func (cfg Config) complete() (Config, plan.Layout, error) {
	top, _, _ := strings.Cut(strings.TrimPrefix(cfg.Root, "/"), "/")
	cfg.Stamps = cmp.Or(cfg.Stamps, "/"+top+".metacache")
	cfg.Timeout = cmp.Or(cfg.Timeout, 10*time.Second)
	cfg.RescanInterval = cmp.Or(cfg.RescanInterval, 5*time.Minute)
	cfg.MaxRequestBytes = cmp.Or(cfg.MaxRequestBytes, defaultMaxRequest)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler)).With(slog.String("root", cfg.Root))
	cfg.Servers, cfg.TLS = slices.Clone(cfg.Servers), cfg.TLS.Clone()
	switch {
	case len(cfg.ACL) > 0:
	case cfg.Username != "":
		cfg.ACL = []ACL{{Scheme: "auth", Permissions: PermAll}}
	default:
		cfg.ACL = []ACL{{Scheme: "world", ID: "anyone", Permissions: PermAll}}
	}
	layout := plan.Layout{Root: cfg.Root, Stamps: cfg.Stamps, MaxRequest: cfg.MaxRequestBytes - forwardingAllowance}
	for _, a := range cfg.ACL {
		layout.ACL = append(layout.ACL, wire.ACL{Perms: int32(a.Permissions), Scheme: a.Scheme, ID: a.ID})
	}
	return cfg, layout, cfg.check()
}

func (cfg Config) check() error {
	for _, server := range cfg.Servers {
		if _, port, err := net.SplitHostPort(server); err != nil || port == "" || strings.Contains(port, "/") {
			return fmt.Errorf("Config.Servers: %q is not a host:port", server)
		}
	}
	for _, field := range [][2]string{{"Root", cfg.Root}, {"Stamps", cfg.Stamps}} {
		if err := plan.CheckPath(field[1]); err != nil {
			return fmt.Errorf("the Config's %s, %q, is not a legal path: %w", field[0], field[1], err)
		} else if plan.Ignored(field[1]) {
			return fmt.Errorf("the Config's %s, %q, is reserved for ZooKeeper itself", field[0], field[1])
		}
	}
	switch {
	case len(cfg.Servers) == 0:
		return errors.New("Config.Servers is empty")
	case plan.Within(cfg.Root, cfg.Stamps), plan.Within(cfg.Stamps, cfg.Root) && path.Dir(cfg.Stamps) != cfg.Root:
		return fmt.Errorf("Config.Stamps: %q must be apart from the root %q, or a child of it", cfg.Stamps, cfg.Root)
	case strings.Contains(cfg.Username, ":"):
		return errors.New("Config.Username has a colon, which the digest scheme cannot take")
	case cfg.Username == "" && cfg.Password != "":
		return errors.New("Config.Password needs a Username")
	case cfg.Timeout < time.Millisecond:
		return fmt.Errorf("Config.Timeout is %v, and must be at least 1ms", cfg.Timeout)
	case cfg.RescanInterval < 0:
		return fmt.Errorf("Config.RescanInterval is %v, and must not be negative", cfg.RescanInterval)
	case cfg.MaxRequestBytes < minMaxRequest || cfg.MaxRequestBytes > maxMaxRequest:
		return fmt.Errorf("Config.MaxRequestBytes is %d, and must be from %d to %d", cfg.MaxRequestBytes, minMaxRequest, maxMaxRequest)
	case !slices.ContainsFunc(cfg.ACL, cfg.mayRead):
		return errors.New("Config.ACL does not let the store read the nodes that it creates")
	}
	return nil
}

// mayRead returns false if a certainly does not let this client read.
func (cfg Config) mayRead(a ACL) bool {
	if a.Permissions&PermRead == 0 {
		return false
	} else if a.Scheme != "digest" {
		return true
	}
	user, hash, _ := strings.Cut(a.ID, ":")
	sum := sha1.Sum([]byte(cfg.Username + ":" + cfg.Password))
	ours := base64.StdEncoding.EncodeToString(sum[:])
	// A hash of another length is from a server that is set to another algorithm.
	return user == cfg.Username && (hash == ours || len(hash) != len(ours))
}

// silence is how long a server may owe a reply and send nothing.
func (cfg Config) silence() time.Duration { return cfg.Timeout / 3 }
