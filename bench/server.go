package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime/debug"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/etcd/embedded"
)

const (
	// serveVariable makes this program an etcd server, with its data in a directory.
	serveVariable = "METACACHE_BENCH_SERVE"
	// fsyncVariable holds that server's fsync setting.
	fsyncVariable = "METACACHE_BENCH_FSYNC"
)

// An fsync says whether etcd syncs its log before it answers a write.
type fsync string

const (
	fsyncOff fsync = "fsync off"
	fsyncOn  fsync = "fsync on"
)

// The commands that a server reads from its input, one on a line.
const (
	commandUsage   = "usage"   // print the CPU time and the peak memory
	commandCollect = "collect" // collect garbage, and then do as for usage
	commandStop    = "stop"    // exit, and keep the data
)

// serve runs etcd until it is told to stop or its input is closed, which it is
// however the parent ends.
func serve(dir string) {
	signal.Ignore(os.Interrupt)
	opts := []embedded.Option{embedded.WithDir(dir)}
	if fsync(os.Getenv(fsyncVariable)) == fsyncOff {
		opts = append(opts, embedded.WithoutFsync())
	}
	srv := must(embedded.Start(context.Background(), opts...))
	fmt.Println(srv.Endpoints()[0])
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		switch in.Text() {
		case commandStop:
			check(srv.Close())
			return
		case commandCollect:
			debug.FreeOSMemory()
		}
		fmt.Println(cpuTime(), peakMemory())
	}
	check(errors.Join(srv.Close(), os.RemoveAll(dir)))
}

// A server is an empty etcd in a process of its own, so that it shares neither
// heap nor scheduler with the contenders.
type server struct {
	ctx      context.Context
	dir      string
	fsync    fsync
	cleanups []func() error

	// These change with each start.
	endpoint string
	process  *exec.Cmd
	in       io.WriteCloser
	out      *bufio.Reader
}

func (b *bench) startServer() *server { return b.startServerWith(fsyncOff) }

func (b *bench) startServerWith(setting fsync) *server {
	s := &server{ctx: b.ctx, fsync: setting, dir: must(os.MkdirTemp("", "metacache-bench-"))}
	s.start()
	return s
}

// start runs a new process, on a new port, and returns once it answers.
func (s *server) start() {
	s.process = exec.Command(must(os.Executable()))
	s.process.Env = append(os.Environ(), serveVariable+"="+s.dir, fsyncVariable+"="+string(s.fsync))
	s.process.Stderr = os.Stderr
	s.in, s.out = must(s.process.StdinPipe()), bufio.NewReader(must(s.process.StdoutPipe()))
	check(s.process.Start())
	s.endpoint = strings.TrimSpace(must(s.out.ReadString('\n')))
}

// stop ends the process, and keeps its data for the next start.
func (s *server) stop() {
	must(fmt.Fprintln(s.in, commandStop))
	check(s.process.Wait())
}

// A usage is what a process has used since it started.
type usage struct {
	cpu  float64 // seconds
	peak float64 // bytes
}

func (s *server) ask(command string) (u usage) {
	must(fmt.Fprintln(s.in, command))
	must(fmt.Fscanln(s.out, &u.cpu, &u.peak))
	return u
}

// work returns the CPU seconds that etcd spends from the start of f until it is
// idle again, so that what f leaves running in the background counts too. etcd
// first collects its garbage, which f did not make.
func (s *server) work(f func()) float64 {
	const pause, idleShare = 20 * time.Millisecond, 0.1
	before := s.ask(commandCollect).cpu
	f()
	for last := s.ask(commandUsage).cpu; ; {
		time.Sleep(pause)
		now := s.ask(commandUsage).cpu
		if now-last < idleShare*pause.Seconds() {
			return last - before
		}
		last = now
	}
}

// client returns a client with a connection of its own.
func (s *server) client(opts ...grpc.DialOption) *clientv3.Client {
	client := must(etcd.Dial(clientv3.Config{Endpoints: []string{s.endpoint}, DialOptions: opts}))
	s.cleanups = append(s.cleanups, client.Close)
	return client
}

func (s *server) store() store.Store { return etcd.New(s.client()) }

// cache returns a cache with a connection of its own.
func (s *server) cache(prefix string, opts ...grpc.DialOption) *cache.Cache {
	c := must(cache.Open(s.ctx, etcd.New(s.client(opts...)), prefix, cache.WithMaxBytes(ample)))
	s.cleanups = append(s.cleanups, c.Close)
	return c
}

func (s *server) close() {
	for i := len(s.cleanups) - 1; i >= 0; i-- {
		check(s.cleanups[i]())
	}
	check(s.in.Close())
	check(s.process.Wait())
}
