package memory_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

func TestRestoreBringsBackHistory(t *testing.T) {
	st := memory.New()
	r1, r2, r3 := put(t, st, "a", "1"), put(t, st, "b", "1"), put(t, st, "a", "2")
	require.NoError(t, st.Compact(r2))
	backup := st.Backup()
	for _, into := range []*memory.Store{st, st, memory.New()} {
		require.NoError(t, into.Compact(put(t, into, "a", "lost")))
		into.Restore(backup)
		holds(t, into, 0, map[string]string{"a": "2", "b": "1"})
		holds(t, into, r2, map[string]string{"a": "1", "b": "1"})
		_, err := read(t, into, r1)
		require.ErrorIs(t, err, store.ErrCompacted)
		require.Equal(t, r3+1, put(t, into, "c", "1"))
	}
}

func TestRestoreEndsOnlyWatchersThatSawLostHistory(t *testing.T) {
	st := memory.New()
	ahead, behind, quiet := watch(t, st, ""), watch(t, st, ""), watch(t, st, "new")
	kept := put(t, st, "kept", "1")
	backup := st.Backup()
	lost := put(t, st, "lost", "1")
	require.Equal(t, kept, next(t, ahead).Revision)
	require.Equal(t, lost, next(t, ahead).Revision)

	st.Restore(backup)
	require.Equal(t, lost, put(t, st, "new", "1"))
	_, err := ahead.Next()
	require.ErrorIs(t, err, store.ErrRestored)
	require.Equal(t, "kept", next(t, behind).Events[0].Key)
	require.Equal(t, "new", next(t, behind).Events[0].Key)
	require.Equal(t, "new", next(t, quiet).Events[0].Key)
}

func TestRestoreOfALongerHistoryThatForked(t *testing.T) {
	st := memory.New()
	early := st.Backup()
	put(t, st, "a", "1")
	put(t, st, "a", "2")
	late := st.Backup()
	st.Restore(early)
	put(t, st, "b", "1")
	w := watch(t, st, "")
	st.Restore(late)
	_, err := w.Next()
	require.ErrorIs(t, err, store.ErrRestored)
}

func TestRestoreRestartsLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := memory.New()
		leased(t, st, "kept", time.Hour)
		backup := st.Backup()
		lost := leased(t, st, "lost", time.Hour)
		time.Sleep(time.Minute)

		st.Restore(backup)
		restored := time.Now()
		_, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: lost})
		require.ErrorIs(t, err, store.ErrLeaseNotFound)
		next(t, watch(t, st, ""))
		require.Equal(t, time.Hour, time.Since(restored))
		holds(t, st, 0, map[string]string{})
	})
}
