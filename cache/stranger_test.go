package cache_test

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

// An address leads to one store and then to another. Like a store that cannot prove that its
// history continues, it ends its watchers with ErrCompacted when it moves.
type address struct {
	store.Store // for its limits

	mu       sync.Mutex
	to       store.Store
	cluster  string
	watchers []store.Watcher
}

func newAddress(to store.Store, cluster string) *address {
	return &address{Store: to, to: to, cluster: cluster}
}

func (a *address) moveTo(to store.Store, cluster string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.to, a.cluster = to, cluster
	for _, w := range a.watchers {
		w.Close()
	}
}

// redirect leads new calls to another store, and leaves the watchers on the old one.
func (a *address) redirect(to store.Store, cluster string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.to, a.cluster = to, cluster
}

func (a *address) target() store.Store {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.to
}

func (a *address) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return a.target().Read(ctx, req)
}

func (a *address) Commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	return a.target().Commit(ctx, txn)
}

func (a *address) Lease(ctx context.Context, req store.LeaseRequest) (store.Lease, error) {
	return a.target().Lease(ctx, req)
}

func (a *address) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	w, err := a.to.Watch(ctx, req)
	if err != nil {
		return nil, err
	}
	a.watchers = append(a.watchers, w)
	return &addressWatcher{w, a.cluster}, nil
}

type addressWatcher struct {
	store.Watcher
	cluster string
}

func (w *addressWatcher) Next() (store.Batch, error) {
	b, err := w.Watcher.Next()
	if err != nil {
		return b, store.ErrCompacted
	}
	b.Cluster, w.cluster = w.cluster, ""
	return b, nil
}

func put(st store.Store, key, value string) {
	must(st.Commit(context.Background(), store.Txn{Puts: []store.Put{{Key: key, Value: []byte(value)}}}))
}

// busy returns a store with some writes, and then a hundred to another prefix.
func busy(writes ...string) store.Store {
	return history(0, append(writes, slices.Repeat([]string{"/elsewhere="}, 100)...)...)
}

// countDeletions returns a function that says how many Deleted events m has sent so far.
func countDeletions(t *testing.T, m *cache.Mirror[string]) func() int {
	var mu sync.Mutex
	var n int
	synced := make(chan struct{})
	go func() {
		for ev := range m.Watch(t.Context()) {
			mu.Lock()
			switch ev.Kind {
			case cache.Synced:
				close(synced)
			case cache.Deleted:
				n++
			}
			mu.Unlock()
		}
	}()
	<-synced
	return func() int {
		mu.Lock()
		defer mu.Unlock()
		return n
	}
}

// requireRefused checks all that a cache must do, and not do, with a store that it refuses.
func requireRefused(t *testing.T, c *cache.Cache, m *cache.Mirror[string], keys int) {
	t.Helper()
	ctx := t.Context()
	for name, err := range map[string]error{
		"Sync":       c.Sync(ctx),
		"Get":        errOf(m.Get(ctx, "k0001")),
		"Refresh":    errOf(m.Refresh(ctx, "k0001")),
		"Len":        errOf(m.Len()),
		"Put":        errOf(m.Put(ctx, "k0001", "new")),
		"Delete":     errOf(m.Delete(ctx, "k0001")),
		"Txn":        errOf(c.Txn(ctx, func(tx *cache.Tx) error { return m.In(tx).Put("new", "") })),
		"Bulk":       cache.Bulk(ctx, c, []string{"new"}, func(tx *cache.Tx, key string) error { return m.In(tx).Put(key, "") }),
		"NewSession": errOf(c.NewSession(ctx, time.Minute)),
		"NewMirror":  errOf(cache.NewMirror(ctx, c, "other/", cache.String())),
		"WaitFor":    c.WaitFor(ctx, 1),
		"Audit":      errOf(c.Audit(ctx)),
		"Stats":      c.Stats().Err,
	} {
		require.ErrorIs(t, err, cache.ErrStale, name)
		require.ErrorContains(t, err, "open a new cache", name)
	}
	require.Equal(t, "old", must(m.Peek("k0001")).Value())
	require.Len(t, held(c, m), keys)
	require.Contains(t, kinds(c.Stats().Transitions), cache.TransitionKind("refused"))
}

func TestW11_AStoreThatLostItsVolumeIsRefused(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, dir := t.Context(), t.TempDir()
		wipe := b.Backup()
		b.Fill(1000, numbered)
		restore := b.Backup()
		c := open(t, b.Store, cache.WithCheckpoint(dir))
		m := newMirror(t, c, "")
		deletions := countDeletions(t, m)
		require.NoError(t, c.Checkpoint(ctx))
		saved := must(os.ReadFile(filepath.Join(dir, "checkpoint")))

		wipe()
		requireRefused(t, c, m, 1000)
		require.Empty(t, b.Dump("/b/"))

		// These get the same Created as the keys that the cache holds.
		b.Fill(1000, func(i int) (string, string) { return fmt.Sprintf("/b/k%04d", i), "by another" })
		b.Put("/b/k0000", "again")
		requireRefused(t, c, m, 1000)
		require.NoError(t, c.Checkpoint(ctx))
		require.Equal(t, saved, must(os.ReadFile(filepath.Join(dir, "checkpoint"))))

		restore()
		require.NoError(t, c.Sync(ctx))
		require.Equal(t, "old", must(m.Get(ctx, "k0001")).Value())
		must(m.Put(ctx, "k0001", "new"))
		require.Zero(t, deletions())
	})
}

// The calls have passed the cache's own checks, and reach the store when the cache has closed
// its old watch. A key that they wrote would make the store look like a backup to other caches.
func TestW11_ADelayedWriteDoesNotReachAnEmptiedStore(t *testing.T) {
	t.Parallel()
	for name, newBed := range map[string]func(testing.TB) *testbed.Bed{"etcd": testbed.Etcd, "postgres": testbed.Postgres} {
		t.Run(name, func(t *testing.T) {
			b, ctx := newBed(t), t.Context()
			wipe := b.Backup()
			b.Fill(5, numbered)
			c := open(t, b.Store)
			m := newMirror(t, c, "")
			commit, grant := b.Store.Hold(storetest.BeforeCommit, nil), b.Store.Hold(storetest.BeforeLease, nil)
			written := testbed.Go(func() (*cache.Entry[string], error) { return m.Put(ctx, "late", "") })
			granted := testbed.Go(func() (*cache.Session, error) { return c.NewSession(ctx, time.Minute) })
			<-commit.Reached()
			<-grant.Reached()
			wipe()
			requireRefused(t, c, m, 5)

			commit.Release()
			grant.Release()
			require.ErrorIs(t, errOf(written()), cache.ErrStale)
			require.Empty(t, b.Dump("/b/"))
			require.ErrorContains(t, errOf(granted()), "was not sent")
		})
	}
}

func TestW11_WhichStoresAreRefused(t *testing.T) {
	for name, tc := range map[string]struct {
		to      func() store.Store
		cluster string
		refused bool
	}{
		"empty":                           {func() store.Store { return memory.New() }, "first", true},
		"empty, with no identity":         {func() store.Store { return memory.New() }, "", true},
		"empty and ahead":                 {func() store.Store { return busy() }, "first", true},
		"only keys on sessions":           {func() store.Store { return history(0) }, "first", true},
		"a stranger":                      {func() store.Store { return history(0, "/b/theirs=") }, "second", true},
		"a stranger that is ahead":        {func() store.Store { return busy("/b/theirs=") }, "second", true},
		"a stranger with the same names":  {func() store.Store { return busy("/b/k0000=theirs", "/b/k0001=theirs") }, "second", true},
		"a backup in another cluster":     {func() store.Store { return history(2) }, "second", false},
		"a backup with only the last key": {func() store.Store { return history(5, "/b/k0000", "/b/k0001", "/b/k0002", "/b/k0003") }, "second", false},
		"a backup from before those keys": {func() store.Store { return history(0, "/b/older=") }, "first", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ours, other := history(5), tc.to()
				if name == "only keys on sessions" {
					lease := must(other.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour}))
					must(other.Commit(t.Context(), store.Txn{Puts: []store.Put{{Key: "/b/broker", Lease: lease.ID}}}))
				}
				st := newAddress(ours, "first")
				book, logging := newLogbook()
				c := open(t, st, logging)
				m := newMirror(t, c, "")
				deletions := countDeletions(t, m)
				st.moveTo(other, tc.cluster)
				time.Sleep(time.Minute)
				if !tc.refused {
					require.Zero(t, must(c.Audit(t.Context())).Mismatched)
					require.EqualValues(t, 1, c.Stats().Restores)
					return
				}
				requireRefused(t, c, m, 5)
				var refusals []slog.Level
				for range len(book) {
					if r := <-book; r.Message == "store is refused" {
						refusals = append(refusals, r.Level)
					}
				}
				require.Equal(t, []slog.Level{slog.LevelError}, refusals)

				st.moveTo(ours, "first")
				time.Sleep(time.Minute)
				require.Equal(t, "old", must(m.Get(t.Context(), "k0001")).Value())
				require.Zero(t, deletions())
			})
		})
	}
}

func TestW11_AMapRefusesTooAndClosingItChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, ours := t.Context(), history(5)
		st := newAddress(ours, "")
		c := open(t, st)
		m := newMap(t, c, "", cache.String())
		must(m.Get(ctx, "k0001"))
		st.moveTo(memory.New(), "")
		time.Sleep(time.Minute)
		require.ErrorIs(t, errOf(m.Get(ctx, "k0002")), cache.ErrStale)
		require.Equal(t, "old", must(m.Peek("k0001")).Value())
		require.NoError(t, m.Close())
		time.Sleep(time.Minute)
		require.ErrorIs(t, c.Sync(ctx), cache.ErrStale)
		st.moveTo(ours, "")
		require.NoError(t, c.Sync(ctx))
	})
}

func TestW11_AnOfflineCacheRefusesAnEmptyStoreAndKeepsItsCheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		wipe := b.Backup()
		b.Fill(5, numbered)
		dir := save(t, b.Store, "")
		wipe()
		c := openOffline(t, b, dir)
		m := newMirror(t, c, "")
		b.Store.Heal()
		time.Sleep(time.Minute)
		requireRefused(t, c, m, 5)
		require.NoError(t, c.Close())
		c = openOffline(t, b, dir)
		require.Len(t, held(c, newMirror(t, c, "")), 5)
	})
}

// The cache's memory is then the last copy of the data.
func TestW11_ACacheThatRefusesSavesWhatItHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := testbed.Memory(t), t.TempDir()
		wipe := b.Backup()
		b.Fill(5, numbered)
		c := open(t, b.Store, cache.WithCheckpoint(dir))
		newMirror(t, c, "")
		wipe()
		time.Sleep(time.Second)
		require.NoError(t, c.Close())
		c = openOffline(t, b, dir)
		require.Len(t, held(c, newMirror(t, c, "")), 5)
	})
}

// pathOf returns the file in dir that holds data, or "".
func pathOf(t *testing.T, dir string, data []byte) string {
	for _, entry := range must(os.ReadDir(dir)) {
		path := filepath.Join(dir, entry.Name())
		if found, err := os.ReadFile(path); err == nil && slices.Equal(found, data) {
			return path
		}
	}
	t.Log("no file has the checkpoint")
	return ""
}

func TestW12_ACheckpointOfAnotherHistoryIsSetAside(t *testing.T) {
	compacted := func() store.Store {
		st := busy().(*memory.Store)
		require.NoError(t, st.Compact(50))
		return st
	}
	for name, tc := range map[string]struct {
		to      func() store.Store
		cluster string
	}{
		"empty":                      {func() store.Store { return memory.New() }, "first"},
		"empty and ahead":            {func() store.Store { return busy() }, "first"},
		"empty, ahead and compacted": {compacted, "first"},
		"a stranger":                 {func() store.Store { return busy("/b/theirs=") }, "second"},
		"a backup":                   {func() store.Store { return history(2) }, "first"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := save(t, newAddress(history(5), "first"), "")
				saved := must(os.ReadFile(filepath.Join(dir, "checkpoint")))
				book, logging := newLogbook()
				c := open(t, newAddress(tc.to(), tc.cluster), cache.WithCheckpoint(dir), logging)
				newMirror(t, c, "")
				require.NoError(t, c.Close())

				path := pathOf(t, dir, saved)
				require.NotEmpty(t, path)
				var logged string
				for range len(book) {
					logged += fmt.Sprint(slices.Collect((<-book).Attrs))
				}
				require.Contains(t, logged, path)
				c = openOffline(t, testbed.Memory(t), dir)
				require.NotContains(t, held(c, newMirror(t, c, "")), "k0004")
			})
		})
	}
}

func TestW12_ACheckpointThatCannotBeReadIsNotOverwritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st := history(5)
		dir := save(t, st, "")
		newer := must(os.ReadFile(filepath.Join(dir, "checkpoint")))
		newer[24] = 2 // the format
		require.NoError(t, os.WriteFile(filepath.Join(dir, "checkpoint"), newer, 0o600))
		c := open(t, st, cache.WithCheckpoint(dir))
		newMirror(t, c, "")
		require.NoError(t, c.Close())
		require.NotEmpty(t, pathOf(t, dir, newer))
	})
}

func TestW12_ACrashLoopKeepsTheFullestCheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := save(t, newAddress(history(100), "first"), "")
		fullest := must(os.ReadFile(filepath.Join(dir, "checkpoint")))
		for run := range 20 {
			c := open(t, newAddress(history(run%3), fmt.Sprint(run)), cache.WithCheckpoint(dir))
			newMirror(t, c, "")
			require.NoError(t, c.Close())
		}
		require.NotEmpty(t, pathOf(t, dir, fullest))
		require.Len(t, must(os.ReadDir(dir)), 6, "four that were set aside, the checkpoint and its lock")
	})
}

func TestS4_ACheckpointThatCannotBeSetAsideIsReportedAndKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := save(t, history(5), "")
		saved := must(os.ReadFile(filepath.Join(dir, "checkpoint")))
		obstacle := filepath.Join(dir, "checkpoint.aside.1")
		require.NoError(t, os.MkdirAll(filepath.Join(obstacle, "x"), 0o700))
		c := open(t, memory.New(), cache.WithCheckpoint(dir))
		newMirror(t, c, "")
		require.ErrorContains(t, c.Stats().Checkpoint.WriteErr, "aside")
		require.ErrorContains(t, c.Checkpoint(t.Context()), "aside")
		require.Equal(t, filepath.Join(dir, "checkpoint"), pathOf(t, dir, saved))

		require.NoError(t, os.RemoveAll(obstacle))
		require.NoError(t, c.Checkpoint(t.Context()))
		require.Equal(t, obstacle, pathOf(t, dir, saved))
	})
}

// A laggingStore holds back its watchers' batches, without taking them from the store.
type laggingStore struct {
	store.Store
	caughtUp chan struct{}
}

func (s laggingStore) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	w, err := s.Store.Watch(ctx, req)
	return &laggingWatcher{Watcher: w, caughtUp: s.caughtUp}, err
}

type laggingWatcher struct {
	store.Watcher
	caughtUp chan struct{}
	started  bool
}

func (w *laggingWatcher) Next() (store.Batch, error) {
	if w.started {
		<-w.caughtUp
	}
	w.started = true
	return w.Watcher.Next()
}

// The watch has yielded nothing that the restore loses, so it goes on.
func TestW13_AReadThatRanAheadOfTheWatchIsLostInARestore(t *testing.T) {
	for _, lost := range []store.Txn{
		{Puts: []store.Put{{Key: "/b/lost"}}},
		{Puts: []store.Put{{Key: "/b/k0000", Value: []byte("lost")}}},
		{Deletes: []store.Range{{Key: "/b/k0000"}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, mem := t.Context(), history(1).(*memory.Store)
			st := laggingStore{mem, make(chan struct{})}
			c := open(t, st)
			backup := mem.Backup()
			must(mem.Commit(ctx, lost))
			opened := testbed.Go(func() (*cache.Mirror[string], error) { return cache.NewMirror(ctx, c, "", cache.String()) })
			lazy := newMap(t, c, "", cache.String())
			loaded := testbed.Go(func() ([]*cache.Entry[string], error) { return lazy.GetMany(ctx, "k0000", "lost") })
			synctest.Wait()
			mem.Restore(backup)
			put(mem, "/elsewhere", "")
			close(st.caughtUp)

			require.Equal(t, map[string]string{"k0000": "old"}, held(c, must(opened())))
			entries := must(loaded())
			require.NotNil(t, entries[0])
			require.Equal(t, "old", entries[0].Value())
			require.Nil(t, entries[1])
		})
	}
}

// A silentStore opens watches, and sends nothing on them.
type silentStore struct{ store.Store }

func (silentStore) Watch(context.Context, store.WatchRequest) (store.Watcher, error) {
	closed, cancel := context.WithCancel(context.Background())
	return silentWatcher{closed, cancel}, nil
}

type silentWatcher struct {
	closed context.Context
	close  context.CancelFunc
}

func (w silentWatcher) Next() (store.Batch, error) {
	select {
	case <-w.closed.Done():
	case <-time.After(24 * time.Hour):
	}
	return store.Batch{}, store.ErrClosed
}

func (silentWatcher) Want(store.Revision) {}

func (w silentWatcher) Close() { w.close() }

func TestG9_AWatchThatSendsNothingHoldsUpNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent, began := silentStore{memory.New()}, time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, errOf(cache.Open(ctx, silent, "")), context.DeadlineExceeded)
		require.Equal(t, 50*time.Millisecond, time.Since(began))
		require.ErrorIs(t, errOf(cache.Open(t.Context(), silent, "")), cache.ErrUnavailable)

		st := newAddress(silent, "")
		c := open(t, st, cache.WithOfflineStart(time.Second))
		require.True(t, c.Stats().Offline)
		time.Sleep(time.Minute)
		st.redirect(memory.New(), "") // and the silent watch is left open
		time.Sleep(time.Minute)
		require.NoError(t, c.Stats().Err)
	})
}

func TestW11_AWriteThatReachesAnEmptiedStoreDoesNotMakeItABackup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		empty := b.Backup()
		b.Fill(5, func(i int) (string, string) { return fmt.Sprintf("/b/k%04d", i), "old" })
		c := open(t, b.Store)
		m := newMirror(t, c, "")
		commit := b.Store.Hold(storetest.BeforeCommit, nil)
		told := b.Store.Hold(storetest.BeforeWatch, nil)
		go func() { _, _ = m.Put(t.Context(), "new", "") }()
		<-commit.Reached()
		empty()
		commit.Release()
		synctest.Wait()
		b.Put("/b/from-a-peer", "")
		told.Release()
		time.Sleep(time.Minute)
		requireRefused(t, c, m, 5)
	})
}

// The same program has filled the new store, so its keys have the same Created.
func TestW11_ARefusingCacheAsksLittleOfTheStore(t *testing.T) {
	for name, key := range map[string]func(int) int{"ascending": func(i int) int { return i }, "descending": func(i int) int { return 999 - i }} {
		synctest.Test(t, func(t *testing.T) {
			b := testbed.Memory(t)
			empty := b.Backup()
			fill := func(value string) {
				for i := range 1000 {
					b.Put(fmt.Sprintf("/b/k%04d", key(i)), value)
				}
			}
			fill("old")
			c := open(t, b.Store)
			m := newMirror(t, c, "")
			empty()
			time.Sleep(time.Minute)
			fill("theirs")
			reads := b.Store.Count(storetest.BeforeRead)
			time.Sleep(time.Minute)
			require.Less(t, b.Store.Count(storetest.BeforeRead)-reads, 1000, name)
			requireRefused(t, c, m, 1000)
		})
	}
}

// A restarted broker writes its first key to the new store, at the same revision as the first time.
func TestW11_KeysThatOthersWriteEndNoRefusal(t *testing.T) {
	for name, c := range map[string]struct {
		edits []string
		value string
	}{"the same value": {nil, "old"}, "another value": {nil, "theirs"}, "a key that the cache has seen edited": {[]string{"/b/k0000=edited"}, "old"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ours, other := history(5, c.edits...), memory.New()
				st, value := newAddress(ours, "first"), c.value
				c := open(t, st)
				m := newMirror(t, c, "")
				deletions := countDeletions(t, m)
				st.moveTo(other, "second")
				time.Sleep(time.Minute)
				put(other, "/b/k0000", value)
				time.Sleep(time.Minute)
				requireRefused(t, c, m, 5)

				st.moveTo(other, "second") // a restart
				time.Sleep(time.Minute)
				requireRefused(t, c, m, 5)

				st.moveTo(ours, "first")
				require.NoError(t, c.Sync(t.Context()))
				synctest.Wait()
				require.Zero(t, deletions())
			})
		})
	}
}

func TestW11_ALeaseIsNotRevokedOnAStrangersWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, ours := t.Context(), history(5)
		st := newAddress(ours, "first")
		c := open(t, st)
		m := newMirror(t, c, "")
		session := must(c.NewSession(ctx, time.Hour))
		must(m.Put(ctx, "leader", "me", cache.WithSession(session)))
		st.moveTo(memory.New(), "second")
		time.Sleep(10 * time.Second)
		require.ErrorContains(t, session.Close(), "may still exist")
		st.moveTo(ours, "first")
		time.Sleep(time.Minute)
		require.ErrorIs(t, errOf(m.Get(ctx, "leader")), cache.ErrNotFound)
	})
}

// Sessions are lost before the store is refused, and a broker that loses its session shuts down.
func TestW12_ACacheThatClosesAtTheFirstSignSavesWhatItHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir, ctx := testbed.Memory(t), t.TempDir(), t.Context()
		wipe := b.Backup()
		c := open(t, b.Store, cache.WithCheckpoint(dir))
		m := newMirror(t, c, "")
		session := must(c.NewSession(ctx, time.Minute))
		require.NoError(t, c.Checkpoint(ctx))
		must(m.Put(ctx, "late", "only in memory"))
		b.Store.Hold(storetest.BeforeWatch, nil)
		wipe()
		<-session.Context().Done()
		require.NoError(t, m.Close())
		require.NoError(t, c.Close())
		require.Contains(t, string(must(os.ReadFile(filepath.Join(dir, "checkpoint.aside.1")))), "only in memory")
	})
}

// Each store has passed the checkpoint's revision, by writes to another prefix.
func TestW12_ACheckpointIsSetAsideWhicheverKeysTheStoreLacks(t *testing.T) {
	pass := func(st store.Store, writes int) store.Store {
		for range writes {
			put(st, "/elsewhere", "")
		}
		return st
	}
	check := func(t *testing.T, dir string, st store.Store) {
		saved := must(os.ReadFile(filepath.Join(dir, "checkpoint")))
		c := open(t, pass(st, 500), cache.WithCheckpoint(dir))
		newMirror(t, c, "")
		require.NoError(t, c.Close())
		require.NotEmpty(t, pathOf(t, dir, saved))
	}
	t.Run("all but one", func(t *testing.T) { check(t, save(t, history(200), ""), history(1)) })
	t.Run("only the newest", func(t *testing.T) { check(t, save(t, history(200), ""), history(199)) })
	t.Run("those of a mirror that was not open in the last run", func(t *testing.T) {
		st := history(100)
		dir := save(t, st, "")
		c := open(t, pass(st, 1), cache.WithCheckpoint(dir))
		newMirror(t, c, "brokers/")
		require.NoError(t, c.Close())
		check(t, dir, memory.New())
	})
}

// The search is for the stranger's revision, which the old store has in its distant past.
func TestW11_AStoreThatReturnsDuringASearchIsNotReadInThePast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours := history(100)
		st := newAddress(ours, "first")
		link := storetest.Wrap(st)
		c := open(t, link)
		m := newMirror(t, c, "")
		deletions := countDeletions(t, m)
		search := link.Hold(storetest.BeforeRead, namesARevision)
		other := memory.New()
		put(other, "/elsewhere", "")
		st.moveTo(other, "second")
		<-search.Reached()
		st.moveTo(ours, "first")
		search.Release()
		time.Sleep(time.Minute)
		require.Zero(t, deletions())
		require.Equal(t, 100, must(m.Len()))
	})
}
