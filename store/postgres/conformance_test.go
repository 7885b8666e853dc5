package postgres_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/postgres"
	"github.com/metacache/metacache/store/storetest"
)

func conform(t *testing.T, srv *pgserver.Server, url, schema string, observed bool) {
	b := storetest.Backend{
		Store:   open(t, url, schema),
		Compact: func(_ context.Context, rev store.Revision) error { return srv.Compact(schema, int64(rev)) },
	}
	if observed {
		b.Observer = open(t, url, schema)
	}
	storetest.Run(t, func(*testing.T) storetest.Backend { return b })
}

func TestConformance(t *testing.T) {
	srv, schema := shared(t)
	conform(t, srv, srv.URL(), schema, false)
}

func TestConformanceWithAnObserver(t *testing.T) {
	srv, schema := shared(t)
	conform(t, srv, srv.URL(), schema, true)
}

func TestConformanceThroughPgBouncer(t *testing.T) {
	srv, schema := shared(t)
	url := pgserver.NewBouncer(t, srv.Addr).URL()
	conform(t, srv, url, schema, true)

	// PgBouncer takes its sessions in turn, so this visits them all.
	pool := pgserver.Pool(t, url+"&default_query_exec_mode=exec")
	for range 6 {
		var left int
		require.NoError(t, pool.QueryRow(t.Context(), `SELECT (SELECT count(*) FROM pg_listening_channels()) +
			(SELECT count(*) FROM pg_prepared_statements) + (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> 'application_name')`).Scan(&left))
		require.Zero(t, left, "channels, statements and settings that are left in a session")
	}
}

// Neither the session's settings nor the schema's name make a difference.
func TestConformanceWithUnusualSettings(t *testing.T) {
	srv, schema := shared(t)
	url := srv.URL() + "&default_transaction_isolation=serializable&search_path=pg_catalog&default_query_exec_mode=simple_protocol&pool_max_conns=1"
	conform(t, srv, url, schema+` "$$'; --\É`, true)
}

func TestLimitsRelaxNothing(t *testing.T) {
	limits := postgres.New(nil).Limits()
	require.Equal(t, store.Limits{MaxOps: limits.MaxOps, MaxBytes: limits.MaxBytes, MaxKeyBytes: 2600}, limits)
}
