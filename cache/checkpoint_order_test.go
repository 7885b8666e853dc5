package cache_test

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// requireOffline checks that an offline start from dir has mirrors on some prefixes.
func requireOffline(t *testing.T, b *testbed.Bed, dir string, prefixes ...string) {
	t.Helper()
	c := openOffline(t, b, dir)
	for _, prefix := range prefixes {
		newMirror(t, c, prefix)
	}
}

func TestAMirrorFromACheckpointHeedsItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Fill(1000, numbered)
		dir := t.TempDir()
		c := open(t, b.Store, cache.WithCheckpoint(dir))
		newMirror(t, c, "")
		limit := cache.WithMirrorLimit(c.Stats().Collections[0].Bytes)
		require.NoError(t, c.Close())
		b.Put("/b/more", "")
		c = open(t, b.Store, cache.WithCheckpoint(dir))
		require.ErrorIs(t, errOf(cache.NewMirror(t.Context(), c, "", cache.String(), limit)), cache.ErrTooLarge)
	})
}

func TestClosingDuringAReloadKeepsEveryMirror(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		dir := save(t, b.Store, "a/", "b/")
		b.PutAll(map[string]string{"/b/a/k": "", "/b/b/k": ""})
		c, gate := openOffline(t, b, dir), make(chan struct{})
		newMirror(t, c, "a/")
		must(cache.NewMirror(t.Context(), c, "b/", funcCodec{func(_, _ string) error { <-gate; return nil }}))
		b.Store.Heal()
		time.Sleep(time.Minute)
		time.AfterFunc(time.Second, func() { close(gate) })
		require.NoError(t, c.Close())
		requireOffline(t, b, dir, "a/", "b/")
	})
}

func TestAMirrorThatOpensLongAfterAnotherClosedIsSavedWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		dir := save(t, b.Store, "a/", "b/")
		c := open(t, b.Store, cache.WithCheckpoint(dir))
		require.NoError(t, newMirror(t, c, "a/").Close())
		require.NoError(t, c.WaitFor(t.Context(), b.Put("/b/a/k", "")))
		time.Sleep(time.Minute)
		newMirror(t, c, "b/")
		require.NoError(t, c.Close())
		requireOffline(t, b, dir, "a/", "b/")
	})
}

func TestASlowShutdownKeepsEveryMirror(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := testbed.Memory(t), t.TempDir()
		c := open(t, b.Store, cache.WithCheckpoint(dir))
		for _, m := range []*cache.Mirror[string]{newMirror(t, c, "a/"), newMirror(t, c, "b/")} {
			require.NoError(t, c.WaitFor(t.Context(), b.Put("/b/b/k", "")))
			require.NoError(t, m.Close())
			time.Sleep(9 * time.Second)
		}
		require.NoError(t, c.Close())
		requireOffline(t, b, dir, "a/", "b/")
	})
}

func TestClosingAMirrorIsNoChangeAndItIsLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, b.Store, cache.WithCheckpoint(save(t, b.Store, "a/")))
		saved := c.Stats().Checkpoint
		require.NoError(t, newMirror(t, c, "a/").Close())
		time.Sleep(2 * time.Minute)
		b.Put("/b/a/k", "")
		time.Sleep(time.Minute)
		require.Equal(t, saved, c.Stats().Checkpoint)
	})
}

func TestAMirrorThatIsReopenedOftenIsKeptOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := testbed.Memory(t), t.TempDir()
		const size = 1 << 20
		b.PutAll(map[string]string{"/b/a": strings.Repeat("x", size), "/b/b": ""})
		cycle := func(c *cache.Cache) {
			before := liveHeap()
			for range 10 {
				for _, key := range []string{"a", "b"} {
					only := cache.WithKeyFilter(func(k string) bool { return k == key })
					require.NoError(t, newMirror(t, c, "", only).Close())
				}
			}
			require.Less(t, liveHeap()-before, int64(5*size))
			require.NoError(t, c.Close())
			require.Less(t, must(os.Stat(filepath.Join(dir, "checkpoint"))).Size(), int64(2*size))
		}
		cycle(open(t, b.Store, cache.WithCheckpoint(dir)))
		cycle(openOffline(t, b, dir))
	})
}

func TestAMirrorThatNeverChangesIsNotUnused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		dir := save(t, b.Store, "a/")
		for _, kept := range []bool{true, false} { // the second time, it was not open in the run before
			time.Sleep(8 * 24 * time.Hour)
			c := open(t, b.Store, cache.WithCheckpoint(dir))
			time.Sleep(time.Second)
			require.NoError(t, errors.Join(c.Checkpoint(t.Context()), c.Close()))
			c = openOffline(t, b, dir)
			require.Equal(t, kept, errOf(cache.NewMirror(t.Context(), c, "a/", cache.String())) == nil)
			require.NoError(t, c.Close())
			b.Store.Heal()
		}
	})
}

func TestARefutedCheckpointIsNeverServedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		restore := b.Backup()
		b.Put("/b/k", "lost")
		dir := save(t, b.Store, "")
		restore()
		c := openOffline(t, b, dir)
		newMirror(t, c, "")
		// A confirmation may read first, and names no revision.
		reloading := b.Store.Hold(storetest.BeforeRead, namesARevision)
		b.Store.Heal()
		<-reloading.Reached()
		time.Sleep(5 * time.Second)
		require.NoError(t, c.Close())
		reloading.Release()
		require.ErrorIs(t, errOf(cache.NewMirror(t.Context(), openOffline(t, b, dir), "", cache.String())), cache.ErrUnavailable)
	})
}

func TestMapsThatAreClosedOfflineLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, dir := testbed.Memory(t), t.TempDir()
		c, m := stringMap(t, b, cache.WithCheckpoint(dir))
		must(m.Put(t.Context(), "k", ""))
		require.NoError(t, c.Close())

		c = openOffline(t, b, dir)
		require.NoError(t, newMap(t, c, "", cache.String()).Close())
		synctest.Wait()
		stacks := make([]byte, 1<<20)
		assert.False(t, strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "warmUp"), "it is still waiting to load")
		for range 4096 {
			require.NoError(t, newMap(t, c, "other/", cache.String()).Close())
		}
		m = newMap(t, c, "", cache.String())
		b.Store.Heal()
		time.Sleep(time.Minute)
		require.NoError(t, errOf(m.Peek("k")))
	})
}

// Nothing verifies a closed mirror, so the new history's events must not be added to it.
func TestAClosedMirrorNeverMixesTwoHistories(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, dir := &switchedStore{Store: history(0, "/b/lost=x"), batches: make(chan store.Batch)}, t.TempDir()
		c := open(t, st, cache.WithCheckpoint(dir))
		require.NoError(t, newMirror(t, c, "").Close())
		rev := c.Revision()
		st.Store = history(0, "/b/real=x", "/b/later=x")
		st.batches <- store.Batch{Revision: rev, Unproven: true}
		later := store.KeyValue{Key: "/b/later", Value: []byte("x"), Created: rev + 1, Modified: rev + 1}
		st.batches <- store.Batch{Revision: rev + 1, Events: []store.Event{{KeyValue: later}}}
		require.NoError(t, c.WaitFor(t.Context(), rev+1))
		require.NoError(t, c.Close())

		c = openOffline(t, testbed.Memory(t), dir)
		require.Equal(t, map[string]string{"lost": "x"}, held(c, newMirror(t, c, "")))
		require.Equal(t, rev, c.Revision())
	})
}

// Each bubble's clock starts at the same time, so the second is an hour behind the checkpoint.
func TestAnOfflineStartWithTheClockSetBackStaysFresh(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour)
		newMirror(t, open(t, testbed.Memory(t).Store, cache.WithCheckpoint(dir)), "")
	})
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := openOffline(t, b, dir)
		b.Store.Heal()
		time.Sleep(30 * time.Minute)
		require.NoError(t, c.Stats().Err)
	})
}

func TestOneKeyThatIsLeftVouchesForACheckpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Fill(1000, numbered)
		dir := save(t, b.Store, "")
		for i := range 999 {
			key, _ := numbered(i)
			b.Compact(b.Delete(key))
		}
		c := open(t, b.Store, cache.WithCheckpoint(dir))
		require.Len(t, held(c, newMirror(t, c, "")), 1)
		require.NoError(t, c.Stats().Checkpoint.ReadErr)
	})
}

func TestClosingMirrorsNowAndThenDoesNotStopCheckpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, b.Store, cache.WithCheckpoint(t.TempDir()))
		var mirrors []*cache.Mirror[string]
		for range 30 {
			mirrors = append(mirrors, newMirror(t, c, ""))
		}
		for _, m := range mirrors[1:] {
			require.NoError(t, m.Close())
			b.Put("/b/k", "")
			time.Sleep(20 * time.Second)
		}
		require.Less(t, time.Since(c.Stats().Checkpoint.Written), 3*time.Minute)
	})
}
