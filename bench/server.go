package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/etcd/embedded"
)

// serveVariable makes this program an etcd server, with its data in a directory.
const serveVariable = "METACACHE_BENCH_SERVE"

// serve runs etcd until its input is closed, which it is however the parent ends.
func serve(dir string) {
	signal.Ignore(os.Interrupt)
	defer os.RemoveAll(dir)
	srv := must(embedded.Start(context.Background(), embedded.WithDir(dir), embedded.WithoutFsync()))
	defer srv.Close()
	fmt.Println(srv.Endpoints()[0])
	_, _ = io.Copy(io.Discard, os.Stdin) // any error means the same as the end
}

// A server is an empty etcd in a process of its own, so that it shares neither
// heap nor scheduler with the contenders.
type server struct {
	ctx      context.Context
	endpoint string
	cleanups []func() error
}

func (b *bench) startServer() *server {
	cmd := exec.Command(must(os.Executable()))
	cmd.Env = append(os.Environ(), serveVariable+"="+must(os.MkdirTemp("", "metacache-bench-")))
	cmd.Stderr = os.Stderr
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	endpoint := strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n')))
	return &server{ctx: b.ctx, endpoint: endpoint, cleanups: []func() error{cmd.Wait, in.Close}}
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
}
