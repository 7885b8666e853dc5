package postgres_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/postgres"
)

// eachRoute runs fn on a server of its own, which it reaches through an address that can be
// led to another: directly, and with PgBouncer before that address.
func eachRoute(t *testing.T, fn func(t *testing.T, srv *pgserver.Server, url string, lead func(addr string))) {
	t.Parallel()
	for _, route := range []string{"direct", "pgbouncer"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			srv := pgserver.New(t)
			p := newProxy(t, srv.Addr)
			url := pgserver.URL(p.Addr())
			if route == "pgbouncer" {
				url = pgserver.NewBouncer(t, p.Addr()).URL()
			}
			fn(t, srv, url, p.Switch)
		})
	}
}

func TestAWatchAndALeaseOutliveRestartsAndKilledConnections(t *testing.T) {
	eachRoute(t, func(t *testing.T, srv *pgserver.Server, url string, _ func(string)) {
		st := open(t, url, "m")
		w, _ := watch(t, st)
		lease, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
		require.NoError(t, err)
		for name, restart := range map[string]func() error{
			"restart": func() error { srv.Stop(); return srv.Start() },
			"crash":   func() error { srv.Crash(); return srv.Start() },
			"kill":    srv.KillConnections,
		} {
			before := put(t, open(t, srv.URL(), "m"), "before", name)
			require.NoError(t, restart())
			after := put(t, open(t, srv.URL(), "m"), "after", name)
			b := expect(t, w, "before")
			require.Equal(t, before, b.Revision)
			require.True(t, b.Resumed || name == "kill", "another run of the server may have lost commits")
			require.Equal(t, after, expect(t, w, "after").Revision)
			_, err = st.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: lease.ID})
			require.NoError(t, err)
		}
	})
}

func TestCallsFailForCertainWhileTheServerIsDown(t *testing.T) {
	t.Parallel()
	srv := pgserver.New(t)
	contents(t, open(t, srv.URL(), "m"))
	srv.Stop()
	for _, err := range allCalls(t, open(t, srv.URL(), "m", postgres.WithTimeout(200*time.Millisecond))) {
		require.ErrorIs(t, err, store.ErrUnavailable)
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
		require.NotErrorIs(t, err, context.DeadlineExceeded)
	}
	require.NoError(t, srv.Start())
	require.Empty(t, contents(t, open(t, srv.URL(), "m")))
}

func TestAFrozenServerFailsCallsInTimeAndCostsNoLease(t *testing.T) {
	t.Parallel()
	srv := pgserver.New(t)
	st, hasty := open(t, srv.URL(), "m"), open(t, srv.URL(), "m", postgres.WithTimeout(time.Second))
	w, _ := watch(t, st)
	_, _ = readAt(hasty, 0) // to have a connection, if it is quick enough
	_, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
	require.NoError(t, err)
	clock := func() time.Duration {
		micros, _ := strconv.Atoi(value(t, srv, "SELECT elapsed_micros FROM m.clock"))
		return time.Duration(micros) * time.Microsecond
	}

	began, before := time.Now(), clock()
	if err := srv.Freeze(); errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	frozen := time.Now()
	for _, err := range allCalls(t, hasty) {
		require.NotEqual(t, errors.Is(err, store.ErrUnavailable), errors.Is(err, store.ErrUnknownOutcome), err)
	}
	outage := time.Since(frozen)
	srv.Thaw()
	require.NoError(t, srv.Await("(SELECT elapsed_micros FROM m.clock) > "+strconv.Itoa(int((clock()+time.Second).Microseconds()))))
	require.Less(t, clock()-before, time.Since(began)-outage/2, "the lease clock ran on for the %v of the outage", outage)

	put(t, st, "marker", "")
	for b, err := w.Next(); err != nil || b.Events[0].Key != "marker"; b, err = w.Next() {
		require.NoError(t, err)
	}
}

// lockStore holds the store's lock, as a slow writer would, until the function is called.
func lockStore(t *testing.T, srv *pgserver.Server, schema string) (unlock func()) {
	tx, err := pgserver.Pool(t, srv.URL()).Begin(t.Context())
	require.NoError(t, err)
	unlock = func() { _ = tx.Rollback(context.Background()) } // it fails the second time
	t.Cleanup(unlock)
	_, err = tx.Exec(t.Context(), "LOCK TABLE "+schema+".store IN EXCLUSIVE MODE")
	require.NoError(t, err)
	return unlock
}

func TestACommitThatCannotGetTheLockIsSentAgain(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema)
	_, first := watch(t, st)
	unlock := lockStore(t, srv, schema)
	result := make(chan error, 1)
	go func() { _, err := st.Commit(t.Context(), putting("k", "v")); result <- err }()
	waiting := "(SELECT max(waitstart) FROM pg_locks WHERE relation = '" + schema + ".store'::regclass)"
	require.NoError(t, srv.Await("coalesce("+waiting+" > '"+value(t, srv, "now()")+"'::timestamptz + '600 ms', false)"))
	require.Empty(t, contents(t, st), "reads do not wait")
	unlock()
	require.NoError(t, <-result)
	require.Equal(t, first.Revision+2, put(t, st, "marker", ""))
}

func TestALostReplyIsAnUnknownOutcomeAndHoldsNoLock(t *testing.T) {
	srv, schema := shared(t)
	other := open(t, srv.URL(), schema)
	w, _ := watch(t, other)
	p := newProxy(t, srv.Addr)
	st := open(t, pgserver.URL(p.Addr()), schema)
	contents(t, st)
	// A trigger holds the commit in the server until its reply is sure to be lost.
	require.NoError(t, srv.Exec("CREATE TABLE "+schema+".gate ();"+
		"CREATE FUNCTION "+schema+".hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END $$;"+
		"CREATE TRIGGER hold AFTER INSERT ON "+schema+".commits EXECUTE FUNCTION "+schema+".hold()"))
	result := make(chan error, 1)
	go func() { _, err := st.Commit(t.Context(), putting("once", "v")); result <- err }()
	require.NoError(t, srv.Await("EXISTS (SELECT FROM pg_locks WHERE relation = '"+schema+".gate'::regclass)"))
	p.DropReplies()
	require.NoError(t, srv.Exec("INSERT INTO "+schema+".gate DEFAULT VALUES"))
	expect(t, w, "once")
	put(t, other, "meanwhile", "")
	expect(t, w, "meanwhile")

	p.Heal()
	err := <-result
	require.ErrorIs(t, err, store.ErrUnknownOutcome)
	require.NotErrorIs(t, err, store.ErrUnavailable)
	put(t, st, "marker", "")
	expect(t, w, "marker")
}

func TestTheListenerComesBackAndEndsWithTheLastWatch(t *testing.T) {
	srv, schema := shared(t)
	w, _ := watch(t, open(t, srv.URL()+"&application_name="+schema, schema))
	listeners := "FROM pg_stat_activity WHERE application_name = '" + schema + "' AND state = 'idle' AND query LIKE '%subscribe%'"
	require.NoError(t, srv.Await("EXISTS (SELECT "+listeners+")"))
	first := value(t, srv, "SELECT pid "+listeners)
	require.NoError(t, srv.Exec("SELECT pg_terminate_backend("+first+")"))
	require.NoError(t, srv.Await("EXISTS (SELECT "+listeners+" AND pid <> "+first+")"))
	w.Close()
	require.NoError(t, srv.Await("NOT EXISTS (SELECT "+listeners+")"))
}

func TestASaturatedPoolIsNamedAndSendsNothingLater(t *testing.T) {
	srv, schema := shared(t)
	contents(t, open(t, srv.URL(), schema))
	pool := pgserver.Pool(t, srv.URL()+"&pool_max_conns=1")
	held, err := pool.Acquire(t.Context())
	require.NoError(t, err)
	defer held.Release()
	hasty := postgres.New(pool, postgres.WithSchema(schema), postgres.WithTimeout(100*time.Millisecond))
	defer hasty.Close()
	for _, err := range allCalls(t, hasty) {
		require.ErrorIs(t, err, store.ErrUnavailable)
		require.ErrorContains(t, err, "every connection of the pool is in use")
	}

	st := postgres.New(pool, postgres.WithSchema(schema), patient)
	defer st.Close()
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { _, err := st.Commit(ctx, putting("abandoned", "")); result <- err }()
	require.Eventually(t, func() bool { return postgres.Waiting(st) == 1 && pool.Stat().CanceledAcquireCount() > 0 }, time.Minute, time.Millisecond)
	cancel()
	require.NotErrorIs(t, <-result, store.ErrUnknownOutcome)
	held.Release()
	put(t, st, "marker", "")
	require.Equal(t, map[string]string{"marker": ""}, contents(t, st))
}

// A managed service makes the old primary read-only, and leads new connections to the new one.
func TestAServerThatTurnsReadOnlyIsLeft(t *testing.T) {
	t.Parallel()
	srv := pgserver.New(t)
	p := newProxy(t, srv.Addr)
	st := open(t, pgserver.URL(p.Addr())+"&pool_max_conns=1", "m", postgres.WithTimeout(20*time.Second))
	put(t, open(t, srv.URL(), "m"), "before", "")
	standby := standbyOf(t, srv)
	require.NoError(t, srv.Exec("ALTER SYSTEM SET default_transaction_read_only = on"))
	require.NoError(t, srv.Exec("SELECT pg_reload_conf()"))
	require.NoError(t, srv.Await("current_setting('transaction_read_only')::bool"))
	require.Len(t, contents(t, st), 1)
	require.NoError(t, standby.Promote())
	p.Redirect(standby.Addr)
	put(t, st, "after", "")
	require.Len(t, contents(t, open(t, standby.URL(), "m")), 2)
}

// The server may cancel a procedure after its COMMIT, so a timeout there says nothing.
func TestAStatementTimeoutIsAnUnknownOutcome(t *testing.T) {
	srv, schema := shared(t)
	contents(t, open(t, srv.URL(), schema))
	st := open(t, srv.URL()+"&statement_timeout=400", schema)
	contents(t, st)
	unlock := lockStore(t, srv, schema)
	_, err := st.Commit(t.Context(), putting("k", ""))
	require.ErrorIs(t, err, store.ErrUnknownOutcome)
	require.ErrorContains(t, err, "statement timeout")
	unlock()
	require.Empty(t, contents(t, st))
}
