package postgres_test

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/recheck"
	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/postgres"
)

// dump returns a function that restores a schema as it is now.
func dump(t *testing.T, srv *pgserver.Server, schema string) (restore func()) {
	data, err := srv.Dump(schema)
	require.NoError(t, err)
	return func() { require.NoError(t, srv.Restore(data)) }
}

// The watch has yielded nothing that is lost, but its cache has seen more.
func TestALostAnswerEndsTheWatchAndStopsWrites(t *testing.T) {
	srv, _ := shared(t)
	for name, learn := range map[string]func(t *testing.T, st, other *postgres.Store){
		"read": func(t *testing.T, st, other *postgres.Store) {
			put(t, other, "lost", "")
			require.Contains(t, contents(t, st), "lost")
		},
		"commit": func(t *testing.T, st, _ *postgres.Store) {
			commit(t, st, store.Txn{Deletes: []store.Range{{Key: "kept"}}}) // a deletion is not passed to the watcher
		},
	} {
		for _, between := range []string{"nothing", "a restore that loses nothing", "a compaction"} {
			t.Run(name+", then "+between, func(t *testing.T) {
				t.Parallel()
				schema := pgserver.NewName()
				st, other := open(t, srv.URL(), schema), open(t, srv.URL(), schema)
				put(t, other, "kept", "")
				w, first := watch(t, st)
				restore := dump(t, srv, schema)
				learn(t, st, other)
				if between == "a restore that loses nothing" {
					dump(t, srv, schema)()
					_, err := readAt(st, first.Revision)
					require.NoError(t, err)
				}
				restore()
				put(t, other, "new", "")
				if between == "a compaction" {
					require.NoError(t, srv.Compact(schema, int64(put(t, other, "new", ""))))
				}
				_, err := st.Commit(t.Context(), putting("refused", ""))
				require.ErrorIs(t, err, store.ErrRestored)
				_, err = w.Next()
				require.ErrorIs(t, err, store.ErrRestored)
				require.NotContains(t, contents(t, other), "refused")
			})
		}
	}
}

func TestAnAnswerThatArrivesAfterTheRestoreIsCheckedToo(t *testing.T) {
	srv, schema := shared(t)
	st, other := open(t, srv.URL(), schema), open(t, srv.URL(), schema)
	w, _ := watch(t, st)
	restore := dump(t, srv, schema)
	put(t, other, "lost", "")
	deliver := postgres.DelayAnswer(other, st)
	restore()
	put(t, st, "new", "")
	expect(t, w, "new")
	deliver()
	_, err := st.Commit(t.Context(), putting("refused", ""))
	require.ErrorIs(t, err, store.ErrRestored)
}

// A watcher that is not a cache's has only its own proof.
func TestAPlainWatcherNoticesLossAndOtherTables(t *testing.T) {
	srv, _ := shared(t)
	for _, emptied := range []bool{false, true} {
		schema := pgserver.NewName()
		st := open(t, srv.URL(), schema)
		w, err := st.Watch(t.Context(), store.WatchRequest{})
		require.NoError(t, err)
		defer w.Close()
		_, err = w.Next()
		require.NoError(t, err)
		restore := dump(t, srv, schema)
		put(t, st, "lost", "")
		expect(t, w, "lost")
		if emptied {
			require.NoError(t, srv.Exec("DROP SCHEMA "+schema+" CASCADE"))
		} else {
			restore()
		}
		require.NoError(t, srv.Compact(schema, int64(put(t, open(t, srv.URL(), schema), "new", ""))))
		_, err = w.Next()
		require.ErrorIs(t, err, store.ErrRestored)
	}
}

func TestARaisedRevisionChangesNoKeyAndIsNotGivenOutAgain(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema)
	before := put(t, st, "k", "v")
	w, _ := watch(t, st)
	high := 3 * before // far past the time of day
	require.NoError(t, errors.Join(st.RaiseRevision(t.Context(), high), st.RaiseRevision(t.Context(), 1)))
	require.ErrorIs(t, st.RaiseRevision(t.Context(), 1<<62+1), store.ErrTooLarge)
	mark, err := w.Next()
	require.NoError(t, err)
	require.Equal(t, store.Batch{Revision: high}, mark)
	require.Equal(t, map[string]string{"k": "v"}, contents(t, st))
	w.Close()

	restore, lost := dump(t, srv, schema), high
	for range 3 {
		next := put(t, st, "k", "")
		require.Greater(t, next, lost)
		lost = put(t, st, "k", "")
		restore()
	}
}

func TestNoRevisionIsGivenOutAgainAfterTheClockWasSetBack(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema)
	contents(t, st)
	require.NoError(t, srv.Exec(fmt.Sprintf("UPDATE %s.commits SET revision = 2 * revision", schema)))
	restore := dump(t, srv, schema)
	lost := put(t, st, "k", "")
	restore()
	require.Greater(t, put(t, st, "k", ""), lost)
}

// Each call is the first request after the restore, so it began before anybody knew.
func TestAGrantOrAPastReadThatFindsTheRestoreIsNotMade(t *testing.T) {
	srv, _ := shared(t)
	for _, grant := range []bool{false, true} {
		schema := pgserver.NewName()
		contents(t, open(t, srv.URL(), schema))
		st := open(t, srv.URL(), schema)
		postgres.SkipUpkeep(st)
		kept := put(t, st, "kept", "")
		watch(t, st)
		restore := dump(t, srv, schema)
		put(t, st, "lost", "")
		restore()
		var err error
		if grant {
			_, err = st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
		} else {
			_, err = readAt(st, kept)
		}
		require.ErrorIs(t, err, store.ErrRestored)
		require.Equal(t, "0", value(t, srv, "SELECT count(*) FROM "+schema+".leases"))
	}
}

// A cache that is between two watches learns of a restore in a way that the Store does not see.
func TestAWriteThatItsCacheHasTakenBackIsNotSent(t *testing.T) {
	t.Parallel()
	st := open(t, pgserver.Shared(t).URL(), pgserver.NewName())
	before := put(t, st, "a", "")
	ctx := recheck.With(t.Context(), func() error { return store.ErrRestored })
	_, err := st.Commit(ctx, store.Txn{Puts: []store.Put{{Key: "b"}}})
	require.ErrorIs(t, err, store.ErrRestored)
	_, err = st.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
	require.ErrorIs(t, err, store.ErrRestored)
	require.Equal(t, before+1, put(t, st, "c", ""))
}

func TestACommitThatItsCacheTakesBackWhileItWaitsIsNotSent(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema)
	put(t, st, "a", "")
	failing(t, srv, schema, "commit_group", "40001", math.MaxInt)
	var takenBack atomic.Bool
	ctx := recheck.With(t.Context(), func() error {
		if takenBack.Load() {
			return store.ErrRestored
		}
		return nil
	})
	done := make(chan error, 1)
	go func() {
		_, err := st.Commit(ctx, putting("b", ""))
		done <- err
	}()
	require.NoError(t, srv.Await(wasCalled(schema)))
	takenBack.Store(true)
	require.ErrorIs(t, <-done, store.ErrRestored)
	require.NotContains(t, contents(t, st), "b")
}

// Every key of the checkpoint is in the backup, and has been written since. So only the
// checkpoint's revision shows that it is of a lost history.
func TestACheckpointOfALostHistoryIsSetAside(t *testing.T) {
	srv, schema := shared(t)
	other, dir := open(t, srv.URL(), schema), t.TempDir()
	run := func() (value string, unused error) {
		c, err := cache.Open(t.Context(), open(t, srv.URL(), schema), "/b/", cache.WithCheckpoint(dir))
		require.NoError(t, err)
		defer c.Close()
		m, err := cache.NewMirror(t.Context(), c, "", cache.String())
		require.NoError(t, err)
		require.NoError(t, c.Checkpoint(t.Context()))
		e, err := m.Peek("k")
		require.NoError(t, err)
		return e.Value(), c.Stats().Checkpoint.ReadErr
	}
	put(t, other, "/b/k", "backed up")
	restore := dump(t, srv, schema)
	put(t, other, "/b/k", "lost")
	_, unused := run()
	require.NoError(t, unused)

	restore()
	require.NoError(t, srv.Compact(schema, int64(put(t, other, "/b/k", "new"))))
	got, unused := run()
	require.Equal(t, "new", got)
	require.ErrorIs(t, unused, store.ErrRestored)

	dump(t, srv, schema)() // which loses nothing
	put(t, other, "/b/k", "newer")
	_, unused = run()
	require.NoError(t, unused)
}
