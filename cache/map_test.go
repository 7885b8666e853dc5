package cache_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

func TestGetFollowsTheStore(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		first := b.Put("/b/k", "1")
		c, m := stringMap(t, b)
		require.ErrorIs(t, errOf(m.Peek("k")), cache.ErrNotCached)
		e := must(m.Get(ctx, "k"))
		require.Equal(t, "k", e.Key())
		require.Equal(t, "1", e.Value())
		require.Same(t, e, must(m.Peek("k")))

		second := b.Put("/b/k", "")
		require.NoError(t, c.WaitFor(ctx, second))
		e = must(m.Peek("k"))
		require.Empty(t, e.Value(), "zero bytes are a value")
		require.Equal(t, first, e.Created())
		require.Equal(t, second, e.Modified())

		b.Delete("/b/k")
		require.NoError(t, c.Sync(ctx))
		require.ErrorIs(t, errOf(m.Peek("k")), cache.ErrNotFound)
		third := b.Put("/b/k", "1")
		require.Equal(t, third, must(m.Refresh(ctx, "k")).Created())

		m.Invalidate("k")
		require.ErrorIs(t, errOf(m.Peek("k")), cache.ErrNotCached)
		s := c.Stats()
		require.Equal(t, []uint64{4, 3, 1}, []uint64{s.Hits, s.Misses, s.Loads})
		require.Zero(t, s.Bytes)
		require.Zero(t, m.Registered())
	})
}

func TestP8_ConcurrentMissesCostOneRead(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/k", "v")
		_, m := stringMap(t, b)
		loads := testbed.CountLoads(b.Store)
		gate := b.Store.Hold(storetest.AfterRead, testbed.IsLoad)
		var started, done sync.WaitGroup
		started.Add(1000)
		for range 1000 {
			done.Go(func() {
				started.Done()
				assert.Equal(t, "v", must(m.Get(t.Context(), "k")).Value())
			})
		}
		started.Wait()
		<-gate.Reached()
		gate.Release()
		done.Wait()
		require.Equal(t, 1, loads())
	})
}

func TestP8_ChangesCostNoRead(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c, m := stringMap(t, b)
		keys := make([]string, 100)
		for i := range keys {
			keys[i] = fmt.Sprint("k", i)
		}
		must(m.GetMany(t.Context(), keys...))
		loads := testbed.CountLoads(b.Store)
		for round := range 100 { // 10,000 changes
			values := map[string]string{}
			for _, key := range keys {
				values["/b/"+key] = fmt.Sprint(round)
			}
			require.NoError(t, c.WaitFor(t.Context(), b.PutAll(values)))
			for _, key := range keys {
				require.Equal(t, fmt.Sprint(round), must(m.Get(t.Context(), key)).Value())
			}
		}
		require.Zero(t, loads())
	})
}

func TestHitsAllocateNothingAndTakeNoLock(t *testing.T) {
	b := testbed.Memory(t)
	b.Put("/b/here", `{"partitions":3}`)
	c := open(t, b.Store)
	m := newMap(t, c, "", cache.JSON[topic](), cache.WithKeyFilter(func(string) bool { return true }))
	ctx := t.Context()
	must(m.GetMany(ctx, "here", "gone"))

	var errs [5]error
	c.Freeze(func() {
		require.Zero(t, testing.AllocsPerRun(1, func() {
			for range 100 {
				errs = [...]error{
					errOf(m.Get(ctx, "here")), errOf(m.Peek("here")),
					errOf(m.Get(ctx, "gone")), errOf(m.Peek("gone")), errOf(m.Peek("unknown")),
				}
			}
		}))
	})
	require.Equal(t, [...]error{nil, nil, cache.ErrNotFound, cache.ErrNotFound, cache.ErrNotCached}, errs)
}

func TestGetManyIsOneRoundTripAtOneRevision(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		b.PutAll(map[string]string{"/b/a": "1", "/b/b": "1", "/b/bad": "x"})
		c := open(t, b.Store)
		m := newMap(t, c, "", cache.JSON[int]())
		must(m.Get(ctx, "a"))
		keys := []string{"a", "b", "bad", "a"}
		for i := range 300 {
			keys = append(keys, fmt.Sprint("absent", i))
		}
		loads := testbed.CountLoads(b.Store)
		gate := b.Store.Hold(storetest.BeforeRead, testbed.IsLoad)
		got := testbed.Go(func() ([]*cache.Entry[int], error) { return m.GetMany(ctx, keys...) })
		<-gate.Reached()
		m.Invalidate("a")
		b.PutAll(map[string]string{"/b/a": "2", "/b/b": "2"})
		gate.Release()

		entries, err := got()
		broken, ok := errors.AsType[*cache.DecodeError](err)
		require.True(t, ok, "%v", err)
		require.Equal(t, "bad", broken.Key)
		require.Equal(t, []int{2, 2, 2}, []int{entries[0].Value(), entries[1].Value(), entries[3].Value()})
		require.Nil(t, entries[2])
		require.Nil(t, entries[4])
		require.Equal(t, 1, loads())
	})
}

func TestP3_ALoadThatRanAheadWaitsForTheWatch(t *testing.T) {
	for name, change := range map[string]func(*testbed.Bed){
		"value":   func(b *testbed.Bed) { b.Put("/b/b", "2") },
		"absence": func(b *testbed.Bed) { b.Delete("/b/b") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, ctx := testbed.Memory(t), t.Context()
				b.PutAll(map[string]string{"/b/a": "1", "/b/b": "1"})
				_, m := stringMap(t, b)
				must(m.Get(ctx, "a"))
				gate := b.Store.Hold(storetest.BeforeBatch, nil)
				b.Put("/b/a", "2")
				change(b)
				thenA := testbed.Go(func() (*cache.Entry[string], error) {
					_, _ = m.Get(ctx, "b")
					return m.Get(ctx, "a")
				})
				synctest.Wait()
				require.ErrorIs(t, errOf(m.Peek("b")), cache.ErrNotCached)
				gate.Release()
				require.Equal(t, "2", must(thenA()).Value())
			})
		})
	}
}

// The event for b is of no interest when its revision is routed. b is registered,
// and read, while the follower is in the codec for a.
func TestP1_AKeyRegisteredWhileARevisionIsDecodedGetsItsEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		b.PutAll(map[string]string{"/b/a": "1", "/b/b": "1"})
		c, resume := open(t, b.Store), make(chan struct{})
		m := newMap(t, c, "", funcCodec{func(key, value string) error {
			if key == "a" && value == "2" {
				<-resume
			}
			return nil
		}})
		must(m.Get(ctx, "a"))
		loads := testbed.CountLoads(b.Store)
		b.PutAll(map[string]string{"/b/a": "2", "/b/b": "2"})
		synctest.Wait()
		got := testbed.Go(func() (*cache.Entry[string], error) { return m.Get(ctx, "b") })
		synctest.Wait()
		close(resume)
		require.Equal(t, "2", must(got()).Value())
		require.Equal(t, 1, loads())
	})
}

func TestP7_StoreErrorsAreNotCached(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/k", "v")
		c, m := stringMap(t, b)
		b.Store.Drop(storetest.BeforeRead, testbed.IsLoad)
		_, err := m.Get(t.Context(), "k")
		require.ErrorIs(t, err, cache.ErrUnavailable)
		require.NotErrorIs(t, err, cache.ErrNotFound)
		require.ErrorContains(t, err, `get "k"`)
		require.ErrorIs(t, errOf(m.Peek("k")), cache.ErrNotCached)
		require.Equal(t, "v", must(m.Get(t.Context(), "k")).Value())
		require.EqualValues(t, 1, c.Stats().LoadErrors)
	})
}

func TestABrokenValueFailsItsKeyAlone(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, refused := t.Context(), fmt.Errorf("refused: %w", cache.ErrNotFound)
		c := open(t, b.Store)
		m := newMap(t, c, "", funcCodec{func(_, value string) error {
			if value == "panic" {
				panic("boom")
			}
			return map[string]error{"bad": refused}[value]
		}})
		must(m.Put(ctx, "other", "fine"))
		for value, cause := range map[string]string{"bad": "refused", "panic": "codec panicked: boom"} {
			must(m.Put(ctx, "k", "good"))
			rev := b.Put("/b/k", value)
			for range 2 { // from an event, then from a load
				broken, ok := errors.AsType[*cache.DecodeError](errOf(m.Refresh(ctx, "k")))
				require.True(t, ok)
				require.Equal(t, rev, broken.Modified)
				require.ErrorContains(t, broken, cause)
				require.NotErrorIs(t, broken, cache.ErrNotFound)
				require.Equal(t, value == "bad", errors.Is(broken, refused))
				m.Invalidate("k")
			}
			require.ErrorContains(t, errOf(m.Update(ctx, "k", func(v string) (string, error) { return v, nil })), cause)
			require.ErrorContains(t, errOf(m.Put(ctx, "new", value)), "does not decode")
			require.Equal(t, "fine", must(m.Get(ctx, "other")).Value())
		}
		must(m.Delete(ctx, "k"))
		require.Len(t, b.Dump("/b/"), 1)
	})
}

func TestOverlappingCollectionsAndFilters(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, c := t.Context(), open(t, b.Store)
		tables := newMap(t, c, "db/", cache.JSON[topic](), cache.WithKeyFilter(func(key string) bool {
			if key == "boom" {
				panic("bad filter")
			}
			return !strings.Contains(key, "/")
		}))
		all := newMap(t, c, "", cache.String())
		require.ErrorIs(t, errOf(all.Get(ctx, "db/t1")), cache.ErrNotFound)
		must(tables.Create(ctx, "t1", topic{Partitions: 1}))
		require.JSONEq(t, `{"partitions":1}`, must(all.Peek("db/t1")).Value())

		for _, key := range []string{"db/t1/p0", "db/boom", "db/", "db/../x", "db//"} {
			must(all.Put(ctx, key, "not JSON"))
			require.Contains(t, b.Dump("/b/"), "/b/"+key)
		}
		for _, err := range []error{
			errOf(tables.Get(ctx, "t1/p0")), errOf(tables.Peek("t1/p0")), errOf(tables.Delete(ctx, "t1/p0")),
			errOf(tables.Put(ctx, "t1/p0", topic{})), errOf(all.Put(ctx, "x", "", tables.IfAbsent("t1/p0"))),
		} {
			require.ErrorIs(t, err, cache.ErrOutsideCollection)
			require.NotErrorIs(t, err, cache.ErrNotFound)
		}
		require.ErrorContains(t, errOf(tables.Get(ctx, "boom")), "key filter panicked: bad filter")
		require.Zero(t, c.Stats().DecodeErrors)
	})
}

func TestACancelledMissReadsNothing(t *testing.T) {
	b := testbed.Memory(t)
	c, m := stringMap(t, b)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, errOf(m.Get(ctx, "k")), context.Canceled)
	require.Zero(t, c.Stats().Loads)
}

// Programs may compare maps, so this must compile.
var _ map[cache.Map[[]byte]]bool
