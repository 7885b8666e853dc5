package cache_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// openOffline opens a cache on dir while the store is out of reach.
func openOffline(t *testing.T, b *testbed.Bed, dir string, opts ...cache.Option) *cache.Cache {
	b.Store.Cut()
	c := open(t, b.Store, append(opts, cache.WithCheckpoint(dir), cache.WithOfflineStart(time.Millisecond))...)
	require.True(t, c.Stats().Offline)
	return c
}

// save leaves in a new directory a checkpoint of mirrors on some prefixes.
func save(t *testing.T, st store.Store, prefixes ...string) (dir string) {
	dir = filepath.Join(t.TempDir(), "new", "dir")
	c := open(t, st, cache.WithCheckpoint(dir))
	for _, prefix := range prefixes {
		newMirror(t, c, prefix)
	}
	require.NoError(t, c.Close())
	return dir
}

func held(c *cache.Cache, m *cache.Mirror[string]) map[string]string {
	return contents(m.At(c.Snapshot()).All())
}

func TestARestartFetchesOnlyTheDifference(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1000, numbered)
		dir := save(t, b.Store, "")
		b.Put("/b/k0001", "new")
		b.Put("/b/added", "")
		b.Compact(b.Delete("/b/k0002"))
		st := &meteredStore{Store: b.Store}
		c := open(t, st, cache.WithCheckpoint(dir))
		newMirror(t, c, "")
		require.EqualValues(t, 2+128, st.values.Load())
		require.Equal(t, cache.AuditReport{Revision: c.Revision(), Checked: 1000}, must(c.Audit(t.Context())))
		require.NoError(t, c.Stats().Checkpoint.ReadErr)
	})
}

func TestAnOfflineStartServesTheCheckpointAndCatchesUp(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		saved := b.PutAll(map[string]string{"/b/t/kept": "a", "/b/t/changed": "a", "/b/t/gone": "b"})
		dir := save(t, b.Store, "t/", "empty/")
		b.Put("/b/t/changed", "b")
		b.Delete("/b/t/gone")

		book, logging := newLogbook()
		c := openOffline(t, b, dir, logging)
		book.expect(t, slog.LevelWarn, cache.TransitionOffline, cache.ErrUnavailable)
		m, lazy := newMirror(t, c, "t/"), newMap(t, c, "t/", cache.String())
		byValue := cache.NewIndex(m, letters)
		require.Equal(t, saved, c.Revision())
		require.NoError(t, c.WaitFor(ctx, saved))
		require.ErrorIs(t, errOf(m.Get(ctx, "kept")), cache.ErrStale)
		require.ErrorContains(t, c.Stats().Err, fmt.Sprint("a checkpoint of revision ", saved))
		require.Equal(t, saved, must(m.Peek("kept")).Modified())
		require.Equal(t, "changed kept", listed(byValue.At(c.Snapshot()).Find("a")))
		require.ErrorIs(t, errOf(lazy.Peek("kept")), cache.ErrNotCached)
		require.Empty(t, held(c, newMirror(t, c, "empty/")))
		require.ErrorIs(t, errOf(cache.NewMirror(ctx, c, "other/", cache.String())), cache.ErrUnavailable)
		require.NoError(t, c.Checkpoint(ctx))
		next := pull(t, m.Watch(ctx))
		next(4)
		kept, outdated := must(m.Peek("kept")), must(m.Peek("changed"))

		b.Store.Heal()
		require.Equal(t, "updated(changed -a +b) deleted(gone -b).", strings.TrimSpace(story(next(2))))
		book.expect(t, slog.LevelInfo, cache.TransitionRecovered, cache.ErrUnavailable)
		must(m.Put(ctx, "kept", "", cache.IfUnchanged(kept)))
		require.ErrorIs(t, errOf(m.Put(ctx, "changed", "", cache.IfUnchanged(outdated))), cache.ErrConflict)
		require.False(t, c.Stats().Offline)
		require.Zero(t, c.Stats().Restores)
	})
}

// The store is at the checkpoint's very revision, so only the watch can tell them apart.
func TestNothingIsFreshOrWrittenUntilTheCheckpointIsVerified(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		restore := b.Backup()
		b.Put("/b/k", "lost")
		dir := save(t, b.Store, "")
		restore()
		b.Put("/b/k", "real")
		c := openOffline(t, b, dir)
		m := newMirror(t, c, "")
		lost := must(m.Peek("k"))

		connecting := b.Store.Hold(storetest.BeforeWatch, nil)
		b.Store.Heal()
		require.ErrorIs(t, c.Sync(ctx), cache.ErrUnavailable)
		require.ErrorContains(t, errOf(m.Put(ctx, "k", "", cache.IfUnchanged(lost))), "offline")
		require.ErrorIs(t, errOf(c.NewSession(ctx, time.Minute)), cache.ErrUnavailable)
		connecting.Release()
		require.Equal(t, "real", must(m.Refresh(ctx, "k")).Value())
		require.ErrorIs(t, errOf(m.Put(ctx, "k", "", cache.IfUnchanged(lost))), cache.ErrRestored)
		require.ErrorIs(t, c.Stats().Checkpoint.ReadErr, cache.ErrRestored)
	})
}

func TestACheckpointOfAnotherClusterIsDroppedAtFirstContact(t *testing.T) {
	for _, offline := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dir := save(t, &switchedStore{Store: history(3), cluster: "first"}, "")
			st := storetest.Wrap(&switchedStore{Store: history(3), cluster: "second"})
			if offline {
				st.Cut()
			}
			c := open(t, st, cache.WithCheckpoint(dir), cache.WithOfflineStart(time.Second))
			m := newMirror(t, c, "")
			guard := cache.IfUnchanged(must(m.Peek("k0000")))
			st.Heal()
			require.NoError(t, c.Sync(t.Context()))
			require.ErrorContains(t, c.Stats().Checkpoint.ReadErr, "cluster")
			require.Equal(t, offline, errors.Is(errOf(m.Delete(t.Context(), "absent", guard)), cache.ErrRestored))
		})
	}
}

func TestAnOfflineStartWaitsAndHeedsRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, wait := testbed.Memory(t), cache.WithOfflineStart(time.Minute)
		refusal := errors.New("permission denied")
		b.Store.Hold(storetest.BeforeWatch, nil).Fail(refusal)
		require.ErrorIs(t, errOf(cache.Open(t.Context(), b.Store, "", wait)), refusal)

		b.Cut()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, errOf(cache.Open(ctx, b.Store, "", wait)), context.DeadlineExceeded)
		began := time.Now()
		c := open(t, b.Store, wait)
		require.Equal(t, time.Minute, time.Since(began))
		require.ErrorContains(t, errOf(cache.NewMirror(t.Context(), c, "", cache.String())), "no checkpoint")
		require.ErrorContains(t, c.Checkpoint(t.Context()), "WithCheckpoint")

		time.AfterFunc(30*time.Second, b.Store.Heal)
		require.NoError(t, open(t, b.Store, wait).Stats().Err)
		require.NoError(t, c.Sync(t.Context()))
		require.ErrorContains(t, errOf(cache.Open(t.Context(), b.Store, "", cache.WithOfflineStart(-1))), "negative")
	})
}

func TestMirrorsThatAreClosedOrNotYetOpenAreCarriedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := testbed.Memory(t), t.TempDir()
		c := open(t, b.Store, cache.WithCheckpoint(dir))
		for i, m := range []*cache.Mirror[string]{newMirror(t, c, "a/"), newMirror(t, c, "b/")} {
			require.NoError(t, c.WaitFor(t.Context(), b.PutAll(map[string]string{"/b/a/k": fmt.Sprint(i), "/b/b/k": fmt.Sprint(i)})))
			require.NoError(t, m.Close())
		}
		require.NoError(t, c.Close())

		b.Put("/b/a/k", "2")
		c = open(t, b.Store, cache.WithCheckpoint(dir)) // which opens none
		require.NoError(t, c.Checkpoint(t.Context()))
		require.NoError(t, c.Close())
		c = openOffline(t, b, dir)
		for _, prefix := range []string{"a/", "b/"} {
			require.Equal(t, map[string]string{"k": "0"}, held(c, newMirror(t, c, prefix)), "as of the first Close")
		}
		require.NoError(t, c.Close())

		b.Store.Heal()
		c = open(t, b.Store, cache.WithCheckpoint(dir))
		newMirror(t, c, "a/")
		require.NoError(t, c.Close())
		c = openOffline(t, b, dir)
		require.Equal(t, map[string]string{"k": "2"}, held(c, newMirror(t, c, "a/")))
		require.ErrorIs(t, errOf(cache.NewMirror(t.Context(), c, "b/", cache.String())), cache.ErrUnavailable)
	})
}

func TestFiltersAndCodecsMayChangeBetweenRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := testbed.Memory(t), t.TempDir()
		only := func(firsts string) cache.CollectionOption {
			return cache.WithKeyFilter(func(key string) bool { return strings.Contains(firsts, key[:1]) })
		}
		b.PutAll(map[string]string{"/b/a": "1", "/b/b": "x", "/b/gone": ""})
		var size int64
		for run := range 3 {
			c := open(t, b.Store, cache.WithCheckpoint(dir))
			newMirror(t, c, "", only("a"))
			newMirror(t, c, "", only("b"))
			b.Delete("/b/gone")
			require.NoError(t, c.WaitFor(t.Context(), b.Put("/b/c", "3")))
			require.NoError(t, c.Checkpoint(t.Context()))
			require.NoError(t, c.Close())
			if now := must(os.Stat(filepath.Join(dir, "checkpoint"))).Size(); run == 0 {
				size = now
			} else {
				require.InDelta(t, size, now, 10, "each mirror replaces its own section")
			}
		}

		c := openOffline(t, b, dir)
		require.Equal(t, map[string]string{"a": "1"}, held(c, newMirror(t, c, "", only("ag"))))
		numbers := must(cache.NewMirror(t.Context(), c, "", cache.JSON[int](), only("b")))
		require.ErrorAs(t, errOf(numbers.Peek("b")), new(*cache.DecodeError))
		for _, opt := range []cache.CollectionOption{only("ac"), {}} {
			require.ErrorIs(t, errOf(cache.NewMirror(t.Context(), c, "", cache.String(), opt)), cache.ErrUnavailable)
		}
		require.NoError(t, c.Close())
		b.Store.Heal()
		c = open(t, b.Store, cache.WithCheckpoint(dir))
		require.Equal(t, map[string]string{"a": "1", "c": "3"}, held(c, newMirror(t, c, "", only("ac"))))
		require.Zero(t, c.Stats().Checkpoint.Errors)
	})
}

func TestACheckpointThatCannotBeTrustedIsLoggedAndReplaced(t *testing.T) {
	rewrite := func(edit func([]byte) []byte) func(*testing.T, *testbed.Bed, string) {
		return func(t *testing.T, _ *testbed.Bed, path string) {
			require.NoError(t, os.WriteFile(path, edit(must(os.ReadFile(path))), 0o600))
		}
	}
	for cause, spoil := range map[string]func(*testing.T, *testbed.Bed, string){
		"damaged":   rewrite(func(data []byte) []byte { data[30] ^= 1; return data }),
		"cut short": rewrite(func(data []byte) []byte { return data[:len(data)/2] }),
		"format 2":  rewrite(func(data []byte) []byte { data[24] = 2; return data }),
		`prefix "/c/"`: func(t *testing.T, b *testbed.Bed, path string) {
			c := must(cache.Open(t.Context(), b.Store, "/c/", cache.WithCheckpoint(filepath.Dir(path))))
			require.NoError(t, c.Close())
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := testbed.Memory(t)
			b.Put("/b/k", "some value")
			dir := save(t, b.Store, "")
			spoil(t, b, filepath.Join(dir, "checkpoint"))
			c := openOffline(t, b, dir)
			require.ErrorIs(t, errOf(cache.NewMirror(t.Context(), c, "", cache.String())), cache.ErrUnavailable)
			require.NoError(t, c.Close())

			b.Store.Heal()
			book, logging := newLogbook()
			c = open(t, b.Store, cache.WithCheckpoint(dir), logging)
			require.Equal(t, "checkpoint is not used", (<-book).Message)
			require.ErrorContains(t, c.Stats().Checkpoint.ReadErr, cause)
			require.Len(t, held(c, newMirror(t, c, "")), 1)
			require.NoError(t, c.Close())
			c = openOffline(t, b, dir)
			require.Len(t, held(c, newMirror(t, c, "")), 1)
		})
	}
}

func TestADirectoryIsPrivateAndHasOneUser(t *testing.T) {
	b := testbed.Memory(t)
	dir := save(t, b.Store, "")
	c := open(t, b.Store, cache.WithCheckpoint(dir))
	for path, cause := range map[string]string{dir: "another cache", filepath.Join(dir, "checkpoint", "x"): "checkpoint directory"} {
		err := errOf(cache.Open(t.Context(), b.Store, "/b/", cache.WithCheckpoint(path)))
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, strconv.Quote(path))
	}
	require.ErrorContains(t, errOf(cache.Open(t.Context(), b.Store, "/b/", cache.WithCheckpoint(""))), "empty")
	require.NoError(t, c.Close())
	require.ErrorIs(t, c.Checkpoint(t.Context()), cache.ErrClosed)

	b.Cut()
	require.Error(t, errOf(cache.Open(t.Context(), b.Store, "/b/", cache.WithCheckpoint(dir))))
	openOffline(t, b, dir) // so that failure has let go of the directory
	for _, name := range []string{".", "checkpoint", "checkpoint.lock"} {
		if runtime.GOOS != "windows" {
			require.Zero(t, must(os.Stat(filepath.Join(dir, name))).Mode()&0o077, name)
		}
	}
}

func TestCheckpointsAreWrittenInTheBackgroundOnlyAfterAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := testbed.Memory(t), t.TempDir()
		var c *cache.Cache
		var lazy *cache.Map[string]
		start := func() {
			c = open(t, b.Store, cache.WithCheckpoint(dir))
			newMirror(t, c, "t/")
			lazy = newMap(t, c, "m/", cache.String())
		}
		rewrites := func(do func()) bool {
			before := c.Stats().Checkpoint.Written
			do()
			time.Sleep(time.Minute)
			return !c.Stats().Checkpoint.Written.Equal(before)
		}
		start()
		require.True(t, rewrites(func() {}))
		require.True(t, rewrites(func() { b.Put("/b/t/k", "") }))
		require.Equal(t, b.Revision(), c.Stats().Checkpoint.Revision)
		require.True(t, rewrites(func() { must(lazy.Put(t.Context(), "k", "")) }))
		require.False(t, rewrites(func() { b.Put("/b/m/k", "again"); b.Put("/elsewhere", "") }))
		require.False(t, rewrites(func() { c.Close(); start() }))
	})
}

func TestAFailedWriteFailsTheCheckpointAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		dir := save(t, b.Store, "")
		book, logging := newLogbook()
		c := open(t, b.Store, cache.WithCheckpoint(dir), logging)
		m := newMirror(t, c, "")
		obstacle := filepath.Join(dir, "checkpoint.new")
		require.NoError(t, os.MkdirAll(filepath.Join(obstacle, "x"), 0o700))
		must(m.Put(t.Context(), "k", ""))
		time.Sleep(time.Minute)
		require.ErrorContains(t, c.Checkpoint(t.Context()), "checkpoint.new")
		require.Error(t, c.Stats().Checkpoint.WriteErr)
		require.NoError(t, errOf(m.Get(t.Context(), "k")))
		require.Len(t, book, 1)
		require.Equal(t, "checkpoint was not written", (<-book).Message)

		synctest.Wait() // for a write that is due at this very moment
		require.NoError(t, os.RemoveAll(obstacle))
		time.Sleep(time.Minute)
		require.NoError(t, c.Stats().Checkpoint.WriteErr)
		require.Equal(t, b.Revision(), c.Stats().Checkpoint.Revision)
	})
}

func TestMapsLoadTheirKeysAgainWithinTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := testbed.Memory(t), t.TempDir()
		b.Fill(500, numbered)
		c, m := stringMap(t, b, cache.WithCheckpoint(dir))
		for i := range 400 {
			must(m.Get(t.Context(), fmt.Sprintf("k%04d", i)))
		}
		must(m.Get(t.Context(), "k0300"))
		require.NoError(t, errors.Join(m.Close(), c.Close()))
		b.Put("/b/k0300", "new")

		c = openOffline(t, b, dir)
		newMap(t, c, "", cache.String())
		time.Sleep(time.Minute)
		require.Zero(t, c.Stats().Bytes)
		b.Store.Heal()
		time.Sleep(time.Minute)
		require.Equal(t, 400, c.Stats().Collections[0].Entries)
		require.NoError(t, c.Close())

		for _, budget := range []int64{64 << 20, 32 << 10} {
			c, m = stringMap(t, b, cache.WithCheckpoint(dir), cache.WithMaxBytes(budget))
			synctest.Wait()
			require.Equal(t, "new", must(m.Peek("k0300")).Value())
			require.Less(t, c.Stats().Evictions, uint64(20))
			require.Zero(t, c.Stats().Misses)
			require.NoError(t, c.Close())
		}
	})
}

func TestAWarmUpRetriesAnOutageAndStopsAtARefusal(t *testing.T) {
	refusal := errors.New("permission denied")
	for failure, retried := range map[error]bool{
		store.ErrUnavailable: true, store.ErrCompacted: true, store.ErrRestored: true,
		refusal: false, store.ErrTooLarge: false,
	} {
		synctest.Test(t, func(t *testing.T) {
			b, dir := testbed.Memory(t), t.TempDir()
			b.PutAll(map[string]string{"/b/m/old": "", "/b/m/new": ""})
			start := func(opts ...cache.Option) (*cache.Cache, *cache.Map[string]) {
				c := open(t, b.Store, append(opts, cache.WithCheckpoint(dir))...)
				m := newMap(t, c, "m/", cache.String())
				time.Sleep(time.Minute)
				return c, m
			}
			c, m := start()
			must(m.Get(t.Context(), "old"))
			require.NoError(t, c.Close())

			book, logging := newLogbook()
			b.Store.Hold(storetest.BeforeRead, testbed.IsLoad).Fail(failure)
			c, m = start(logging)
			require.Equal(t, retried, errOf(m.Peek("old")) == nil, failure)
			if retried {
				return
			}
			require.Len(t, book, 1)
			record := <-book
			require.Equal(t, "map is not warmed up", record.Message)
			require.Contains(t, fmt.Sprint(slices.Collect(record.Attrs)), "map=/b/m/ cause="+failure.Error())

			must(m.Get(t.Context(), "new"))
			require.NoError(t, c.Close())
			_, m = start()
			require.NoError(t, errOf(m.Peek("new")), "the map's own keys are still kept")
		})
	}
}
