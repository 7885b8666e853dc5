// Package pgserver runs real PostgreSQL servers and PgBouncers on loopback, for tests and
// benchmarks. It uses the programs in the directory that METACACHE_POSTGRES_BIN names, or else
// those of Debian's package, or else those on PATH.
package pgserver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/metacache/metacache/internal/testutil/ports"
	"github.com/metacache/metacache/internal/testutil/testmain"
)

const binVariable = "METACACHE_POSTGRES_BIN"

// patience bounds each thing that is asked of a server.
const patience = time.Minute

func binDir() (string, error) {
	if dir := os.Getenv(binVariable); dir != "" {
		return dir, nil
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	if path, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(path), nil
	}
	return "", errors.New("PostgreSQL is not installed: run `apt-get install postgresql`, or set " + binVariable)
}

// Installed returns nil if servers can be started, and otherwise says what to install.
func Installed() error {
	_, err := binDir()
	return errors.Join(err, supported())
}

// Need skips the test with -short. If PostgreSQL is not installed it skips the test too, or
// fails it if CI is set.
func Need(t testing.TB) {
	t.Helper()
	need(t, Installed())
}

func need(t testing.TB, missing error) {
	t.Helper()
	testmain.NeedServer(t)
	if ci := os.Getenv("CI"); missing != nil && ci != "" && ci != "false" {
		t.Fatal(missing)
	} else if missing != nil {
		t.Skip(missing)
	}
}

// GuardedRole is the one role that is asked for a password. No server has it at first.
const GuardedRole = "guarded"

// A Server is one PostgreSQL server, which trusts every other role. Its superuser, and its first
// database, are named postgres.
type Server struct {
	Addr string

	bin      string
	dir      string // holds the data directory and the log
	settings []string
	process  *process
}

// Start starts a server with an empty data directory. The settings, such as "fsync=on",
// override defaults that favour speed.
func Start(settings ...string) (*Server, error) {
	s, err := prepare(settings)
	if err != nil {
		return nil, err
	}
	archive, err := emptyData()
	if err == nil {
		_, err = s.run(archive, "tar", "-xf", "-")
	}
	return s.startUnless(err)
}

// emptyData returns an archive of a new data directory. To unpack it costs far less than initdb.
var emptyData = sync.OnceValues(func() ([]byte, error) {
	s, err := prepare(nil)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	_, err = s.Run(nil, "initdb", "--auth=trust", "--username=postgres", "--no-sync", "--no-locale", "--encoding=UTF8", "--wal-segsize=1", s.data())
	if err != nil {
		return nil, err
	}
	rules := "host all " + GuardedRole + " 127.0.0.1/32 scram-sha-256\nhost all,replication all 127.0.0.1/32 trust\n"
	if err := os.WriteFile(filepath.Join(s.data(), "pg_hba.conf"), []byte(rules), 0o600); err != nil {
		return nil, err
	}
	return s.run(nil, "tar", "-cf", "-", filepath.Base(s.data()))
})

func prepare(settings []string) (*Server, error) {
	bin, err := binDir()
	if err != nil {
		return nil, err
	}
	dir, err := newDir()
	return &Server{Addr: "127.0.0.1:" + ports.Free(), bin: bin, dir: dir, settings: settings}, err
}

func (s *Server) startUnless(err error) (*Server, error) {
	if err == nil {
		err = s.Start()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) data() string { return filepath.Join(s.dir, "data") }

// Start starts a server that was stopped, and waits until it serves.
func (s *Server) Start() (err error) {
	host, port, _ := strings.Cut(s.Addr, ":")
	args := []string{"-D", s.data(), "-h", host, "-p", port, "-k", ""}
	defaults := []string{"fsync=off", "shared_buffers=32MB", "max_connections=300", "max_wal_size=256MB", "dynamic_shared_memory_type=mmap"}
	for _, setting := range append(defaults, s.settings...) {
		args = append(args, "-c", setting)
	}
	s.process, err = startProcess(s.dir, s.URL(), filepath.Join(s.bin, "postgres"), args...)
	return err
}

// Set adds settings for the next Start.
func (s *Server) Set(settings ...string) { s.settings = append(s.settings, settings...) }

// Stop shuts the server down cleanly, without waiting for its clients.
func (s *Server) Stop() { s.process.end(fastShutdown) }

// Crash ends the server at once, so that its next start must replay its log.
func (s *Server) Crash() { s.process.end(immediateShutdown) }

// Freeze suspends all of the server's processes. Their connections stay open.
func (s *Server) Freeze() error { return s.process.freeze() }

// Thaw undoes Freeze.
func (s *Server) Thaw() { s.process.thaw() }

// CPU returns the processor time that the server has used. It works on Linux only.
func (s *Server) CPU() (time.Duration, error) { return s.process.cpu() }

// Close ends the server and removes its data.
func (s *Server) Close() {
	s.Crash()
	os.RemoveAll(s.dir)
}

// URL returns the address of the server for its superuser.
func (s *Server) URL() string { return URL(s.Addr) }

// URL returns the superuser's address for a host:port, such as that of a proxy.
func URL(addr string) string { return "postgres://postgres@" + addr + "/postgres?sslmode=disable" }

// Exec runs SQL as the superuser, on a connection of its own.
func (s *Server) Exec(sql string) error {
	err := connect(s.URL(), func(ctx context.Context, conn *pgx.Conn) error { return conn.PgConn().Exec(ctx, sql).Close() })
	if err != nil {
		log := s.Log()
		return fmt.Errorf("%w. The server's log ends:\n%s", err, log[max(0, len(log)-3000):])
	}
	return nil
}

// Value returns the one value that a query gives, as text.
func (s *Server) Value(sql string) (value string, err error) {
	err = connect(s.URL(), func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT ("+sql+")::text").Scan(&value)
	})
	return value, err
}

// Await waits until a condition in SQL is true.
func (s *Server) Await(condition string) error {
	err := connect(s.URL(), func(ctx context.Context, conn *pgx.Conn) error {
		for ; ; time.Sleep(10 * time.Millisecond) {
			var holds bool
			err := conn.QueryRow(ctx, "SELECT ("+condition+") IS TRUE").Scan(&holds)
			if err != nil || holds {
				return err
			}
		}
	})
	if err != nil {
		return fmt.Errorf("pgserver: waiting until %s: %w", condition, err)
	}
	return nil
}

func connect(url string, use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return use(ctx, conn)
}

// KillConnections ends every client's connection.
func (s *Server) KillConnections() error {
	return s.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()")
}

// Log returns what the server has logged since it started.
func (s *Server) Log() string {
	log, _ := os.ReadFile(filepath.Join(s.dir, "log")) // if there is none, it has logged nothing
	return string(log)
}

// Compact discards the history before a revision, of the store in a schema.
func (s *Server) Compact(schema string, revision int64) error {
	return s.Exec(fmt.Sprintf("SELECT %s.discard(%d)", pgx.Identifier{schema}.Sanitize(), revision))
}

// New starts a server that lasts as long as the test. It calls [Need].
func New(t testing.TB, settings ...string) *Server {
	t.Helper()
	Need(t)
	s, err := Start(settings...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

var shared struct {
	once   sync.Once
	server *Server
	err    error
}

// Shared returns the server that the tests of a binary share, each with a schema of its own.
// It lasts until [testmain.Run] ends. It calls [Need].
func Shared(t testing.TB) *Server {
	t.Helper()
	Need(t)
	shared.once.Do(func() {
		if shared.server, shared.err = Start(); shared.err == nil {
			testmain.AtExit(shared.server.Close)
		}
	})
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.server
}

func init() { testmain.AtExit(awaitPools) }

// awaitPools waits for a goroutine that a pool starts when it drops a connection. That sleeps for
// half a second, even if the pool is closed meanwhile, and would be taken for a leak.
func awaitPools() {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		var stacks strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a Builder cannot fail
		if !strings.Contains(stacks.String(), "triggerHealthCheck") {
			return
		}
	}
}

// NewName returns a name for a schema or a role that nobody else uses.
func NewName() string { return "t" + strings.ToLower(rand.Text()[:12]) }

// Pool returns a pool that lasts as long as the test.
func Pool(t testing.TB, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}
