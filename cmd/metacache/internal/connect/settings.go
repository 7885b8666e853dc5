package connect

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
)

// A Setting is one thing that can be said about a store: by a parameter of its URL, or else
// by a flag, or else by a variable. Flags and variables are for one kind of store each, so
// that no password is sent to a server of another kind.
type Setting struct {
	Kind        address.Kind
	Name, Usage string
	Switch      bool
}

// Settings lists them all. Those of PostgreSQL's own are left to its client.
var Settings = slices.Concat(
	security(address.Etcd), []Setting{
		{Kind: address.Etcd, Name: "namespace", Usage: "the `prefix` that the program's client puts before every key"},
		{Kind: address.Etcd, Name: "max-request-bytes", Usage: "the servers' `limit`, if it is not the default"},
	},
	security(address.ZooKeeper), []Setting{
		{Kind: address.ZooKeeper, Name: "stamps", Usage: "the `znode` of the program's Config.Stamps, if it is not the default"},
		{Kind: address.ZooKeeper, Name: "max-request-bytes", Usage: "the servers' jute.maxbuffer, if that `limit` is not the default"},
		{Kind: address.Postgres, Name: "schema", Usage: "the `schema` of the store (default metacache)"},
		{Kind: address.Postgres, Name: "password-file", Usage: "a `file` that holds the password"},
	},
)

func security(kind address.Kind) []Setting {
	return []Setting{
		{Kind: kind, Name: "user", Usage: "the `name` to log in with, or name:password"},
		{Kind: kind, Name: "password", Usage: "the `password`"},
		{Kind: kind, Name: "password-file", Usage: "a `file` that holds the password"},
		{Kind: kind, Name: "tls", Usage: "use TLS, which the next four imply", Switch: true},
		{Kind: kind, Name: "cacert", Usage: "a PEM `file` of the authorities to trust"},
		{Kind: kind, Name: "cert", Usage: "a PEM `file` with the client's certificate"},
		{Kind: kind, Name: "key", Usage: "a PEM `file` with that certificate's key"},
		{Kind: kind, Name: "insecure-skip-tls-verify", Usage: "trust any server", Switch: true},
	}
}

// Flag returns the name of s's flag. etcd's are those of etcdctl.
func (s Setting) Flag() string {
	if s.Kind == address.Etcd {
		return s.Name
	}
	return string(s.Kind) + "-" + s.Name
}

// Variable returns the name of s's environment variable.
func (s Setting) Variable() string {
	prefix := map[address.Kind]string{address.Etcd: "ETCDCTL_", address.ZooKeeper: "ZOOKEEPER_", address.Postgres: "PG"}[s.Kind]
	return prefix + strings.ToUpper(strings.ReplaceAll(s.Name, "-", "_"))
}

// settings are those of one store: from its URL, from flags and from variables, in that order.
type settings [3]map[string]string

// settingsOf also returns the URL's other parameters.
func (o Options) settingsOf(a address.Address) (s settings, others map[string]string) {
	s, others = settings{{}, {}, {}}, maps.Clone(a.Params)
	for _, setting := range Settings {
		if setting.Kind != a.Kind {
			continue
		}
		if value, ok := others[setting.Name]; ok {
			s[0][setting.Name] = value
			delete(others, setting.Name)
		}
		if value, ok := o.Flags[setting.Flag()]; ok {
			s[1][setting.Name] = value
		}
		if value := o.Getenv(setting.Variable()); value != "" {
			s[2][setting.Name] = value
		}
	}
	plain, err := strconv.ParseBool(o.Getenv("ETCDCTL_INSECURE_TRANSPORT")) // false is how etcdctl is told to use TLS
	if a.Kind == address.Etcd && err == nil && !plain && s[2]["tls"] == "" {
		s[2]["tls"] = "true"
	}
	if a.User != "" {
		s[0]["user"] = a.User
	}
	if a.Password != "" {
		s[0]["password"] = a.Password
	}
	return s, others
}

// errUnknownParameter does not name the parameter, which may be the end of a password.
func errUnknownParameter(kind address.Kind) error {
	var names []string
	for _, s := range Settings {
		if s.Kind == kind {
			names = append(names, s.Name)
		}
	}
	return fmt.Errorf("the URL has an unknown parameter; %s takes %s", kind, strings.Join(names, ", "))
}

// get returns a setting. An empty one in the URL hides the flag and the variable.
func (s settings) get(name string) string {
	for _, layer := range s {
		if value, ok := layer[name]; ok {
			return value
		}
	}
	return ""
}

// number returns a setting that is a positive number, or zero if it is not set.
func (s settings) number(name string) (int, error) {
	if s.get(name) == "" {
		return 0, nil
	}
	n, err := strconv.Atoi(s.get(name))
	if err != nil || n <= 0 {
		return 0, fmt.Errorf("%s must be a positive number", name)
	}
	return n, nil
}

func (s settings) isOn(name string, byDefault bool) (bool, error) {
	if s.get(name) == "" {
		return byDefault, nil
	}
	on, err := strconv.ParseBool(s.get(name))
	if err != nil {
		return false, fmt.Errorf("%s must be true or false", name)
	}
	return on, nil
}

// login returns the user and the password. It skips a password that was given for another user.
func (s settings) login() (user, password string, err error) {
	user, _, _ = strings.Cut(s.get("user"), ":")
	for _, layer := range s {
		name, attached, isAttached := strings.Cut(layer["user"], ":")
		_, named := layer["user"]
		switch {
		case named && name != user:
		case layer["password"] != "":
			return user, layer["password"], nil
		case layer["password-file"] != "":
			password, err = readPassword(layer["password-file"])
			return user, password, err
		case isAttached:
			return user, attached, nil
		}
	}
	return user, "", nil
}

func readPassword(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	if err != nil {
		return "", fmt.Errorf("password-file: %w", err)
	}
	return strings.TrimRight(string(content), "\r\n"), nil
}

// tls returns nil if the connection is to be plain.
func (s settings) tls() (*tls.Config, error) {
	cacert, cert, key := s.get("cacert"), s.get("cert"), s.get("key")
	insecure, err := s.isOn("insecure-skip-tls-verify", false)
	if err != nil {
		return nil, err
	}
	on, err := s.isOn("tls", insecure || cacert+cert+key != "")
	if err != nil || !on {
		return nil, err
	}
	cfg := &tls.Config{InsecureSkipVerify: insecure}
	if cacert != "" {
		pem, err := os.ReadFile(cacert)
		if err != nil {
			return nil, fmt.Errorf("cacert: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if found := cfg.RootCAs.AppendCertsFromPEM(pem); !found {
			return nil, fmt.Errorf("cacert: %s has no PEM certificate", cacert)
		}
	}
	if (cert == "") != (key == "") {
		return nil, errors.New("cert and key must be given together")
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("cert and key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, nil
}
