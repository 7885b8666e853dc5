// Package etcdbin runs any etcd binary for tests, alone or as a cluster.
package etcdbin

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

// Path returns the binary that METACACHE_ETCD names, or "" if it is not set.
func Path() string { return os.Getenv("METACACHE_ETCD") }

// StartCluster starts n members on loopback ports, and returns once all serve
// clients. flags come last on each command line, so they win. The members are
// killed when the test ends. With -short, it skips the test.
func StartCluster(t testing.TB, binary string, n int, flags ...string) []*Process {
	t.Helper()
	testmain.NeedServer(t)
	dir := t.TempDir()
	cluster, peers := make([]*Process, n), make([]string, n)
	for i := range cluster {
		name, client, peer := fmt.Sprintf("m%d", i), freeAddr(t), "http://"+freeAddr(t)
		peers[i] = name + "=" + peer
		cluster[i] = &Process{t: t, binary: binary, endpoint: client, log: filepath.Join(dir, name+".log"), args: []string{
			"--name=" + name, "--data-dir=" + filepath.Join(dir, name),
			"--listen-client-urls=http://" + client, "--advertise-client-urls=http://" + client,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer,
			"--heartbeat-interval=50", "--election-timeout=500",
		}}
	}
	for _, p := range cluster {
		p.args = slices.Concat(p.args, []string{"--initial-cluster=" + strings.Join(peers, ",")}, flags)
		t.Cleanup(p.Kill)
		require.NoError(t, p.launch())
	}
	for _, p := range cluster {
		require.NoError(t, p.Await())
	}
	return cluster
}
