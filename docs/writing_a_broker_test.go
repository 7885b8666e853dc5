//go:build unix

package docs_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/internal/testutil/etcdchild"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/store/etcd"
)

// The program in writing-a-broker.md is built as it stands, and run against a real etcd.
func TestTheManualsBrokerHandsOverAndRestartsWithoutEtcd(t *testing.T) {
	t.Parallel()
	server := etcdchild.Start(t, t.TempDir())
	t.Cleanup(server.Kill)
	program := buildProgramIn(t, "writing-a-broker.md")
	link := must(proxy.New(server.Endpoint()))
	t.Cleanup(func() { link.Close() })
	client := must(etcd.Dial(clientv3.Config{Endpoints: []string{server.Endpoint()}}))
	t.Cleanup(func() { client.Close() })

	b1 := startBroker(t, program, "b1", link.Addr())
	b1.await("acquired b1", "advanced orders/0", "advanced orders/1")
	b2 := startBroker(t, program, "b2", link.Addr())
	b2.await("acquired b2")
	b1.stop()
	b2.await("advanced orders/0", "advanced orders/1")
	b2.stop()
	for _, prefix := range []string{"/demo/brokers/", "/demo/owners/"} {
		require.Empty(t, must(client.Get(t.Context(), prefix, clientv3.WithPrefix())).Kvs, "a shutdown frees the keys")
	}

	link.Cut()
	b1 = startBroker(t, program, "b1", link.Addr())
	b1.await("found orders/0", "found orders/1", "stale: true")
	link.Heal()
	b1.await("acquired b1", "advanced orders/0", "advanced orders/1")
	b1.stop()
}

// buildProgramIn builds the first block of a page, and returns the executable.
func buildProgramIn(t *testing.T, page string) string {
	dir := t.TempDir()
	source, program := filepath.Join(dir, "main.go"), filepath.Join(dir, "demo")
	blocks, _ := split(string(must(os.ReadFile(page))))
	require.NoError(t, os.WriteFile(source, []byte(blocks[0].code), 0o600))
	out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, source).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

// A brokerProcess is one run of the program.
type brokerProcess struct {
	t     *testing.T
	cmd   *exec.Cmd
	lines *bufio.Scanner
	log   string // the lines that have been read so far
}

// startBroker starts a process, which is killed if it is still running after two minutes.
func startBroker(t *testing.T, program, id, endpoint string) *brokerProcess {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	cmd := exec.CommandContext(ctx, program, "-id", id, "-etcd", endpoint)
	cmd.Dir = filepath.Dir(program)
	lines := bufio.NewScanner(must(cmd.StderrPipe()))
	t.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // stop has already waited, unless the test failed
	})
	require.NoError(t, cmd.Start())
	return &brokerProcess{t: t, cmd: cmd, lines: lines}
}

// await returns once the broker has logged each of texts, in any order.
func (b *brokerProcess) await(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		for !strings.Contains(b.log, text) {
			require.True(b.t, b.lines.Scan(), "the broker ended without logging %q:\n%s", text, b.log)
			b.log += b.lines.Text() + "\n"
		}
	}
}

// stop sends SIGTERM, and requires a clean exit.
func (b *brokerProcess) stop() {
	b.t.Helper()
	require.NoError(b.t, b.cmd.Process.Signal(syscall.SIGTERM))
	for b.lines.Scan() {
		b.log += b.lines.Text() + "\n"
	}
	require.NoError(b.t, b.cmd.Wait(), b.log)
}
