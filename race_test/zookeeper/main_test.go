// Package zookeeper_test runs caches and recipes on a real ZooKeeper ensemble, beside
// an independent client. The tests share the ensemble, and so run one at a time.
package zookeeper_test

import (
	"context"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/internal/testutil/zkserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/zookeeper"
)

var shared = zkserver.Shared{Options: zkserver.Options{Members: 3}}

func TestMain(m *testing.M) { testmain.Run(m, shared.Close) }

// patience bounds a wait, so that a test that would hang fails by name.
const patience = time.Minute

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

// A bed is a root of a test's own.
type bed struct {
	*zkserver.Ensemble
	t    *testing.T
	ctx  context.Context
	root string
}

func newBed(t *testing.T) *bed {
	b := &bed{Ensemble: shared.Get(t), t: t, root: zkserver.NewRoot()}
	var cancel context.CancelFunc
	b.ctx, cancel = context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return b
}

// dial returns a store with connections of its own, as another process would have.
func (b *bed) dial(cfg zookeeper.Config) *zookeeper.Store {
	if cfg.Servers == nil {
		cfg.Servers = b.Addrs()
	}
	cfg.Root, cfg.Timeout = b.root, patience
	st := must(zookeeper.Dial(b.ctx, cfg))
	b.t.Cleanup(func() { st.Close() })
	return st
}

func (b *bed) store() *zookeeper.Store { return b.dial(zookeeper.Config{}) }

// links are proxies before all members.
type links []*proxy.Proxy

func (l links) cut() {
	for _, p := range l {
		p.Cut()
	}
}

func (l links) heal() {
	for _, p := range l {
		p.Heal()
	}
}

// cuttable returns a store whose links the test can cut.
func (b *bed) cuttable() (*zookeeper.Store, links) {
	var cfg zookeeper.Config
	var l links
	for _, addr := range b.Addrs() {
		p := must(proxy.New(addr))
		b.t.Cleanup(p.Close)
		l, cfg.Servers = append(l, p), append(cfg.Servers, p.Addr())
	}
	return b.dial(cfg), l
}

func (b *bed) open(st store.Store, opts ...cache.Option) *cache.Cache {
	c := must(cache.Open(b.ctx, st, b.root+"/", opts...))
	b.t.Cleanup(func() { c.Close() })
	return c
}

func (b *bed) mirror(c *cache.Cache, prefix string) *cache.Mirror[string] {
	return must(cache.NewMirror(b.ctx, c, prefix, cache.String()))
}

var anyone = zk.WorldACL(zk.PermAll)

type quiet struct{}

func (quiet) Printf(string, ...any) {}

// foreign returns an independent client, which knows nothing of stamps.
func (b *bed) foreign() *zk.Conn {
	conn, _, err := zk.Connect(b.Addrs(), patience, zk.WithLogger(quiet{}))
	require.NoError(b.t, err)
	b.t.Cleanup(conn.Close)
	return conn
}
