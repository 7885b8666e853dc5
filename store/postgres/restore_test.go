package postgres_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/postgres"
)

func standbyOf(t *testing.T, srv *pgserver.Server, settings ...string) *pgserver.Server {
	standby, err := srv.Standby(settings...)
	require.NoError(t, err)
	t.Cleanup(standby.Close)
	return standby
}

// Each of these backs up a server. restore returns the server that has gone back to the backup.
var backups = map[string]func(t *testing.T, srv *pgserver.Server) (restore func() *pgserver.Server){
	"pg_dump": func(t *testing.T, srv *pgserver.Server) func() *pgserver.Server {
		dump, err := srv.Dump("m")
		require.NoError(t, err)
		return func() *pgserver.Server { require.NoError(t, srv.Restore(dump)); return srv }
	},
	"a standby that lags": func(t *testing.T, srv *pgserver.Server) func() *pgserver.Server {
		standby := standbyOf(t, srv)
		require.NoError(t, standby.Detach())
		return func() *pgserver.Server { require.NoError(t, standby.Promote()); return standby }
	},
	"a point in time": func(t *testing.T, srv *pgserver.Server) func() *pgserver.Server {
		recovering := standbyOf(t, srv, "recovery_target_name=good", "recovery_target_action=promote")
		require.NoError(t, srv.Exec("SELECT pg_create_restore_point('good')"))
		return func() *pgserver.Server {
			require.NoError(t, recovering.Await("NOT pg_is_in_recovery()"))
			return recovering
		}
	},
}

func TestLostHistoryIsNoticedEvenOnceTheStoreHasPassedIt(t *testing.T) {
	t.Parallel()
	for name, backup := range backups {
		t.Run(name, func(t *testing.T) {
			eachRoute(t, func(t *testing.T, srv *pgserver.Server, url string, lead func(string)) {
				st := open(t, url, "m")
				fill(t, st, 3, strings.Repeat("v", 600<<10))
				early, _ := watch(t, open(t, url, "m")) // it yields nothing that is lost
				restore := backup(t, srv)
				w, _ := watch(t, st)
				lost := put(t, open(t, srv.URL(), "m"), "lost", "")
				expect(t, w, "lost")

				var failure error
				var again store.Revision
				for _, failure = range st.Read(t.Context(), store.ReadRequest{Ranges: everything}) {
					if again == 0 {
						restored := restore()
						again = put(t, open(t, restored.URL(), "m"), "new", "")
						if restored != srv {
							lead(restored.Addr)
						}
					}
				}
				require.ErrorIs(t, failure, store.ErrRestored, "a read with pages on both sides")
				require.Greater(t, again, lost, "a revision was given out twice")

				// Until the cache has closed its watch, what it asks is meant for the old history.
				_, err := readAt(st, lost)
				require.ErrorIs(t, err, store.ErrRestored)
				_, err = st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
				require.ErrorIs(t, err, store.ErrRestored)
				_, err = st.Commit(t.Context(), putting("refused", ""))
				require.ErrorIs(t, err, store.ErrRestored)
				_, err = w.Next()
				require.ErrorIs(t, err, store.ErrRestored)
				w.Close()
				require.NotContains(t, contents(t, st), "lost")
				put(t, st, "accepted", "")

				require.True(t, expect(t, early, "new").Resumed)
				expect(t, early, "accepted")
			})
		})
	}
}

// A virtual machine that goes back to a snapshot is the same run of the same server.
func TestTheTagAloneRevealsALoss(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema)
	w, _ := watch(t, st)
	lost := put(t, st, "lost", "")
	expect(t, w, "lost")
	require.NoError(t, srv.Exec("SET search_path = "+schema+"; DELETE FROM keys; DELETE FROM changes; DELETE FROM commits WHERE revision = (SELECT max(revision) FROM commits)"))
	require.Equal(t, lost, put(t, open(t, srv.URL(), schema), "new", ""))
	put(t, st, "next", "") // which follows the watcher's revision, but not its history
	_, err := w.Next()
	require.ErrorIs(t, err, store.ErrRestored)
}

func TestACommitThatWaitedThroughARestoreIsNotSent(t *testing.T) {
	srv, schema := shared(t)
	pool := pgserver.Pool(t, srv.URL()+"&pool_max_conns=1")
	st := postgres.New(pool, postgres.WithSchema(schema), patient)
	defer st.Close()
	w, _ := watch(t, st)
	held, err := pool.Acquire(t.Context())
	require.NoError(t, err)
	result := make(chan error, 1)
	go func() { _, err := st.Commit(t.Context(), putting("k", "v")); result <- err }()
	require.Eventually(t, func() bool { return postgres.Waiting(st) == 1 }, time.Minute, time.Millisecond)
	postgres.Lose(w)
	w.Close()
	held.Release()
	require.ErrorIs(t, <-result, store.ErrRestored)
	require.Empty(t, contents(t, st))
}

func TestAStandbyIsRefusedUntilItIsPromoted(t *testing.T) {
	eachRoute(t, func(t *testing.T, srv *pgserver.Server, url string, lead func(string)) {
		st, primary := open(t, url, "m"), open(t, srv.URL(), "m")
		w, _ := watch(t, st)
		standby := standbyOf(t, srv)
		put(t, primary, "replicated", "")
		require.NoError(t, standby.CatchUp(srv))
		requireRefused(t, open(t, standby.URL(), "m"), "the server is a standby")

		// To a Store that has had a primary, it is a failover under way.
		p := newProxy(t, srv.Addr)
		hasty := open(t, pgserver.URL(p.Addr()), "m", postgres.WithTimeout(2*time.Second))
		contents(t, hasty)
		p.Switch(standby.Addr)
		_, err := readAt(hasty, 0)
		require.ErrorIs(t, err, store.ErrUnavailable)
		require.ErrorContains(t, err, "the server is a standby")

		srv.Crash()
		lead(standby.Addr)
		require.NoError(t, standby.Promote())
		put(t, open(t, standby.URL(), "m"), "promoted", "")
		require.True(t, expect(t, w, "replicated").Resumed)
		expect(t, w, "promoted")
	})
}

func TestHalfOfARestoreIsNotServedOrDisturbed(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema, postgres.WithTimeout(2*time.Second))
	put(t, open(t, srv.URL(), schema), "k", "v")
	contents(t, st)
	dump, err := srv.Dump(schema)
	require.NoError(t, err)
	require.NoError(t, srv.Exec("DROP SCHEMA "+schema+" CASCADE"))
	for _, section := range []string{"pre-data", "data", "post-data"} {
		_, err := readAt(st, 0)
		require.ErrorIs(t, err, store.ErrUnavailable, "before %s", section)
		require.ErrorContains(t, err, "tables are gone or incomplete")
		require.NoError(t, srv.Restore(dump, "--section="+section))
	}
	require.Equal(t, map[string]string{"k": "v"}, contents(t, st))
}

func TestACacheRefusesAnEmptiedDatabaseUntilItIsRestored(t *testing.T) {
	srv, schema := shared(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c, err := cache.Open(ctx, open(t, srv.URL(), schema), "/b/")
	require.NoError(t, err)
	defer c.Close()
	m, err := cache.NewMirror(ctx, c, "", cache.String())
	require.NoError(t, err)
	_, err = m.Put(ctx, "k", "v")
	require.NoError(t, err)
	dump, err := srv.Dump(schema)
	require.NoError(t, err)

	require.NoError(t, srv.Exec("DROP SCHEMA "+schema+" CASCADE"))
	newcomer := open(t, srv.URL(), schema)
	require.Empty(t, contents(t, newcomer))
	_, err = m.Put(ctx, "other", "v")
	require.Error(t, err)
	require.Eventually(t, func() bool { return c.Stats().Refused }, time.Minute, 10*time.Millisecond)
	require.Empty(t, contents(t, newcomer))
	e, err := m.Peek("k")
	require.NoError(t, err)
	require.Equal(t, "v", e.Value())

	require.NoError(t, srv.Restore(dump))
	require.Eventually(t, func() bool { return c.Stats().Err == nil }, time.Minute, 10*time.Millisecond)
	_, err = m.Put(ctx, "other", "v")
	require.NoError(t, err)
}
