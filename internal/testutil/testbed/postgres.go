package testbed

import (
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/postgres"
	"github.com/metacache/metacache/store/storetest"
)

// Postgres returns a Bed in a new schema of the PostgreSQL server that the binary's tests
// share. It skips the test as [pgserver.Need] does.
func Postgres(t testing.TB) *Bed {
	t.Helper()
	s := &postgresServer{t: t, shared: pgserver.Shared(t), schema: pgserver.NewName()}
	direct, _ := s.dial(s.shared.Addr)
	revision(t, direct) // which makes the tables
	return newBed(t, s, direct)
}

type postgresServer struct {
	t       testing.TB
	shared  *pgserver.Server
	schema  string
	proxies []postgresWire
}

func (s *postgresServer) dial(addr string) (*postgres.Store, *pgxpool.Pool) {
	pool := pgserver.Pool(s.t, pgserver.URL(addr))
	st := postgres.New(pool, postgres.WithSchema(s.schema))
	s.t.Cleanup(func() { st.Close() })
	return st, pool
}

func (s *postgresServer) connect() *Link {
	p, err := proxy.New(s.shared.Addr)
	require.NoError(s.t, err)
	s.t.Cleanup(p.Close)
	st, pool := s.dial(p.Addr())
	wire := postgresWire{p, pool}
	s.proxies = append(s.proxies, wire)
	return &Link{Store: storetest.Wrap(st), inner: st, wire: wire}
}

// A postgresWire leaves no broken connection in the pool, on which the next write would
// have an unknown outcome.
type postgresWire struct {
	*proxy.Proxy
	pool *pgxpool.Pool
}

func (w postgresWire) Cut() {
	w.Proxy.Cut()
	w.pool.Reset()
}

func (s *postgresServer) compact(rev store.Revision) error {
	return s.shared.Compact(s.schema, int64(rev))
}

// restart only drops the connections, since other tests use the server.
func (s *postgresServer) restart([]*Link) {
	for _, w := range s.proxies {
		w.Switch(s.shared.Addr)
		w.pool.Reset()
	}
}

func (s *postgresServer) backup() func() {
	dump, err := s.shared.Dump(s.schema)
	require.NoError(s.t, err)
	return func() { require.NoError(s.t, s.shared.Restore(dump)) }
}
