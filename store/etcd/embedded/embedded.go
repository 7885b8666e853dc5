// Package embedded runs a real etcd server in this process, for tests and
// examples.
//
// The server is a cluster of one. It serves etcd's gRPC API, without TLS, on a
// free loopback port, and logs nothing.
//
// etcd's server builds only with a client of the same minor version, and this
// module asks for 3.5. If your client is newer, ask for the same server:
//
//	go get go.etcd.io/etcd/server/v3@$(go list -m -f '{{.Version}}' go.etcd.io/etcd/client/v3)
package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"

	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/store"
)

// An Option configures [Start].
type Option struct{ apply func(*member.Config) error }

// WithDir keeps the server's data in dir, which is created if need be and
// outlives the server. By default the data is in a temporary directory, which
// [Server.Close] removes.
func WithDir(dir string) Option {
	return Option{func(cfg *member.Config) error {
		if dir == "" {
			return errors.New("WithDir: the directory's name is empty")
		}
		cfg.Dir = dir
		return nil
	}}
}

// WithoutFsync makes writes faster, and lets a crash of the machine lose them
// or corrupt the data.
func WithoutFsync() Option {
	return Option{func(cfg *member.Config) error {
		cfg.NoFsync = true
		return nil
	}}
}

// A Server is a running etcd. Its methods are safe for concurrent use.
type Server struct {
	endpoint string
	release  func() error // gives up the directory

	mu     sync.Mutex
	member *member.Member // nil once closed
}

// Start starts a server and returns once it answers. ctx bounds the start only.
func Start(ctx context.Context, opts ...Option) (*Server, error) {
	s, err := start(ctx, opts)
	if err != nil {
		return nil, fmt.Errorf("embedded: start: %w", err)
	}
	return s, nil
}

func start(ctx context.Context, opts []Option) (*Server, error) {
	var cfg member.Config
	for _, opt := range opts {
		if opt.apply == nil {
			continue
		}
		if err := opt.apply(&cfg); err != nil {
			return nil, err
		}
	}
	release, err := claimDir(&cfg)
	if err != nil {
		return nil, err
	}
	m, err := member.New(cfg)
	if err != nil {
		return nil, errors.Join(err, release())
	}
	if err := m.Start(ctx); err != nil {
		m.Close()
		return nil, errors.Join(err, release())
	}
	return &Server{endpoint: m.Endpoint(), release: release, member: m}, nil
}

// claimDir locks cfg.Dir, or sets it to a new temporary directory. Without the
// lock, a second server would wait for the first one's database for ever.
func claimDir(cfg *member.Config) (release func() error, err error) {
	if cfg.Dir == "" {
		dir, err := os.MkdirTemp("", "metacache-etcd-")
		cfg.Dir = dir
		return func() error { return os.RemoveAll(dir) }, err
	}
	if err := os.MkdirAll(cfg.Dir, fileutil.PrivateDirMode); err != nil {
		return nil, err
	}
	lock, err := fileutil.TryLockFile(filepath.Join(cfg.Dir, "lock"), os.O_WRONLY|os.O_CREATE, fileutil.PrivateFileMode)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("another server is using %s", cfg.Dir)
	}
	if err != nil {
		return nil, err
	}
	return lock.Close, nil
}

// Endpoints returns the server's address, as host:port, in the form that
// clientv3.Config takes.
func (s *Server) Endpoints() []string { return []string{s.endpoint} }

// Restart drops the server's connections, stops it, and starts it again with
// the same endpoints and data. If it fails, the server stays stopped until a
// later Restart succeeds. After Close it fails with [store.ErrClosed].
func (s *Server) Restart(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.member == nil {
		return fmt.Errorf("embedded: restart: server is %w", store.ErrClosed)
	}
	s.member.Stop()
	if err := s.member.Start(ctx); err != nil {
		return fmt.Errorf("embedded: restart: %w", err)
	}
	return nil
}

// Close stops the server, without waiting for its clients. It may be called
// more than once.
func (s *Server) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.member == nil {
		return nil
	}
	s.member.Close()
	s.member = nil
	if err := s.release(); err != nil {
		return fmt.Errorf("embedded: close: %w", err)
	}
	return nil
}
