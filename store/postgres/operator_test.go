package postgres_test

import (
	"context"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/postgres"
)

// newDatabase returns the name and the address of an empty database.
func newDatabase(t *testing.T, srv *pgserver.Server) (name, url string) {
	name = pgserver.NewName()
	require.NoError(t, srv.Exec("CREATE DATABASE "+name))
	return name, srv.URL() + "&dbname=" + name
}

// Without --clean, psql and pg_restore go on past the tables that exist, and add what rows they can.
func TestABackupThatIsLoadedOverTheTablesIsNotServed(t *testing.T) {
	srv, schema := shared(t)
	st, hasty := open(t, srv.URL(), schema), open(t, srv.URL(), schema, postgres.WithTimeout(time.Second))
	put(t, st, "k", "v")
	plain := func(flags ...string) (load func()) {
		script, err := srv.Run(nil, "pg_dump", append(flags, "--schema="+schema, "--dbname="+srv.URL())...)
		require.NoError(t, err)
		return func() {
			_, err := srv.Run(script, "psql", "--no-psqlrc", "--dbname="+srv.URL())
			require.NoError(t, err)
		}
	}
	over, clean := plain(), plain("--clean")
	w, _ := watch(t, st)
	lost := commit(t, st, store.Txn{Deletes: everything})
	expect(t, w, "k")

	over()
	_, err := readAt(hasty, 0)
	require.ErrorIs(t, err, store.ErrUnavailable, "the key is back, and no watch has heard of it")
	require.ErrorContains(t, err, "--clean")

	clean()
	_, err = w.Next()
	require.ErrorIs(t, err, store.ErrRestored)
	w.Close()
	require.Equal(t, map[string]string{"k": "v"}, contents(t, st))
	require.Greater(t, put(t, st, "new", ""), lost)
}

// Such a copy has the same rows, down to their xmin, on the same run of the server.
func TestACopyOfTheDatabaseRepeatsNoRevision(t *testing.T) {
	srv, _ := shared(t)
	name, url := newDatabase(t, srv)
	pool := pgserver.Pool(t, url)
	first := postgres.New(pool, postgres.WithSchema("m"), patient)
	put(t, first, "k", "v")
	first.Close()
	pool.Close()
	require.NoError(t, srv.Exec("CREATE DATABASE "+name+"_copy TEMPLATE "+name))

	lost := put(t, open(t, url, "m"), "lost", "")
	require.Greater(t, put(t, open(t, url+"_copy", "m"), "new", ""), lost)
}

// A table that is published cannot be updated unless it has a replica identity.
func TestLeasesExpireInADatabaseThatPublishesAllTables(t *testing.T) {
	srv, _ := shared(t)
	_, url := newDatabase(t, srv)
	_, err := pgserver.Pool(t, url).Exec(t.Context(), "CREATE PUBLICATION everything FOR ALL TABLES")
	require.NoError(t, err)
	st := open(t, url, "m")
	w, _ := watch(t, st)
	defer time.AfterFunc(20*time.Second, w.Close).Stop()
	lease, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
	require.NoError(t, err)
	commit(t, st, store.Txn{Puts: []store.Put{{Key: "k", Lease: lease.ID}}})
	expect(t, w, "k")
	_, err = pgserver.Pool(t, url).Exec(t.Context(), "UPDATE m.leases SET ttl = 1000, deadline = NULL")
	require.NoError(t, err)
	require.True(t, expect(t, w, "k").Events[0].Deleted)
}

// A cancellingConn does what a pool can be set to do when a context ends: it has the server
// cancel the request, and goes on waiting for the answer.
type cancellingConn struct {
	net.Conn
	srv *pgserver.Server
}

func (c cancellingConn) SetDeadline(deadline time.Time) error {
	if deadline.IsZero() {
		return nil
	}
	return c.srv.Exec("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
}

// A cancellation ends the wait for a standby with a warning, and the call then succeeds.
func TestACommitThatNoStandbyHasIsNotReportedAsDone(t *testing.T) {
	t.Parallel()
	srv := pgserver.New(t)
	contents(t, open(t, srv.URL(), "m"))
	srv.Stop()
	srv.Set("synchronous_standby_names=absent")
	require.NoError(t, srv.Start())
	st := open(t, srv.URL()+"&statement_timeout=400", "m")
	_, err := st.Commit(t.Context(), putting("k", ""))
	require.ErrorIs(t, err, store.ErrUnknownOutcome)
	require.ErrorContains(t, err, "statement timeout")

	config, err := pgxpool.ParseConfig(srv.URL())
	require.NoError(t, err)
	config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return cancellingConn{conn, srv}, err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()
	st = postgres.New(pool, postgres.WithSchema("m"), patient)
	defer st.Close()
	result := make(chan error, 1)
	go func() { _, err := st.Commit(t.Context(), putting("k", "")); result <- err }()
	require.NoError(t, srv.Await("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')"))
	st.Close()
	require.ErrorIs(t, <-result, store.ErrUnknownOutcome)
}

// A tick is late when the server has not answered, and then no owner could renew its lease.
func TestALongWaitCountsOnlyInPartAgainstALease(t *testing.T) {
	srv, schema := shared(t)
	maker := open(t, srv.URL(), schema)
	contents(t, maker)
	maker.Close()
	st := open(t, srv.URL(), schema)
	postgres.SkipUpkeep(st)
	_, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
	require.NoError(t, err)
	postgres.TickAfter(st, time.Second, time.Hour, time.Second)
	micros, _ := strconv.Atoi(value(t, srv, "SELECT elapsed_micros FROM "+schema+".clock"))
	require.GreaterOrEqual(t, micros, 4_000_000)
	require.Equal(t, "1", value(t, srv, "SELECT count(*) FROM "+schema+".leases"))
}

func TestALeaseEndsEvenIfItsKeysTakeLongerThanTheTimeoutToDelete(t *testing.T) {
	srv, schema := shared(t)
	owner := open(t, srv.URL(), schema)
	lease, err := owner.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
	require.NoError(t, err)
	commit(t, owner, store.Txn{Puts: []store.Put{{Key: "k", Lease: lease.ID}}})
	owner.Close()
	require.NoError(t, srv.Exec("SET search_path = "+schema+"; UPDATE leases SET ttl = 1000, deadline = NULL;"+
		"CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(1.2); RETURN NULL; END $$;"+
		"CREATE TRIGGER slow AFTER DELETE ON keys FOR EACH ROW EXECUTE FUNCTION slow()"))
	hasty := open(t, srv.URL(), schema, postgres.WithTimeout(time.Second))
	require.Eventually(t, func() bool {
		left, err := readAt(hasty, 0)
		return err == nil && len(left) == 0
	}, time.Minute, 50*time.Millisecond)
}

func TestTablesOfAnotherProgramAreNamedAndLeftAlone(t *testing.T) {
	srv, _ := shared(t)
	for _, table := range []string{"store", "keys"} {
		schema := pgserver.NewName()
		require.NoError(t, srv.Exec("CREATE SCHEMA "+schema+"; CREATE TABLE "+schema+"."+table+" (id int)"))
		st := open(t, srv.URL(), schema, postgres.WithTimeout(2*time.Second))
		_, err := readAt(st, 0)
		require.ErrorContains(t, err, "a schema of its own")
		st.Close()
		require.Equal(t, "1", value(t, srv, "SELECT count(*) FROM pg_tables WHERE schemaname = '"+schema+"'"))
	}
}
