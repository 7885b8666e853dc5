package connect

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
)

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestAPasswordGoesOnlyToItsUserAndItsKindOfStore(t *testing.T) {
	type values = map[string]string
	file := writeFile(t, "\ufefffrom file\r\n")
	for _, c := range []struct {
		url        string
		flags, env values
		want       string
	}{
		{"etcd://h", nil, values{"ETCDCTL_USER": "env:a:b"}, "env/a:b"},
		{"etcd://h", values{"user": "flag"}, values{"ETCDCTL_PASSWORD": "p"}, "flag/p"},
		{"etcd://url:u@h", values{"user": "flag:f"}, nil, "url/u"},
		{"etcd://url@h", values{"user": "flag:f"}, values{"ETCDCTL_USER": "env", "ETCDCTL_PASSWORD": "e"}, "url/"},
		{"etcd://url@h?password-file=" + file, values{"password": "f"}, nil, "url/from file"},
		{"etcd://h?user=", nil, values{"ETCDCTL_USER": "env:e"}, "/"},
		{"zookeeper://h", values{"user": "flag:f"}, values{"ETCDCTL_USER": "env:e"}, "/"},
		{"zookeeper://h", values{"zookeeper-user": "flag"}, values{"ZOOKEEPER_PASSWORD_FILE": file}, "flag/from file"},
	} {
		a, err := address.Parse(c.url)
		require.NoError(t, err)
		s, _ := Options{Flags: c.flags, Getenv: func(name string) string { return c.env[name] }}.settingsOf(a)
		user, password, err := s.login()
		require.NoError(t, err)
		assert.Equal(t, c.want, user+"/"+password, c)
	}
}

func TestPostgresTakesPsqlsFilesAndVariables(t *testing.T) {
	t.Setenv("PGSERVICEFILE", writeFile(t, "[prod]\nhost=db1\nport=6432\ndbname=app\nuser=ops\n"))
	t.Setenv("PGPASSFILE", writeFile(t, "db1:6432:app:ops:one\ndb2:*:*:*:two\n"))
	t.Setenv("PGSERVICE", "prod")
	t.Setenv("PGPASSWORD", "")
	for url, want := range map[string][]any{
		"postgres://":                   {"db1", uint16(6432), "app", "ops", "one"},
		"postgres://db2:1/other":        {"db2", uint16(1), "other", "ops", "two"},
		"postgres://u:a+%26 b@[::1],h/": {"::1", uint16(5432), "app", "u", "a+& b"},
	} {
		a, err := address.Parse(url)
		require.NoError(t, err)
		s, params := Options{Getenv: os.Getenv}.settingsOf(a)
		cfg, err := postgresConfig(a, s, params)
		require.NoError(t, err)
		c := cfg.ConnConfig
		assert.Equal(t, want, []any{c.Host, c.Port, c.Database, c.User, c.Password})
	}
}

func TestEtcdctlsVariableTurnsOnTLS(t *testing.T) {
	for value, want := range map[string]bool{"false": true, "true": false, "": false} {
		env := map[string]string{"ETCDCTL_INSECURE_TRANSPORT": value}
		s, _ := Options{Getenv: func(name string) string { return env[name] }}.settingsOf(address.Address{Kind: address.Etcd})
		cfg, err := s.tls()
		require.NoError(t, err)
		assert.Equal(t, want, cfg != nil, value)
	}
}
