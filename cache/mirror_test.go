package cache_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/figure"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

func newMirror(t testing.TB, c *cache.Cache, prefix string, opts ...cache.CollectionOption) *cache.Mirror[string] {
	t.Helper()
	m, err := cache.NewMirror(t.Context(), c, prefix, cache.String(), opts...)
	require.NoError(t, err)
	return m
}

// listed returns a scan's keys, and the text of each error in its place.
func listed[T any](scan iter.Seq2[*cache.Entry[T], error]) string {
	var all []string
	for e, err := range scan {
		if err != nil {
			all = append(all, err.Error())
		} else {
			all = append(all, e.Key())
		}
	}
	return strings.Join(all, " ")
}

func TestMirrorScans(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		for _, key := range []string{"", "t1", "t1/p/0", "t1/p/1", "t1/p-x", "t1/s", "t1/s/1", "t10", "skip"} {
			b.Put("/b/m/"+key, "v")
		}
		m := newMirror(t, open(t, b.Store), "m/", cache.WithKeyFilter(func(key string) bool { return key != "skip" }))
		require.Equal(t, 7, must(m.Len()))
		require.Equal(t, "t1 t1/p-x t1/p/0 t1/p/1 t1/s t1/s/1 t10", listed(m.All()))
		require.Equal(t, "t1/p/0 t1/p/1", listed(m.Prefix("t1/p/")))
		require.Contains(t, listed(m.Prefix("t1")), `end in "/"`)
		require.Equal(t, "t1/p/1 t1/s", listed(m.Range("t1/p/1", "t1/s/1")))
		require.Equal(t, "t1/s/1 t10", listed(m.Range("t1/s/", "")))
		require.Empty(t, listed(m.Range("z", "a")))
		require.Equal(t, []string{"t1", "t10"}, must(m.Children("")))
		require.Equal(t, []string{"p", "p-x", "s"}, must(m.Children("t1")))
		require.Equal(t, []string{"0", "1"}, must(m.Children("t1/p/")))
		require.Empty(t, must(m.Children("t10")))
		require.ErrorIs(t, errOf(m.Get(t.Context(), "skip")), cache.ErrOutsideCollection)
		require.ErrorContains(t, errOf(m.Peek("")), "key is empty")
		entries := must(m.GetMany(t.Context(), "t10", "none"))
		require.Equal(t, "t10", entries[0].Key())
		require.Nil(t, entries[1])
	})
}

func TestMirrorReadsAllocateNothingAndTakeNoLock(t *testing.T) {
	b, ctx := testbed.Memory(t), t.Context()
	b.Put("/b/k", "v")
	c := open(t, b.Store)
	m := newMirror(t, c, "")
	var errs [5]error
	c.Freeze(func() {
		require.Zero(t, testing.AllocsPerRun(1, func() {
			errs = [...]error{
				errOf(m.Get(ctx, "k")), errOf(m.Peek("k")), errOf(m.At(c.Snapshot()).Len()),
				errOf(m.Get(ctx, "no")), errOf(m.Peek("no")),
			}
		}))
	})
	require.Equal(t, [...]error{nil, nil, nil, cache.ErrNotFound, cache.ErrNotFound}, errs)
}

func TestSnapshotsHoldStillAndOutlastAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		rev := b.PutAll(map[string]string{"/b/x/1": "old", "/b/x/2": "old", "/b/y/1": "old"})
		c := open(t, b.Store)
		x, y := newMirror(t, c, "x/"), newMirror(t, c, "y/")
		snap := c.Snapshot()
		for e, err := range x.All() { // writes return, so the scan delays no event
			require.Equal(t, "old", must(e, err).Value())
			must(x.Put(ctx, "2", "new"))
			must(y.Put(ctx, "1", "new"))
		}
		require.Equal(t, rev, snap.Revision())
		require.Equal(t, "old", must(y.At(snap).Get("1")).Value())
		require.ErrorIs(t, errOf(y.At(snap).Get("2")), cache.ErrNotFound)
		require.ErrorContains(t, errOf(newMirror(t, c, "x/").At(snap).Len()), "not in the snapshot")
		require.ErrorContains(t, errOf(x.At(open(t, b.Store).Snapshot()).Len()), "not in the snapshot")
		require.Error(t, errOf(cache.View[string]{}.Len()))

		b.Cut()
		time.Sleep(11 * time.Second)
		require.ErrorIs(t, errOf(x.Get(ctx, "none")), cache.ErrStale)
		require.ErrorIs(t, errOf(x.Len()), cache.ErrStale)
		require.Equal(t, "1 2", listed(x.At(c.Snapshot()).All()))
		require.Equal(t, "new", must(x.Peek("2")).Value())

		require.NoError(t, x.Close())
		require.ErrorIs(t, errOf(x.Peek("2")), cache.ErrClosed)
		require.ErrorIs(t, errOf(x.At(c.Snapshot()).Len()), cache.ErrClosed)
		require.Equal(t, "1 2", listed(x.At(snap).All()))
	})
}

func TestAnIndexThatPanicsBreaksThatKeyAlone(t *testing.T) {
	b, ctx := testbed.Memory(t), t.Context()
	b.PutAll(map[string]string{"/b/a": "x", "/b/b": "boom", "/b/c": "x"})
	c := open(t, b.Store)
	m := newMirror(t, c, "")
	everything := cache.NewIndex(m, func(*cache.Entry[string]) []string { return []string{""} })
	next := pull(t, m.Watch(ctx))
	next(4)
	before := c.Snapshot()
	byValue := cache.NewIndex(m, func(e *cache.Entry[string]) []string {
		if e.Value() == "boom" {
			panic("bad value")
		}
		return []string{e.Value()}
	})
	require.Equal(t, "a c", listed(byValue.Find("x")))
	require.Equal(t, "a c", listed(everything.Find("")))
	require.Regexp(t, `^a .*"b".*index function panicked: bad value c$`, listed(m.All()))
	require.ErrorContains(t, next(1)[0].Err, "bad value")
	require.Contains(t, listed(byValue.At(before).Find("x")), "not in the snapshot")

	must(c.Txn(ctx, func(tx *cache.Tx) error {
		require.Error(t, errOf(m.In(tx).Get("b")))
		require.Error(t, errOf(m.In(tx).Get("b")))
		return m.In(tx).Put("b", "x")
	}))
	require.Equal(t, "a b c", listed(byValue.Find("x")))
	require.Contains(t, listed(cache.NewIndex(m, nil).Find("x")), "function is nil")
	require.Contains(t, listed(cache.NewIndex[string](nil, nil).Find("x")), "mirror is nil")
}

func TestAMirrorOverItsLimitShowsNothing(t *testing.T) {
	for _, reload := range []bool{false, true} {
		b, ctx := testbed.Memory(t), t.Context()
		b.Put("/b/a", "12345")
		c := open(t, b.Store, cache.WithMaxBytes(1))
		require.ErrorIs(t, errOf(cache.NewMirror(ctx, c, "", cache.String(), cache.WithMirrorLimit(5))), cache.ErrTooLarge)
		require.ErrorContains(t, errOf(cache.NewMirror(ctx, c, "", cache.String(), cache.WithMirrorLimit(-1))), "positive")
		require.ErrorContains(t, errOf(cache.NewMap(c, "", cache.String(), cache.WithMirrorLimit(5))), "is for mirrors")
		m, other := newMirror(t, c, "", cache.WithMirrorLimit(6)), newMirror(t, c, "")
		next, stop := iter.Pull2(m.Watch(ctx))
		_, _, _ = next()

		b.Cut()
		rev := b.Put("/b/b", "")
		if reload {
			b.Compact(rev)
		}
		b.Heal()
		require.NoError(t, c.WaitFor(ctx, rev))
		_, ended, _ := next()
		stop()
		for _, err := range []error{errOf(m.Get(ctx, "a")), errOf(m.Peek("none")), errOf(m.Len()), errOf(m.GetMany(ctx, "a")), ended} {
			require.ErrorIs(t, err, cache.ErrTooLarge)
		}
		must(m.Delete(ctx, "b"))
		require.Equal(t, "a", listed(other.All()))
	}
}

func TestScanReadsOneRevisionAndCachesNothing(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		const n = 3000
		ctx, c := t.Context(), open(t, b.Store)
		m := newMap(t, c, "", cache.JSON[int]())
		b.Put("/b/t10/0", "0")
		b.Put("/b/t1/bad", "x")
		rev := b.Fill(n, func(i int) (string, string) { return fmt.Sprintf("/b/t1/%05d", i), fmt.Sprint(i) })
		seen := 0
		for e, err := range m.Scan(ctx, "t1/") {
			if seen == 0 {
				require.GreaterOrEqual(t, c.Revision(), rev)
				b.Delete(fmt.Sprintf("/b/t1/%05d", n-1))
			}
			if _, broken := errors.AsType[*cache.DecodeError](err); !broken {
				require.Equal(t, seen, must(e, err).Value())
			}
			seen++
		}
		require.Equal(t, n+1, seen)
		require.Zero(t, c.Stats().Bytes)
		require.Contains(t, listed(m.Scan(ctx, "t1")), `end in "/"`)
	})
}

func TestOpeningAndClosingCollectionsLeavesTheHeapFlat(t *testing.T) {
	b := testbed.Memory(t)
	c := open(t, b.Store)
	n := testbed.Size(5000, 50_000)
	b.Fill(n, func(i int) (string, string) { return fmt.Sprintf("/b/%d/k", i), "v" })
	cycle := func(i int) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		prefix := fmt.Sprint(i, "/")
		lazy, mirror := must(cache.NewMap(c, prefix, cache.String())), must(cache.NewMirror(ctx, c, prefix, cache.String()))
		must(lazy.Get(ctx, "k"))
		cache.NewIndex(mirror, func(e *cache.Entry[string]) []string { return []string{e.Value()} })
		for _, err := range c.Watch(ctx, lazy, mirror) {
			require.NoError(t, err)
			break
		}
		require.NoError(t, errors.Join(lazy.Close(), mirror.Close()))
	}
	cycle(0)
	before := liveHeap()
	for i := range n {
		cycle(i)
	}
	grown := liveHeap() - before
	t.Log(figure.New("Live heap after opening and closing collections", "A change of %v bytes after %v collections", int(grown), 2*n))
	require.Less(t, grown, int64(100_000))
	require.Empty(t, c.Stats().Collections)
}
