package pgserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/testutil/ports"
)

// restartPause is the least time between two starts of a PgBouncer, in case it cannot run at all.
const restartPause = 100 * time.Millisecond

func bouncerPath() (string, error) {
	for _, name := range []string{"pgbouncer", "/usr/sbin/pgbouncer"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("PgBouncer is not installed: run `apt-get install pgbouncer`")
}

// A Bouncer is a PgBouncer in transaction mode.
type Bouncer struct {
	Addr    string
	dir     string
	process atomic.Pointer[process]
}

// StartBouncer starts a PgBouncer that shares some connections to the server at addr.
func StartBouncer(addr string, connections int) (*Bouncer, error) {
	program, err := bouncerPath()
	if err != nil {
		return nil, err
	}
	dir, err := newDir()
	if err != nil {
		return nil, err
	}
	host, port, _ := strings.Cut(addr, ":")
	listen := ports.Free()
	b := &Bouncer{Addr: "127.0.0.1:" + listen, dir: dir}
	// Round robin gives a client another session each time, which shows any state that it relies on.
	config := fmt.Sprintf(`[databases]
postgres = host=%s port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = hba
auth_hba_file = hba
auth_file = users
pool_mode = transaction
server_round_robin = 1
default_pool_size = %d
max_client_conn = 5000
server_login_retry = 1
log_connections = 0
log_disconnections = 0
`, host, port, listen, connections)
	for name, text := range map[string]string{
		"pgbouncer.ini": config,
		"hba":           "host all " + GuardedRole + " 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n",
		"users":         fmt.Sprintf("%q %q\n%q %q\n", "postgres", "", GuardedRole, NewName()),
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	if err == nil {
		var p *process
		p, err = startProcess(dir, b.URL(), program, "pgbouncer.ini")
		b.process.Store(p)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// NewBouncer starts a PgBouncer that lasts as long as the test, and is started again if it exits.
// Like [Need], it skips or fails the test if that is not installed.
func NewBouncer(t testing.TB, addr string) *Bouncer {
	t.Helper()
	_, err := bouncerPath()
	need(t, err)
	b, err := StartBouncer(addr, 3)
	if err != nil {
		t.Fatal(err)
	}
	var supervisor sync.WaitGroup
	supervisor.Go(func() { b.supervise(t) })
	t.Cleanup(func() {
		supervisor.Wait()
		b.Close()
	})
	return b
}

// supervise does what a service manager would, until the test ends. PgBouncer 1.18, which Debian 12
// has, exits if a client's connection breaks while its request to cancel a query is being passed on.
func (b *Bouncer) supervise(t testing.TB) {
	for {
		p := b.process.Load()
		select {
		case <-t.Context().Done():
			return
		case <-p.exited:
		}
		output := p.output()
		t.Logf("PgBouncer has ended (%v), and is started again. Its last line: %s", p.cmd.ProcessState, output[strings.LastIndexByte(output, '\n')+1:])
		next, err := spawn(b.dir, p.cmd.Path, p.cmd.Args[1:]...)
		if err != nil {
			t.Error(err)
			return
		}
		b.process.Store(next)
		_ = backoff.Sleep(t.Context(), restartPause)
	}
}

// Kill ends the process, and with it every connection. One from [NewBouncer] soon serves again.
func (b *Bouncer) Kill() { b.process.Load().end(syscall.SIGKILL) }

// URL returns the address of the server through b.
func (b *Bouncer) URL() string { return URL(b.Addr) }

// Close ends the PgBouncer.
func (b *Bouncer) Close() {
	b.Kill()
	os.RemoveAll(b.dir)
}
