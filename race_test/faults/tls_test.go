package faults_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/member"
	"github.com/metacache/metacache/store/etcd"
)

func TestTLS_ClientCertificatesWorkAcrossAReconnect(t *testing.T) {
	t.Parallel()
	server, client := newIdentity(t), newIdentity(t)
	m := serveTLS(t, server, client)
	wire := link(t, m)
	writer := outsider{t, dialTLS(t, m.Endpoint(), client, server)}
	start := writer.put("k", "1")
	r := open(t, dialTLS(t, wire.Addr(), client, server), never)

	wire.Cut()
	writer.put("k", "2")
	wire.Heal()
	r.converge(writer)
	require.NoError(t, errOf(r.lazy.Put(deadline(t), "k", "3")))
	r.converge(writer)
	r.requireUnbroken()
	require.Equal(t, writer.history(start), r.events())
}

func TestTLS_AnUntrustedServerIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	server, client := newIdentity(t), newIdentity(t)
	conn := dialTLS(t, serveTLS(t, server, client).Endpoint(), client, newIdentity(t))
	conn.ActiveConnection().Connect()
	until(t, "a handshake has failed", func() bool {
		return conn.ActiveConnection().GetState() == connectivity.TransientFailure
	})
	_, err := cache.Open(deadline(t), etcd.New(conn, etcd.WithTimeout(2*time.Second)), prefix)
	require.ErrorIs(t, err, cache.ErrUnavailable)
	require.ErrorContains(t, err, "certificate signed by unknown authority")
}

// An identity is a self-signed certificate for loopback, and a pool that trusts it.
type identity struct {
	certs []tls.Certificate
	pool  *x509.CertPool
}

func newIdentity(t *testing.T) identity {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-never), NotAfter: time.Now().Add(never),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	template.Subject.CommonName = rand.Text()
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	id := identity{[]tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}, x509.NewCertPool()}
	id.pool.AddCert(leaf)
	return id
}

func serveTLS(t *testing.T, self, trusted identity, opts ...grpc.ServerOption) *member.Member {
	t.Helper()
	creds := credentials.NewTLS(&tls.Config{Certificates: self.certs, ClientCAs: trusted.pool, ClientAuth: tls.RequireAndVerifyClientCert})
	return serve(t, member.Config{
		ServerOptions: append(opts, grpc.Creds(creds), grpc.ConnectionTimeout(patience)),
		Tune:          func(cfg *embed.Config) { cfg.ClientTLSInfo.ClientCertAuth, cfg.BcryptCost = true, 4 },
	})
}

func dialTLS(t *testing.T, addr string, self, trusted identity) *clientv3.Client {
	t.Helper()
	return dialWith(t, clientv3.Config{TLS: &tls.Config{Certificates: self.certs, RootCAs: trusted.pool}}, "https://"+addr)
}
