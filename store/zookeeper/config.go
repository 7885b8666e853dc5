package zookeeper

import (
	"cmp"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/metacache/metacache/store/zookeeper/internal/plan"
	"github.com/metacache/metacache/store/zookeeper/internal/wire"
)

// A Config says how to reach an ensemble. Servers and Root are required.
type Config struct {
	// Servers are the members of one ensemble, each as host:port. An element may hold
	// several, with commas or blanks between them.
	Servers []string
	// Root is a znode. Keys are whole paths under it, so a cache's prefix is the
	// same as on etcd. The store holds all of it in memory, and must be allowed to
	// read all of it. If it is missing, the first write creates it.
	Root string

	// TLS, if not nil, secures every connection.
	TLS *tls.Config
	// Username and Password, if set, are for the digest scheme. ZooKeeper accepts
	// any password: a wrong one shows as a refusal by some node's ACL. Blanks and
	// line ends around either do no harm.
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
	// It bounds a transaction, and the paths of one session's keys together.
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
	cfg.Servers, cfg.TLS = splitServers(cfg.Servers), cfg.TLS.Clone()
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
	layout.ACLGrowth = cfg.aclGrowth()
	if err := cfg.check(); err != nil {
		return cfg, layout, err
	}
	if size := stampBytes(layout); size > minMaxRequest/2 {
		return cfg, layout, fmt.Errorf("Config.ACL, with the identities that it stands for, makes each new node take %d bytes, and the limit is %d", size, minMaxRequest/2)
	}
	return cfg, layout, nil
}

// stampBytes returns what the creation of one stamp takes in the server's log.
func stampBytes(l plan.Layout) int {
	var m wire.Multi
	m.Create(l.Stamp(l.Root), nil, l.ACL, false)
	return l.LoggedSize(&m)
}

// isBlank reports whether r is white space, or the byte order mark that an editor may start a file with.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }

// splitServers returns each server of a list that was typed, or read from a file.
func splitServers(list []string) (servers []string) {
	for server := range strings.FieldsFuncSeq(strings.Join(list, ","), func(r rune) bool { return r == ',' || isBlank(r) }) {
		if scheme, rest, ok := strings.Cut(server, "://"); ok && slices.Contains([]string{"zk", "zookeeper", "tcp"}, strings.ToLower(scheme)) {
			server = rest
		}
		servers = append(servers, strings.TrimSuffix(server, "/"))
	}
	return servers
}

var hostName = regexp.MustCompile(`^[\w.-]*$`)

// checkServer returns why server is not a host:port, or nil.
func checkServer(server string) error {
	host, port, splitErr := net.SplitHostPort(server)
	number, portErr := strconv.ParseUint(port, 10, 16)
	_, ipErr := netip.ParseAddr(host)
	switch {
	case strings.Contains(server, "://"):
		return errors.New("leave out the scheme; for TLS, set Config.TLS")
	case strings.Contains(server, "/"):
		return errors.New("give a chroot as Config.Root, and start each key with it")
	case splitErr != nil && strings.Count(server, ":") > 1 && !strings.HasPrefix(server, "["):
		return errors.New("it has more than one colon; put commas between servers, and brackets around an IPv6 address, as in [::1]:2181")
	case port == "":
		return errors.New("its port is missing; ZooKeeper's usual one is 2181")
	case portErr != nil || number == 0:
		return errors.New("its port is not a number from 1 to 65535")
	case ipErr != nil && !hostName.MatchString(host):
		return errors.New("its host is neither a name nor an IP address")
	}
	return nil
}

func (cfg Config) check() error {
	for _, server := range cfg.Servers {
		if strings.Contains(server, "@") { // the error must not show a password
			return errors.New("Config.Servers has an @: give credentials as Config.Username and Config.Password")
		} else if err := checkServer(server); err != nil {
			return fmt.Errorf("Config.Servers: %q is not a host:port: %w", server, err)
		}
	}
	for _, field := range [][2]string{{"Root", cfg.Root}, {"Stamps", cfg.Stamps}} {
		if strings.TrimFunc(field[1], isBlank) != field[1] { // trimming would not help, since each key starts with the root
			return fmt.Errorf("the Config's %s, %q, has a blank, a line end or a byte order mark at one end", field[0], field[1])
		}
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
	case cfg.Username != "" && cfg.logins()[0].user == "":
		return errors.New("Config.Username is blank")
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
	return slices.ContainsFunc(cfg.logins(), func(l login) bool {
		sum := sha1.Sum([]byte(l.user + ":" + l.password))
		ours := base64.StdEncoding.EncodeToString(sum[:])
		// A hash of another length is from a server that is set to another algorithm.
		return user == l.user && (hash == ours || len(hash) != len(ours))
	})
}

// A login is an identity in the digest scheme.
type login struct{ user, password string }

// logins returns the identities that each connection takes. Blanks around a name or a password
// mostly come from the file that it was read from, but they may be part of it, and ZooKeeper
// would report neither mistake. So the store then logs in both without and with them.
func (cfg Config) logins() []login {
	if cfg.Username == "" {
		return nil
	}
	trimmed := login{strings.TrimFunc(cfg.Username, isBlank), strings.TrimFunc(cfg.Password, isBlank)}
	return slices.Compact([]login{trimmed, {cfg.Username, cfg.Password}})
}

// aclGrowth returns [plan.Layout.ACLGrowth].
func (cfg Config) aclGrowth() (growth int) {
	const (
		entryBytes   = 18  // an entry's permissions, lengths and scheme
		hashBytes    = 89  // a colon, and a hash of up to 512 bits in base64
		subjectBytes = 512 // for a certificate that is chosen during the handshake
	)
	identities := 0
	for _, l := range cfg.logins() {
		identities += entryBytes + reencodedBytes(l.user) + hashBytes
	}
	if cfg.TLS != nil {
		subject := 0
		if cfg.TLS.GetClientCertificate != nil {
			subject = subjectBytes
		}
		for _, cert := range cfg.TLS.Certificates {
			if len(cert.Certificate) == 0 {
				continue
			}
			if leaf, err := x509.ParseCertificate(cert.Certificate[0]); err == nil {
				subject = max(subject, 3*len(leaf.RawSubject)) // Java may spell it in hexadecimal
			}
		}
		identities += entryBytes + subject
	}
	for _, a := range cfg.ACL {
		growth += reencodedBytes(a.ID) - len(a.ID)
		if a.Scheme == "auth" {
			growth += identities
		}
	}
	return growth
}

// reencodedBytes returns the most bytes that s takes once a server has decoded it and
// encoded it again. It turns each byte that is not UTF-8 into three.
func reencodedBytes(s string) int {
	n := len(s)
	for _, b := range []byte(s) {
		if b >= utf8.RuneSelf {
			n += 2
		}
	}
	return n
}

// stampsAdvice is for a client that may not use the stamps where they are.
func (cfg Config) stampsAdvice() string {
	return fmt.Sprintf("set Config.Stamps, in every store that writes these keys, to a node that they all may write, such as %q", plan.Below(cfg.Root)+".metacache")
}

// silence is how long a server may owe a reply and send nothing.
func (cfg Config) silence() time.Duration { return cfg.Timeout / 3 }
