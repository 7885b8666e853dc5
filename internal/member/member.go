// Package member runs etcd servers in this process, alone or as a cluster.
//
// It serves etcd's handlers on listeners of its own. That lets a member keep
// its ports while it is stopped, and stop without waiting for open watches.
package member

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

// Config describes a member, or the members of a cluster.
type Config struct {
	Dir     string
	NoFsync bool
	// Tune, if set, may change etcd's configuration before each start.
	Tune func(*embed.Config)
	// ServerOptions are added to the gRPC server that clients reach.
	ServerOptions []grpc.ServerOption
}

// A Member is one etcd server. Its methods must not be called concurrently,
// but for Endpoint.
type Member struct {
	cfg     Config
	name    string
	cluster string // in the form of etcd's --initial-cluster
	client  *port
	peer    *port // nil unless in a cluster

	// These are set while the member runs.
	etcd    *embed.Etcd
	clients *grpc.Server
	peers   *http.Server
	serving sync.WaitGroup
}

// lonePeerURL is advertised by a member that has no peers. Nothing dials it.
const lonePeerURL = "http://127.0.0.1:0"

// New reserves a port for a member that is a cluster of one. It does not start it.
func New(cfg Config) (*Member, error) {
	client, err := openPort()
	if err != nil {
		return nil, err
	}
	return &Member{cfg: cfg, name: "default", cluster: "default=" + lonePeerURL, client: client}, nil
}

// Endpoint returns the host and port at which clients reach m.
func (m *Member) Endpoint() string { return m.client.addr() }

// Server returns the running server, or nil if m is stopped.
func (m *Member) Server() *etcdserver.EtcdServer {
	if m.etcd == nil {
		return nil
	}
	return m.etcd.Server
}

// Start starts a stopped member, and returns once it serves clients.
func (m *Member) Start(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := m.launch(); err != nil {
		return err
	}
	return m.serve(ctx)
}

func (m *Member) config() *embed.Config {
	cfg := embed.NewConfig()
	cfg.Name, cfg.Dir, cfg.InitialCluster = m.name, m.cfg.Dir, m.cluster
	cfg.UnsafeNoFsync = m.cfg.NoFsync
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenClientUrls, cfg.ListenPeerUrls = nil, nil
	cfg.EnableGRPCGateway = false
	cfg.AdvertiseClientUrls = []url.URL{{Scheme: "http", Host: m.Endpoint()}}
	cfg.AdvertisePeerUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg.TickMs, cfg.ElectionMs = 10, 100
	if m.peer != nil {
		cfg.AdvertisePeerUrls[0].Host = m.peer.addr()
		cfg.TickMs, cfg.ElectionMs = 50, 500 // a busy machine must not depose leaders
	}
	if m.cfg.Tune != nil {
		m.cfg.Tune(cfg)
	}
	return cfg
}

// launch starts etcd and lets its peers reach it.
func (m *Member) launch() error {
	e, err := embed.StartEtcd(m.config())
	if err != nil {
		return err
	}
	m.etcd = e
	if m.peer != nil {
		srv := &http.Server{Handler: etcdhttp.NewPeerHandler(zap.NewNop(), e.Server), ReadHeaderTimeout: time.Minute}
		l := m.peer.listen()
		m.peers = srv
		m.serving.Go(func() { _ = srv.Serve(l) }) // fails only when stopped
	}
	return nil
}

// serve waits until m has joined its cluster, and lets clients reach it. If it
// fails, m is stopped.
func (m *Member) serve(ctx context.Context) error {
	select {
	case <-m.etcd.Server.ReadyNotify():
	case <-m.etcd.Server.StopNotify():
		m.Stop()
		return errors.New("etcd stopped while starting")
	case <-ctx.Done():
		m.Stop()
		return fmt.Errorf("waiting for etcd to be ready: %w", ctx.Err())
	}
	opts := append([]grpc.ServerOption{
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: embed.DefaultGRPCKeepAliveMinTime}),
		grpc.WaitForHandlers(true),
		grpc.ConnectionTimeout(2 * time.Second), // Stop waits for handshakes
	}, m.cfg.ServerOptions...)
	srv, l := v3rpc.Server(m.etcd.Server, nil, nil, opts...), m.client.listen()
	m.clients = srv
	m.serving.Go(func() { _ = srv.Serve(l) }) // fails only when stopped
	return nil
}

// Stop drops m's connections and stops it. It keeps its ports and data.
func (m *Member) Stop() {
	if m.clients != nil {
		m.clients.Stop()
	}
	if m.etcd != nil {
		m.etcd.Server.HardStop() // no hand-over of leadership, which waits for peers
		m.etcd.Close()
	}
	if m.peers != nil {
		m.peers.Close()
	}
	m.serving.Wait()
	m.etcd, m.clients, m.peers = nil, nil, nil
}

// Close stops m and frees its ports. It keeps its data.
func (m *Member) Close() {
	m.Stop()
	m.client.close()
	if m.peer != nil {
		m.peer.close()
	}
}
