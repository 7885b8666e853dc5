package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/store/etcd/embedded"
)

// A cluster is a store and three brokers, each a child process that runs this same program.
type cluster struct {
	dir     string
	etcd    *embedded.Server // nil on ZooKeeper
	etcdDir string
	// The brokers reach etcd through link, since it gets a new port each time it starts.
	link  *proxy.Proxy
	store config // says only how to reach the store, and the prefix
	top   string // what is before "/broker/" in that prefix
	nodes [3]*node
}

type node struct {
	id, dir string
	args    []string
	cmd     *exec.Cmd
	url     atomic.Pointer[string]
}

// childEnv is set for a child, so that a test binary can tell that it is one.
const childEnv = "METACACHE_BROKER_CHILD"

func startCluster(ctx context.Context, dir string, flags ...string) (*cluster, error) {
	etcdDir, err := os.MkdirTemp("", "metacache-etcd-")
	if err != nil {
		return nil, err
	}
	c := &cluster{dir: dir, etcdDir: etcdDir}
	if err := c.startEtcd(ctx); err != nil {
		c.close()
		return nil, err
	}
	c.store = config{endpoints: []string{c.link.Addr()}, prefix: "/broker/"}
	if err := c.startNodes(append([]string{"-endpoints", c.link.Addr(), "-offline-after", "1m"}, flags...)...); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *cluster) startNodes(flags ...string) error {
	for i := range c.nodes {
		n := &node{id: fmt.Sprint("broker-", i+1)}
		n.dir = filepath.Join(c.dir, n.id)
		n.args = append([]string{"serve", "-id", n.id, "-dir", n.dir, "-topics", c.topic("")}, flags...)
		c.nodes[i] = n
		if err := n.start(); err != nil {
			return err
		}
	}
	return nil
}

// startEtcd starts etcd, with the data that it had if it has run before.
func (c *cluster) startEtcd(ctx context.Context) (err error) {
	if c.etcd, err = embedded.Start(ctx, embedded.WithDir(c.etcdDir), embedded.WithoutFsync()); err != nil {
		return err
	}
	if c.link == nil {
		c.link, err = proxy.New(c.etcd.Endpoints()[0])
		return err
	}
	c.link.Switch(c.etcd.Endpoints()[0])
	c.link.Heal()
	return nil
}

func (c *cluster) stopEtcd() error {
	c.link.Cut() // another program may get its port
	return c.etcd.Close()
}

func (c *cluster) topic(name string) string { return filepath.Join(c.dir, "topics", name) }

func (c *cluster) close() {
	for _, n := range c.nodes {
		if n != nil {
			n.kill()
		}
	}
	if c.link != nil {
		c.link.Close()
	}
	if c.etcd != nil {
		c.etcd.Close()
	}
	os.RemoveAll(c.etcdDir)
}

// spawn starts the process. ready waits until it serves.
func (n *node) spawn(flags ...string) (ready func() error, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd := exec.Command(self, append(n.args, flags...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), childEnv+"=1"), &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	n.cmd = cmd
	return func() error {
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		url, ok := strings.CutPrefix(strings.TrimSpace(line), readyLine)
		if !ok {
			n.kill()
			return fmt.Errorf("%s did not start: %s", n.id, strings.TrimSpace(stderr.String()))
		}
		n.url.Store(&url)
		return nil
	}, nil
}

func (n *node) start(flags ...string) error {
	ready, err := n.spawn(flags...)
	if err != nil {
		return err
	}
	return ready()
}

// kill ends the process with SIGKILL.
func (n *node) kill() {
	if n.cmd != nil {
		_ = n.cmd.Process.Kill() // it may have exited already
		_ = n.cmd.Wait()
		n.cmd = nil
	}
}

// partitionDirs counts the partitions that the node has on disk, in use or not.
func (n *node) partitionDirs() (int, error) {
	dirs, err := filepath.Glob(filepath.Join(n.dir, "partitions", "*", "*"))
	return len(dirs), err
}

// An httpError is a reply that is not a success.
type httpError struct {
	code    int
	message string
}

func (e *httpError) Error() string { return fmt.Sprint(e.code, " ", e.message) }

// call sends a request, such as "GET /status", to a node.
func call[Out any](ctx context.Context, n *node, line, body string) (Out, error) {
	out, _, err := callMarked[Out](ctx, n, line, body)
	return out, err
}

// callMarked is call that also says whether the reply is marked as stale.
func callMarked[Out any](ctx context.Context, n *node, line, body string) (out Out, stale bool, err error) {
	method, path, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(ctx, method, *n.url.Load()+path, strings.NewReader(body))
	if err != nil {
		return out, false, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return out, false, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return out, false, err
	}
	if resp.StatusCode != http.StatusOK {
		f := failure{string(data)}
		_ = json.Unmarshal(data, &f) // the router's own replies are plain text
		return out, false, &httpError{resp.StatusCode, f.Error}
	}
	return out, resp.Header.Get(staleHeader) != "", json.Unmarshal(data, &out)
}

// statusCode returns the HTTP status of a call, or zero if it got no reply.
func statusCode(err error) int {
	if err == nil {
		return http.StatusOK
	}
	if e, ok := errors.AsType[*httpError](err); ok {
		return e.code
	}
	return 0
}

func (b batch) String() string {
	data, _ := json.Marshal(b)
	return string(data)
}

// until polls another process until check returns nil.
func until(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for tick := time.Tick(10 * time.Millisecond); ; {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		}
	}
}
