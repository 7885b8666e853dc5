// Package address parses the URLs of stores. No error of its own quotes a URL or a part of
// one, since in a malformed URL any part may be the password.
package address

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// A Kind is a kind of store.
type Kind string

// The kinds, by their usual schemes.
const (
	Etcd      Kind = "etcd"
	ZooKeeper Kind = "zookeeper"
	Postgres  Kind = "postgres"
)

var (
	kinds = map[string]Kind{"etcd": Etcd, "zookeeper": ZooKeeper, "zk": ZooKeeper, "postgres": Postgres, "postgresql": Postgres}
	ports = map[Kind]string{Etcd: "2379", ZooKeeper: "2181"}

	anyScheme = regexp.MustCompile(`^\s*([A-Za-z][A-Za-z0-9+.-]+)://`)
	// loginInQuery matches the parameters in which an @ is in order.
	loginInQuery = regexp.MustCompile(`[?&](user|password)=[^&]*`)
	hostName     = regexp.MustCompile(`^[\w.%-]*$`)
	paramName    = regexp.MustCompile(`^[\w.-]+$`)

	errEscape = errors.New("in a user name or password, write @ as %40, / as %2F, ? as %3F, & as %26 and % as %25")
)

// An Address is a store's URL in parts, with escapes decoded.
type Address struct {
	Kind           Kind
	User, Password string
	Hosts          []string // with ports, except where PostgreSQL's defaults apply
	Path           string
	Params         map[string]string
}

// IsURL reports whether arg begins with a scheme, and so is no file's name.
func IsURL(arg string) bool { return anyScheme.MatchString(arg) }

// IsStore reports whether arg begins with the scheme of a store.
func IsStore(arg string) bool {
	m := anyScheme.FindStringSubmatch(arg)
	return m != nil && kinds[strings.ToLower(m[1])] != ""
}

// Parse parses a store's URL. net/url cannot, since it may list several hosts.
func Parse(arg string) (Address, error) {
	if !IsStore(arg) {
		return Address{}, errors.New("a store is etcd://host:2379, zookeeper://host:2181/root or postgres://host/database; for TLS add ?tls=true, or PostgreSQL's ?sslmode=verify-full")
	}
	scheme, rest, _ := strings.Cut(strings.TrimSpace(arg), "://")
	a := Address{Kind: kinds[strings.ToLower(scheme)], Params: map[string]string{}}
	end := strings.IndexAny(rest+"/", "/?")
	authority, tail := rest[:end], rest[end:]
	if strings.Contains(loginInQuery.ReplaceAllString(tail, ""), "@") {
		return Address{}, fmt.Errorf("the URL has an @ after its host: %w", errEscape)
	}
	var malformed bool
	unescape := func(s string) string {
		decoded, err := url.PathUnescape(s)
		malformed = malformed || err != nil
		return decoded
	}
	if at := strings.LastIndexByte(authority, '@'); at >= 0 {
		user, password, _ := strings.Cut(authority[:at], ":")
		a.User, a.Password, authority = unescape(user), unescape(password), authority[at+1:]
	}
	path, query, _ := strings.Cut(tail, "?")
	a.Path = unescape(path)
	for param := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, value, ok := strings.Cut(param, "=")
		if !ok || !paramName.MatchString(name) {
			return Address{}, fmt.Errorf("a parameter of the URL is not name=value: %w", errEscape)
		}
		a.Params[name] = unescape(value)
	}
	if malformed {
		return Address{}, fmt.Errorf("the URL has a %% that begins no escape: %w", errEscape)
	}
	if a.hasStrayPassword() {
		return Address{}, errors.New("the URL has a password in the wrong place: write user:password@host, or parameters as ?name=value&password=value")
	}
	for i, host := range strings.FieldsFunc(authority, func(r rune) bool { return r == ',' }) {
		host, ok := completeHost(strings.TrimSpace(host), ports[a.Kind])
		if !ok {
			return Address{}, fmt.Errorf("host %d of the URL is not a name or address with an optional port, such as db1:2379 or [::1]:2379", i+1)
		}
		a.Hosts = append(a.Hosts, host)
	}
	return a, nil
}

// hasStrayPassword reports whether a wrong separator has joined a password to a part of a
// that messages show, be they ours or the server's.
func (a Address) hasStrayPassword() bool {
	for name, value := range a.Params {
		if !strings.HasSuffix(name, "password") && passwordSetting.MatchString(value) {
			return true
		}
	}
	// Only the other stores take name:password as a user.
	inUser := a.Kind == Postgres && strings.Contains(a.User+a.Params["user"], ":")
	return inUser || passwordSetting.MatchString(a.User+a.Path)
}

// completeHost checks a host, and gives it the default port if it has none.
func completeHost(hostPort, defaultPort string) (string, bool) {
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		host, _, err = net.SplitHostPort(hostPort + ":")
		port = defaultPort
	}
	n, _ := strconv.ParseUint(port, 10, 32)
	ip, _, _ := strings.Cut(host, "%")
	if err != nil || port != "" && (n == 0 || n > 65535) || !hostName.MatchString(host) && net.ParseIP(ip) == nil {
		return "", false
	}
	return strings.TrimSuffix(net.JoinHostPort(host, port), ":"), true
}

// String returns the URL without its credentials, and with only the parameters that tell
// one store from another.
func (a Address) String() string {
	s := string(a.Kind) + "://" + strings.Join(a.Hosts, ",") + strings.TrimSuffix(a.Path, "/")
	separator := "?"
	for _, name := range []string{"service", "host", "port", "dbname", "schema", "namespace"} {
		if value := a.Params[name]; value != "" {
			s, separator = s+separator+name+"="+value, "&"
		}
	}
	return s
}
