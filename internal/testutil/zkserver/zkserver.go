// Package zkserver runs real ZooKeeper servers on loopback, for tests and benchmarks.
// It uses Debian's zookeeper package, or the jars that METACACHE_ZOOKEEPER_CLASSPATH names.
package zkserver

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/metacache/metacache/internal/testutil/ports"
	"github.com/metacache/metacache/internal/testutil/testmain"
)

const classpathVariable = "METACACHE_ZOOKEEPER_CLASSPATH"

// debianJars are ZooKeeper, a logger, and what its manifest leaves out of Netty, which TLS needs.
var debianJars = []string{"zookeeper", "slf4j-simple", "netty-codec", "netty-resolver", "netty-transport-native-unix-common"}

func classpath() (string, error) {
	const advice = "run `apt-get install --no-install-recommends zookeeper`, or install Java and set " + classpathVariable
	if _, err := exec.LookPath("java"); err != nil {
		return "", errors.New("there is no java to run ZooKeeper: " + advice)
	}
	if path := os.Getenv(classpathVariable); path != "" {
		return path, nil
	}
	var jars []string
	for _, name := range debianJars {
		jars = append(jars, "/usr/share/java/"+name+".jar")
	}
	if _, err := os.Stat(jars[0]); err != nil {
		return "", errors.New("ZooKeeper is not installed: " + advice)
	}
	return strings.Join(jars, ":"), nil
}

// Installed returns nil if servers can be started, and otherwise says what to install.
func Installed() error {
	_, err := classpath()
	return err
}

// Need skips the test with -short. If ZooKeeper is not installed it skips the test too,
// or fails it if CI is set.
func Need(t testing.TB) {
	t.Helper()
	testmain.NeedServer(t)
	err := Installed()
	if ci := os.Getenv("CI"); err != nil && ci != "" && ci != "false" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
}

// Options say what to start. The zero Options are one server that starts quickly.
type Options struct {
	Members int
	// Settings are lines for zoo.cfg, which override the defaults. ZooKeeper turns
	// one that it does not know into a system property, with "zookeeper." before it.
	Settings []string
	// Secure adds a TLS port, for which Settings must name the keys.
	Secure bool
	// Tuned runs Java for throughput, and not for a quick start.
	Tuned bool
}

// An Ensemble is one or more servers.
type Ensemble struct {
	Members []*Member
	dir     string
}

// Start starts an ensemble, and waits until all of its members serve.
func Start(opts Options) (*Ensemble, error) {
	jars, err := classpath()
	if err != nil {
		return nil, err
	}
	e := &Ensemble{}
	if e.dir, err = os.MkdirTemp("", "metacache-zookeeper-"); err != nil {
		return nil, err
	}
	if err := e.start(opts, jars); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (e *Ensemble) start(opts Options, jars string) error {
	java := []string{"-Xmx256m", "-Xss512k", "-XX:TieredStopAtLevel=1"}
	if opts.Tuned {
		java = []string{"-Xms1g", "-Xmx1g"}
	}
	java = append(java, "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Dzookeeper.jmx.log4j.disable=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", jars, "org.apache.zookeeper.server.quorum.QuorumPeerMain")
	common := []string{
		"clientPortAddress=127.0.0.1", "admin.enableServer=false", "4lw.commands.whitelist=srvr", "maxClientCnxns=0",
		"tickTime=200", "initLimit=150", "syncLimit=50", "maxSessionTimeout=60000", "forceSync=no", "preAllocSize=1024",
	}
	for id := 1; id <= opts.Members && opts.Members > 1; id++ {
		common = append(common, fmt.Sprintf("server.%d=127.0.0.1:%s:%s", id, ports.Free(), ports.Free()))
	}
	for id := 1; id <= max(opts.Members, 1); id++ {
		dir, port := filepath.Join(e.dir, strconv.Itoa(id)), ports.Free()
		m := &Member{Addr: "127.0.0.1:" + port, DataDir: filepath.Join(dir, "data"), log: filepath.Join(dir, "log")}
		lines := append([]string{"dataDir=" + filepath.ToSlash(m.DataDir), "clientPort=" + port}, common...)
		if opts.Secure {
			port := ports.Free()
			m.SecureAddr = "127.0.0.1:" + port
			lines = append(lines, "secureClientPortAddress=127.0.0.1", "secureClientPort="+port, "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory")
		}
		config := filepath.Join(dir, "zoo.cfg")
		m.args = append(java[:len(java):len(java)], config)
		e.Members = append(e.Members, m)
		if err := errors.Join(
			os.MkdirAll(m.DataDir, 0o700),
			os.WriteFile(filepath.Join(m.DataDir, "myid"), []byte(strconv.Itoa(id)), 0o600),
			os.WriteFile(config, []byte(strings.Join(append(lines, opts.Settings...), "\n")+"\n"), 0o600),
			m.Start(),
		); err != nil {
			return err
		}
	}
	return e.Await()
}

// Await waits until every member that is running serves.
func (e *Ensemble) Await() error {
	for _, m := range e.Members {
		if m.running != nil {
			if _, err := m.await(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Leader waits until a member leads, and returns it.
func (e *Ensemble) Leader() (*Member, error) {
	for range 100 { // an election may move the lead between two questions
		for _, m := range e.Members {
			if m.running == nil {
				continue
			}
			if mode, err := m.await(); err != nil || mode != "follower" {
				return m, err
			}
		}
	}
	return nil, errors.New("no member of the ensemble leads")
}

// Addrs returns the members' addresses.
func (e *Ensemble) Addrs() (addrs []string) {
	for _, m := range e.Members {
		addrs = append(addrs, m.Addr)
	}
	return addrs
}

// Close kills the members and removes their data.
func (e *Ensemble) Close() {
	for _, m := range e.Members {
		m.Kill()
	}
	os.RemoveAll(e.dir)
}

// New starts an ensemble that lasts as long as the test. It calls [Need].
func New(t testing.TB, opts Options) *Ensemble {
	t.Helper()
	Need(t)
	e, err := Start(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

// A Shared ensemble is started by the first test that asks for it. TestMain closes it.
type Shared struct {
	Options
	once     sync.Once
	ensemble *Ensemble
	err      error
}

// Get returns the ensemble. It calls [Need].
func (s *Shared) Get(t testing.TB) *Ensemble {
	t.Helper()
	Need(t)
	s.once.Do(func() { s.ensemble, s.err = Start(s.Options) })
	if s.err != nil {
		t.Fatal(s.err)
	}
	return s.ensemble
}

// Close closes the ensemble, if it was started.
func (s *Shared) Close() {
	if s.ensemble != nil {
		s.ensemble.Close()
	}
}

// NewRoot returns a top-level path that nobody else uses.
func NewRoot() string { return "/" + strings.ToLower(rand.Text()[:12]) }
