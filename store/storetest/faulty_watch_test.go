package storetest_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

// follow reads a watcher to its end, and passes on the keys of its events.
func follow(t *testing.T, st store.Store) (w store.Watcher, seen <-chan string, ended <-chan error) {
	w, err := st.Watch(t.Context(), store.WatchRequest{})
	require.NoError(t, err)
	t.Cleanup(w.Close)
	keys := make(chan string, 10)
	return w, keys, start(func() error {
		for {
			b, err := w.Next()
			if err != nil {
				return err
			}
			for _, ev := range b.Events {
				keys <- ev.Key
			}
		}
	})
}

// unproving is a store whose watchers yield the same batch for ever.
type unproving struct {
	store.Store
	store.Watcher
	verifies bool
}

func (u *unproving) Watch(_ context.Context, req store.WatchRequest) (store.Watcher, error) {
	u.verifies = req.Verifies
	return u, nil
}

func (u *unproving) Next() (store.Batch, error) {
	return store.Batch{Revision: 7, Unproven: true, Cluster: "c1"}, nil
}

func TestWrapPassesOnTheFieldsOfAWatch(t *testing.T) {
	inner := &unproving{}
	w, err := storetest.Wrap(inner).Watch(t.Context(), store.WatchRequest{Verifies: true})
	require.NoError(t, err)
	require.True(t, inner.verifies)
	b, err := w.Next()
	require.NoError(t, err)
	require.Equal(t, store.Batch{Revision: 7, Unproven: true, Cluster: "c1"}, b)
}

func TestCutWatcherIsSilentThenResumes(t *testing.T) {
	bubble(t, func(t *testing.T, st *memory.Store, f *storetest.Faulty) {
		_, seen, _ := follow(t, f)
		f.Cut()
		require.NoError(t, put(t.Context(), st, "a"))
		require.NoError(t, put(t.Context(), st, "b"))
		synctest.Wait()
		require.Empty(t, seen)
		f.Heal()
		require.Equal(t, "a", <-seen)
		require.Equal(t, "b", <-seen)
	})
}

func TestCutWatcherMeetsCompaction(t *testing.T) {
	bubble(t, func(t *testing.T, st *memory.Store, f *storetest.Faulty) {
		_, seen, ended := follow(t, f)
		f.Cut()
		res, err := st.Commit(t.Context(), store.Txn{Puts: []store.Put{{Key: "a"}}})
		require.NoError(t, err)
		synctest.Wait()
		require.NoError(t, st.Compact(res.Revision))
		f.Heal()
		require.ErrorIs(t, <-ended, store.ErrCompacted)
		require.Empty(t, seen)
	})
}

func TestCloseEndsAHeldOrCutWatcher(t *testing.T) {
	for _, stall := range []func(*storetest.Faulty){
		(*storetest.Faulty).Cut,
		func(f *storetest.Faulty) { f.Hold(storetest.BeforeBatch, nil) },
	} {
		bubble(t, func(t *testing.T, st *memory.Store, f *storetest.Faulty) {
			w, seen, ended := follow(t, f)
			stall(f)
			require.NoError(t, put(t.Context(), st, "a"))
			synctest.Wait()
			w.Close()
			require.ErrorIs(t, <-ended, store.ErrClosed)
			require.Empty(t, seen)
		})
	}
}

func TestDroppedBatchEndsTheWatcher(t *testing.T) {
	bubble(t, func(t *testing.T, st *memory.Store, f *storetest.Faulty) {
		w, _, ended := follow(t, f)
		f.Drop(storetest.BeforeBatch, func(c storetest.Call) bool { return len(c.Batch.Events) > 0 })
		require.NoError(t, put(t.Context(), st, "a"))
		require.NoError(t, put(t.Context(), st, "b"))
		require.ErrorIs(t, <-ended, store.ErrUnavailable)
		_, err := w.Next()
		require.ErrorIs(t, err, store.ErrUnavailable)
	})
}
