package cli_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
	"github.com/metacache/metacache/cmd/metacache/internal/cli"
	"github.com/metacache/metacache/cmd/metacache/internal/connect"
	"github.com/metacache/metacache/cmd/metacache/internal/snapshot"
	"github.com/metacache/metacache/internal/testutil/etcdchild"
	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
)

var sharedZooKeeper zkserver.Shared

func TestMain(m *testing.M) { testmain.Run(m, sharedZooKeeper.Close) }

// A shell runs the command.
type shell struct {
	t     *testing.T
	stdin string
	env   map[string]string
}

type result struct {
	t              *testing.T
	stdout, stderr string
}

// run requires that the command exits with code.
func (s shell) run(code int, args ...string) result {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	env := cli.Env{Stdin: strings.NewReader(s.stdin), Stdout: &stdout, Stderr: &stderr, Getenv: func(name string) string { return s.env[name] }}
	// A busy machine may be slow. A test's own --timeout comes later, and wins.
	got := cli.Run(s.t.Context(), append([]string{"--timeout=30s"}, args...), env)
	require.Equal(s.t, code, got, "%q\n%.2000s%s", args, &stdout, &stderr)
	return result{s.t, stdout.String(), stderr.String()}
}

func (r result) says(texts ...string) result {
	r.t.Helper()
	for _, text := range texts {
		assert.Contains(r.t, r.stderr, text)
	}
	return r
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// A site is a store, with its URL and a connection of the test's own.
type site struct {
	store.Store
	t   *testing.T
	url string
}

func openSite(t *testing.T, url string) site {
	a, err := address.Parse(url)
	require.NoError(t, err)
	st, err := connect.Open(t.Context(), a, connect.Options{Getenv: func(string) string { return "" }, Timeout: patience, Writes: true})
	require.NoError(t, err)
	t.Cleanup(st.Close)
	return site{st, t, url}
}

func etcdURL(t *testing.T) string {
	server := etcdchild.Start(t, t.TempDir())
	t.Cleanup(server.Kill)
	return "etcd://" + server.Endpoint()
}

func postgresURL(t *testing.T) string {
	return "postgres://postgres@" + pgserver.Shared(t).Addr + "/postgres?schema=" + pgserver.NewName()
}

func zooKeeperURL(t *testing.T, root string) string {
	return "zookeeper://" + sharedZooKeeper.Get(t).Addrs()[0] + root
}

// put writes keys and values, in turn.
func (s site) put(pairs ...string) {
	s.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		_, err := s.Commit(s.t.Context(), store.Txn{Puts: []store.Put{{Key: pairs[i], Value: []byte(pairs[i+1])}}})
		require.NoError(s.t, err)
	}
}

func (s site) putOnSession(key, value string) {
	s.t.Helper()
	lease, err := s.Lease(s.t.Context(), store.LeaseRequest{Op: store.Grant, TTL: patience})
	require.NoError(s.t, err)
	_, err = s.Commit(s.t.Context(), store.Txn{Puts: []store.Put{{Key: key, Value: []byte(value), Lease: lease.ID}}})
	require.NoError(s.t, err)
}

func (s site) dump() map[string]string {
	s.t.Helper()
	all := map[string]string{}
	for e, err := range snapshot.Read(context.Background(), s, snapshot.Prefix(""), 0) {
		require.NoError(s.t, err)
		all[e.Key] = string(e.Value)
	}
	return all
}

func (s site) revision() store.Revision {
	s.t.Helper()
	rev, err := snapshot.Revision(s.t.Context(), s, nil)
	require.NoError(s.t, err)
	return rev
}
