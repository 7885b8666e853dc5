package testbed

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/internal/testutil/etcdchild"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/storetest"
)

// patience bounds each thing that is asked of a server.
const patience = time.Minute

// Etcd returns a Bed on an etcd server that lives as long as the test. With -short,
// it skips the test.
func Etcd(t testing.TB) *Bed {
	t.Helper()
	s := &etcdServer{t: t, root: t.TempDir()}
	s.start(s.newDir())
	t.Cleanup(func() { s.current.Kill() })
	s.admin, _ = s.dial()
	return newBed(t, s, etcd.New(s.admin))
}

// Client returns etcd's own client, for what a [store.Store] cannot say. It is
// for a Bed made by [Etcd].
func (b *Bed) Client() *clientv3.Client { return b.server.(*etcdServer).admin }

// An etcdServer puts a proxy before every client, Direct's too, so that a
// restore can lead them all to another server.
type etcdServer struct {
	t       testing.TB
	root    string // holds every data directory and backup
	current *etcdchild.Server
	dir     string // current's data
	admin   *clientv3.Client
	proxies []*proxy.Proxy
}

func (s *etcdServer) newDir() string {
	dir, err := os.MkdirTemp(s.root, "")
	require.NoError(s.t, err)
	return dir
}

// start makes a server on dir the current one.
func (s *etcdServer) start(dir string) { s.current, s.dir = etcdchild.Start(s.t, dir), dir }

func (s *etcdServer) dial() (*clientv3.Client, *proxy.Proxy) {
	p, err := proxy.New(s.current.Endpoint())
	require.NoError(s.t, err)
	s.t.Cleanup(p.Close)
	s.proxies = append(s.proxies, p)
	client, err := etcd.Dial(clientv3.Config{Endpoints: []string{p.Addr()}})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { client.Close() })
	return client, p
}

func (s *etcdServer) connect() *Link {
	client, p := s.dial()
	st := etcd.New(client)
	return &Link{Store: storetest.Wrap(st), inner: st, wire: p}
}

func (s *etcdServer) compact(rev store.Revision) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, err := s.admin.Compact(ctx, int64(rev), clientv3.WithCompactPhysical())
	if errors.Is(err, rpctypes.ErrCompacted) {
		return nil
	}
	return err
}

func (s *etcdServer) restart([]*Link) { s.current.Restart() }
