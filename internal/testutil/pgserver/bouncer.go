package pgserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/metacache/metacache/internal/testutil/ports"
)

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
	process *process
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
		b.process, err = startProcess(dir, b.URL(), program, "pgbouncer.ini")
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// NewBouncer starts a PgBouncer that lasts as long as the test. Like [Need], it skips or fails
// the test if that is not installed.
func NewBouncer(t testing.TB, addr string) *Bouncer {
	t.Helper()
	_, err := bouncerPath()
	need(t, err)
	b, err := StartBouncer(addr, 3)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b
}

// URL returns the address of the server through b.
func (b *Bouncer) URL() string { return URL(b.Addr) }

// Close ends the PgBouncer.
func (b *Bouncer) Close() {
	b.process.end(syscall.SIGKILL)
	os.RemoveAll(b.dir)
}
