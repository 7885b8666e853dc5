package testbed_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

func TestMain(m *testing.M) { testmain.Run(m) }

// watch returns a function that waits for the revision of the next event.
func watch(t *testing.T, st store.Store) func() (store.Revision, error) {
	w, err := st.Watch(t.Context(), store.WatchRequest{Verifies: true})
	require.NoError(t, err)
	t.Cleanup(w.Close)
	hung := time.AfterFunc(time.Minute, w.Close)
	t.Cleanup(func() { hung.Stop() })
	return func() (store.Revision, error) {
		for {
			b, err := w.Next()
			if err != nil {
				w.Close()
			}
			if err != nil || len(b.Events) > 0 {
				return b.Revision, err
			}
		}
	}
}

func sees(t *testing.T, next func() (store.Revision, error), want store.Revision) {
	t.Helper()
	got, err := next()
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func write(t *testing.T, st store.Store) store.Revision {
	t.Helper()
	res, err := st.Commit(t.Context(), store.Txn{Puts: []store.Put{{Key: "written"}}})
	require.NoError(t, err)
	return res.Revision
}

func readAt(t *testing.T, st store.Store, rev store.Revision) (kvs []store.KeyValue, _ error) {
	for page, err := range st.Read(t.Context(), store.ReadRequest{Ranges: []store.Range{{Prefix: true}}, Revision: rev}) {
		if err != nil {
			return nil, err
		}
		kvs = append(kvs, page.KVs...)
	}
	return kvs, nil
}

func TestOutsideWriterBypassesFaults(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Cut()
		rev := b.Put("p/a", "1")
		b.Put("p/b", "1")
		b.Put("q", "1")
		require.Equal(t, b.Delete("p/b"), b.Revision())
		require.Equal(t, map[string]store.KeyValue{
			"p/a": {Key: "p/a", Value: []byte("1"), Created: rev, Modified: rev},
		}, b.Dump("p/"))
		b.Heal()
		require.Zero(t, b.Store.Count(storetest.BeforeRead)+b.Store.Count(storetest.BeforeCommit))
	})
}

// That the cut watcher loses its history shows that the change did not reach it.
func TestCutHoldsOneLinkThroughARestart(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		other := b.Link()
		cut, connected := watch(t, b.Store), watch(t, other.Store)
		b.Cut()
		b.Restart()
		sees(t, connected, write(t, other.Store))
		rev := b.Put("a", "1")
		sees(t, connected, rev)
		b.Compact(rev)
		b.Compact(rev)
		b.Heal()
		require.Greater(t, write(t, b.Store), rev)
		_, err := cut()
		require.ErrorIs(t, err, store.ErrCompacted)
	})
}

func TestRestoreBringsBackExactHistory(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		r1, r2, r3 := b.Put("a", "1"), b.Put("a", "2"), b.Put("a", "3")
		b.Compact(r2)
		saved, restore := b.Dump(""), b.Backup()
		for range 2 {
			next := watch(t, b.Store)
			sees(t, next, b.Put("lost", "1"))
			sees(t, next, b.Delete("a"))
			restore()
			_, err := next()
			require.ErrorIs(t, err, store.ErrRestored)

			require.Equal(t, r3, b.Revision())
			require.Equal(t, saved, b.Dump(""))
			kvs, err := readAt(t, b.Store, r2)
			require.NoError(t, err)
			require.Equal(t, []store.KeyValue{{Key: "a", Value: []byte("2"), Created: r1, Modified: r2}}, kvs)
			_, err = readAt(t, b.Store, r1)
			require.ErrorIs(t, err, store.ErrCompacted)
			if next := write(t, b.Store); strings.HasSuffix(t.Name(), "/postgres") {
				require.Greater(t, next, r3+2, "PostgreSQL gives out no lost revision again")
			} else {
				require.Equal(t, r3+1, next)
			}
		}
	})
}

func TestCutHoldsThroughARestore(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		restore := b.Backup()
		next := watch(t, b.Store)
		b.Cut()
		restore()
		b.Put("a", "1")
		b.Compact(b.Put("a", "2"))
		b.Heal()
		_, err := next()
		require.ErrorIs(t, err, store.ErrCompacted)
	})
}
