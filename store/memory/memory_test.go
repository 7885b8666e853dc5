package memory_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

func commit(t testing.TB, st store.Store, txn store.Txn) store.Revision {
	t.Helper()
	res, err := st.Commit(t.Context(), txn)
	require.NoError(t, err)
	return res.Revision
}

func put(t testing.TB, st store.Store, key, value string) store.Revision {
	t.Helper()
	return commit(t, st, store.Txn{Puts: []store.Put{{Key: key, Value: []byte(value)}}})
}

// read returns every value at rev.
func read(t testing.TB, st store.Store, rev store.Revision) (map[string]string, error) {
	values := map[string]string{}
	for page, err := range st.Read(t.Context(), store.ReadRequest{Ranges: []store.Range{{Prefix: true}}, Revision: rev}) {
		if err != nil {
			return nil, err
		}
		for _, kv := range page.KVs {
			values[kv.Key] = string(kv.Value)
		}
	}
	return values, nil
}

func holds(t testing.TB, st store.Store, rev store.Revision, want map[string]string) {
	t.Helper()
	got, err := read(t, st, rev)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

// watch returns a watcher whose first batch has been taken.
func watch(t *testing.T, st store.Store, prefix string) store.Watcher {
	t.Helper()
	w, err := st.Watch(t.Context(), store.WatchRequest{Prefix: prefix})
	require.NoError(t, err)
	t.Cleanup(w.Close)
	require.Empty(t, next(t, w).Events)
	return w
}

func next(t *testing.T, w store.Watcher) store.Batch {
	t.Helper()
	b, err := w.Next()
	require.NoError(t, err)
	return b
}

func fill(t testing.TB, st store.Store, keys int) {
	for i := 0; i < keys; {
		var txn store.Txn
		for ; i < keys && len(txn.Puts) < st.Limits().MaxOps; i++ {
			txn.Puts = append(txn.Puts, store.Put{Key: fmt.Sprintf("k/%07d", i), Value: []byte("value")})
		}
		commit(t, st, txn)
	}
}

// leased writes key on a new lease.
func leased(t *testing.T, st store.Store, key string, ttl time.Duration) store.LeaseID {
	t.Helper()
	l, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: ttl})
	require.NoError(t, err)
	commit(t, st, store.Txn{Puts: []store.Put{{Key: key, Lease: l.ID}}})
	return l.ID
}

func TestBadOptionFailsEveryCall(t *testing.T) {
	for name, opt := range map[string]memory.Option{
		"WithHistory(-1)": memory.WithHistory(-1),
		"WithHistory(0)":  memory.WithHistory(0),
		"WithLimits":      memory.WithLimits(store.Limits{MaxOps: 1}),
		"only MaxOps":     memory.WithLimits(store.Limits{MaxOps: 1, MaxBytes: 1, MergesCommits: true}),
	} {
		st := memory.New(opt)
		_, err := read(t, st, 0)
		require.ErrorContains(t, err, name)
		_, err = st.Commit(t.Context(), store.Txn{Describe: []string{"a"}})
		require.ErrorContains(t, err, name)
		_, err = st.Watch(t.Context(), store.WatchRequest{})
		require.ErrorContains(t, err, name)
		_, err = st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Second})
		require.ErrorContains(t, err, name)
	}
}

func TestWithLimits(t *testing.T) {
	limits := store.Limits{MaxOps: 1, MaxBytes: 1000}
	st := memory.New(memory.Option{}, memory.WithLimits(limits))
	require.Equal(t, limits, st.Limits())
	_, err := st.Commit(t.Context(), store.Txn{Describe: []string{"a", "b"}})
	require.ErrorIs(t, err, store.ErrTooLarge)
}

func TestDeleteOfTheEmptyPrefix(t *testing.T) {
	st := memory.New()
	put(t, st, "\x00", "1")
	put(t, st, "\xff", "1")
	commit(t, st, store.Txn{Deletes: []store.Range{{Prefix: true}}})
	holds(t, st, 0, map[string]string{})
}

func TestCompactBounds(t *testing.T) {
	st := memory.New()
	r1, r2 := put(t, st, "a", "1"), put(t, st, "a", "2")
	require.ErrorIs(t, st.Compact(r2+1), store.ErrFutureRevision)
	require.ErrorContains(t, st.Compact(-1), "negative")
	holds(t, st, r1, map[string]string{"a": "1"})
	require.NoError(t, st.Compact(r2))
	require.NoError(t, st.Compact(r1))
	_, err := read(t, st, r1)
	require.ErrorIs(t, err, store.ErrCompacted)
}

func TestReadIsOvertakenBetweenPages(t *testing.T) {
	for want, overtake := range map[error]func(*memory.Store, *memory.Backup){
		store.ErrCompacted: func(st *memory.Store, _ *memory.Backup) {
			require.NoError(t, st.Compact(put(t, st, "a", "1")))
		},
		store.ErrRestored: func(st *memory.Store, empty *memory.Backup) {
			st.Restore(empty)
			fill(t, st, 1500)
		},
	} {
		st := memory.New()
		empty := st.Backup()
		fill(t, st, 1500)
		var errs []error
		for _, err := range st.Read(t.Context(), store.ReadRequest{Ranges: []store.Range{{Prefix: true}}}) {
			errs = append(errs, err)
			overtake(st, empty)
		}
		require.Len(t, errs, 2)
		require.NoError(t, errs[0])
		require.ErrorIs(t, errs[1], want)
	}
}

func TestAutomaticCompactionEndsOnlyWatchersThatMissAnEvent(t *testing.T) {
	st := memory.New(memory.WithHistory(3))
	quiet, busy := watch(t, st, "quiet/"), watch(t, st, "busy/")
	var rev store.Revision
	for i := range 10 {
		rev = put(t, st, "busy/a", fmt.Sprint(i))
	}
	holds(t, st, rev-3, map[string]string{"busy/a": "6"})
	_, err := read(t, st, rev-4)
	require.ErrorIs(t, err, store.ErrCompacted)

	_, err = busy.Next()
	require.ErrorIs(t, err, store.ErrCompacted)
	require.Equal(t, put(t, st, "quiet/a", "1"), next(t, quiet).Revision)
}

func TestHeapStaysFlat(t *testing.T) {
	st := memory.New(memory.WithHistory(100))
	unread := watch(t, st, "")
	heapAfter := func(from, to int) int64 {
		for i := from; i < to; i++ {
			unread.Want(commit(t, st, store.Txn{
				Deletes: []store.Range{{Key: fmt.Sprint(i - 1)}},
				Puts:    []store.Put{{Key: fmt.Sprint(i)}, {Key: "hot"}},
			}))
		}
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heapAfter(0, 1000)
	require.Less(t, heapAfter(1000, 31_000)-before, int64(128<<10))
	holds(t, st, 0, map[string]string{"30999": "", "hot": ""})
}

func TestLeaseFollowsTheBubblesClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := memory.New()
		start := time.Now()
		id := leased(t, st, "a", time.Hour)
		w := watch(t, st, "")
		time.Sleep(time.Minute)
		_, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: id})
		require.NoError(t, err)
		require.True(t, next(t, w).Events[0].Deleted)
		require.Equal(t, time.Hour+time.Minute, time.Since(start))
	})
}

func BenchmarkFillAndRead(b *testing.B) {
	for _, keys := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			for b.Loop() {
				st := memory.New()
				fill(b, st, keys)
				values, err := read(b, st, 0)
				require.NoError(b, err)
				require.Equal(b, keys, len(values))
			}
		})
	}
}
