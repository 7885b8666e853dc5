package cache_test

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

// A meteredStore counts the values that reads return.
type meteredStore struct {
	store.Store
	values atomic.Int64
}

func (s *meteredStore) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return func(yield func(store.Page, error) bool) {
		for page, err := range s.Store.Read(ctx, req) {
			if !req.KeysOnly {
				s.values.Add(int64(len(page.KVs)))
			}
			if !yield(page, err) {
				return
			}
		}
	}
}

func numbered(i int) (string, string) { return fmt.Sprintf("/b/k%04d", i), "old" }

func TestAReloadFetchesOnlyTheDifference(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1000, numbered)
		st := &meteredStore{Store: b.Store}
		c := open(t, st)
		m := must(cache.NewMirror(t.Context(), c, "", cache.String(), cache.WithKeyFilter(func(key string) bool { return key[0] == 'k' })))
		kept := must(m.Get(t.Context(), "k0500"))
		for changed, read := range map[int]int64{10: 10 + 2 + 128, 600: 1002} {
			st.values.Store(0)
			missChanges(t, b, c, func() {
				b.Fill(changed, func(i int) (string, string) {
					return fmt.Sprintf("/b/k%04d", i+501-changed/600*501), fmt.Sprint(changed)
				})
				b.Delete("/b/k0999")
				b.Delete("/b/k0998")
				b.Put("/b/k0998", "again")
				b.Put("/b/knew", "")
				b.Put("/b/filtered", "")
			})
			require.Equal(t, read, st.values.Load())
			require.Zero(t, must(c.Audit(t.Context())).Mismatched)
		}
		require.Zero(t, c.Stats().Restores)
		require.Equal(t, "old", kept.Value())
	})
}

// A switchedStore leads to one store and then to another, and its watcher notices nothing.
type switchedStore struct {
	store.Store
	cluster string
	batches chan store.Batch // for the open watcher to yield
	errs    chan error
}

type switchedWatcher struct {
	store.Watcher
	s      *switchedStore
	first  bool
	closed chan struct{}
	close  atomic.Bool
}

func (s *switchedStore) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	w, err := s.Store.Watch(ctx, req)
	return &switchedWatcher{Watcher: w, s: s, first: true, closed: make(chan struct{})}, err
}

func (w *switchedWatcher) Next() (store.Batch, error) {
	if w.first {
		b, err := w.Watcher.Next()
		w.first, b.Cluster = false, w.s.cluster
		return b, err
	}
	select {
	case b := <-w.s.batches:
		return b, nil
	case err := <-w.s.errs:
		return store.Batch{}, err
	case <-w.closed:
		return store.Batch{}, store.ErrClosed
	}
}

func (w *switchedWatcher) Close() {
	if w.Watcher.Close(); !w.close.Swap(true) {
		close(w.closed)
	}
}

// history returns a store with n keys, and then a revision for each of writes, which
// are "key=value" or, to delete it, "key".
func history(n int, writes ...string) store.Store {
	st := memory.New()
	commit := func(txn store.Txn) { must(st.Commit(context.Background(), txn)) }
	for i := range n {
		key, value := numbered(i)
		commit(store.Txn{Puts: []store.Put{{Key: key, Value: []byte(value)}}})
	}
	for _, write := range writes {
		if key, value, isPut := strings.Cut(write, "="); isPut {
			commit(store.Txn{Puts: []store.Put{{Key: key, Value: []byte(value)}}})
		} else {
			commit(store.Txn{Deletes: []store.Range{{Key: key}}})
		}
	}
	return st
}

func TestE7_TheCacheNoticesARestoreThatTheWatcherCannot(t *testing.T) {
	const idle = "/elsewhere="
	for name, tc := range map[string]struct {
		seen, now string
		cluster   string
		// A key that is missing at a later revision may simply have been deleted.
		byVerifying, byReloading bool
	}{
		"the same history":          {"/b/k0001=new", "/b/k0001=new", "", false, false},
		"a lost deletion":           {"/b/k0001", idle, "", true, true},
		"a lost update":             {"/b/k0001=new", idle, "", true, true},
		"a lost creation":           {"/b/k9999=new", idle, "", true, false},
		"an unseen deletion":        {idle, "/b/k0001", "", true, false},
		"an unseen creation":        {idle, "/b/k9999=new", "", true, true},
		"another value, same place": {"/b/k0001=new", "/b/k0001=other", "", true, true},
		"another cluster":           {idle, idle, "other", false, true},
	} {
		for _, n := range []int{5, 300} { // read whole, and listed first
			for _, how := range []string{"verify a mirror", "verify a map", "reload"} {
				t.Run(fmt.Sprint(name, "/", n, "/", how), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						st := &switchedStore{Store: history(n, tc.seen), cluster: "first", batches: make(chan store.Batch), errs: make(chan error)}
						c := open(t, st, cache.WithMaxStaleness(time.Hour))
						keys := []string{"k9999"}
						for i := range n {
							keys = append(keys, fmt.Sprintf("k%04d", i))
						}
						if how == "verify a map" {
							must(newMap(t, c, "", cache.String()).GetMany(t.Context(), keys...))
						} else {
							newMirror(t, c, "")
						}
						synctest.Wait()
						noticed := tc.byVerifying
						if how == "reload" {
							noticed, st.Store, st.cluster = tc.byReloading, history(n, tc.now, idle), cmp.Or(tc.cluster, "first")
							st.errs <- store.ErrCompacted
						} else {
							st.Store = history(n, tc.now)
							st.batches <- store.Batch{Revision: c.Revision(), Unproven: true}
						}
						time.Sleep(time.Second)
						require.Zero(t, must(c.Audit(t.Context())).Mismatched)
						stats := c.Stats()
						require.Equal(t, noticed, stats.Restores == 1)
						require.Equal(t, noticed || how == "reload", stats.Reloads == 1)
						require.Equal(t, stats.Reloads == 0, len(stats.Transitions) == 0)
					})
				})
			}
		}
	}
}

func TestReloadsOfLargeCachesAreSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := &switchedStore{Store: history(3000), errs: make(chan error)}
		var caches []*cache.Cache
		for range 8 {
			caches = append(caches, open(t, st))
			newMirror(t, caches[len(caches)-1], "")
		}
		began := time.Now()
		for range caches {
			st.errs <- store.ErrCompacted
		}
		time.Sleep(time.Second)
		var latest time.Duration
		for _, c := range caches {
			latest = max(latest, c.Stats().Transitions[1].Time.Sub(began))
		}
		require.Greater(t, latest, 10*time.Millisecond, "which is the most that a small cache waits")
		require.LessOrEqual(t, latest, 40*time.Millisecond)
	})
}

// The search for a shared key asks for the cache's version of it. PostgreSQL answers that a
// restore has lost that revision, which is no news.
func TestW5_ARestoreIsFollowedThoughTheSharedKeyChangedInBothHistories(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/k", "first")
		c := open(t, b.Store)
		m := newMirror(t, c, "")
		restore := b.Backup()
		require.NoError(t, c.WaitFor(t.Context(), b.Put("/b/k", "lost")))
		b.Cut()
		restore()
		b.Put("/elsewhere", "")
		b.Put("/b/k", "new")
		b.Heal()
		require.NoError(t, c.Sync(t.Context()))
		require.Equal(t, "new", must(m.Get(t.Context(), "k")).Value())
		require.EqualValues(t, 1, c.Stats().Restores)
	})
}
