package cache_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/memory"
)

// pull returns a function that takes the next n items of a subscription.
func pull[T any](t *testing.T, seq iter.Seq2[T, error]) func(n int) []T {
	next, stop := iter.Pull2(seq)
	t.Cleanup(stop)
	return func(n int) (items []T) {
		for range n {
			item, err, _ := next()
			items = append(items, must(item, err))
		}
		return items
	}
}

// story describes events, with a full stop after each transaction.
func story(events []cache.Event[string]) string {
	var b strings.Builder
	for _, ev := range events {
		fmt.Fprintf(&b, "%v(%s", ev.Kind, ev.Key)
		if ev.Old != nil {
			b.WriteString(" -" + ev.Old.Value())
		}
		if ev.New != nil {
			b.WriteString(" +" + ev.New.Value())
		}
		b.WriteString(map[bool]string{false: ") ", true: "). "}[ev.Last])
	}
	return strings.TrimSpace(b.String())
}

func TestP10_EventsShowTransactions(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		b.Put("/b/a", "1")
		c, lazy := stringMap(t, b)
		m := newMirror(t, c, "")
		ofMirror, ofMap := pull(t, m.Watch(ctx)), pull(t, lazy.Watch(ctx))
		require.Equal(t, "created(a +1) synced().", story(ofMirror(2)))
		require.Equal(t, "synced().", story(ofMap(1)))
		must(c.Txn(ctx, func(tx *cache.Tx) error {
			_ = m.In(tx).Put("a", "2")
			return m.In(tx).Put("b", "1")
		}))
		require.Zero(t, c.Stats().Bytes, "a subscriber fills no map")
		must(lazy.Get(ctx, "a"))
		must(m.Delete(ctx, "a"))
		require.EqualValues(t, 2, c.Stats().SubscriberLag)
		require.Equal(t, "updated(a -1 +2) created(b +1). deleted(a -2).", story(ofMirror(3)))
		require.Equal(t, "updated(a +2) created(b +1). deleted(a -2).", story(ofMap(3)))
		require.Zero(t, c.Stats().SubscriberLag)
	})
}

func TestP9_ABlockedSubscriberCostsBoundedMemory(t *testing.T) {
	ctx := t.Context()
	c := open(t, memory.New(memory.WithHistory(10)), cache.WithSubscriberBuffer(1<<20))
	m, lazy := newMirror(t, c, ""), newMap(t, c, "", cache.String())
	must(m.Put(ctx, "k", "first"))
	ofMirror, ofMap := pull(t, m.Watch(ctx)), pull(t, lazy.Watch(ctx))
	ofMirror(2)
	ofMap(1)
	before := liveHeap()
	for range 1000 {
		must(m.Put(ctx, "k", strings.Repeat("x", 10_000)))
	}
	must(m.Put(ctx, "k", "last"))
	require.Less(t, liveHeap()-before, int64(2<<20))
	require.Equal(t, "updated(k -first +last).", story(ofMirror(1)))
	require.Equal(t, "missed().", story(ofMap(1)))
	must(m.Put(ctx, "k", "live"))
	require.Equal(t, "updated(k +live).", story(ofMap(1)))
}

func TestOneStreamForSeveralCollections(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, c := t.Context(), open(t, b.Store)
		x, y, z := newMirror(t, c, "x/"), newMap(t, c, "y/", cache.String()), newMirror(t, c, "z/")
		next := pull(t, c.Watch(ctx, x, y, x))
		next(1)
		first := b.Put("/b/y/k", "1")
		b.Put("/b/z/k", "1")
		second := b.PutAll(map[string]string{"/b/x/k": "2", "/b/y/k": "2", "/b/z/k": "2"})
		require.NoError(t, c.WaitFor(ctx, b.Put("/b/x/k", "3")))

		changes := next(2)
		require.Equal(t, []cache.Revision{first, second}, []cache.Revision{changes[0].Revision(), changes[1].Revision()})
		require.Empty(t, slices.Collect(x.Events(changes[0])))
		require.Equal(t, "created(k +2).", story(slices.Collect(x.Events(changes[1]))))
		require.Equal(t, "updated(k +2).", story(slices.Collect(y.Events(changes[1]))))
		require.Empty(t, slices.Collect(z.Events(changes[1])))
		require.Equal(t, "2", must(x.At(changes[1].Snapshot()).Get("k")).Value())
	})
}

func TestAWatchEndsWithOneError(t *testing.T) {
	b, ctx := testbed.Memory(t), t.Context()
	c, m := stringMap(t, b)
	_, foreign := stringMap(t, b)
	end := func(seq iter.Seq2[cache.Change, error], each func()) (last error) {
		for change, err := range seq {
			require.Equal(t, change.Revision(), change.Snapshot().Revision())
			require.NoError(t, last)
			last = err
			each()
		}
		return last
	}
	require.ErrorContains(t, end(c.Watch(ctx), func() {}), "no collection")
	require.ErrorContains(t, end(c.Watch(ctx, m, nil), func() {}), "is nil")
	require.ErrorContains(t, end(c.Watch(ctx, foreign), func() {}), "another cache")
	short, cancel := context.WithCancel(ctx)
	require.ErrorIs(t, end(c.Watch(short, m), cancel), context.Canceled)
	require.ErrorIs(t, end(c.Watch(ctx, m), func() { m.Close() }), cache.ErrClosed)
	require.ErrorIs(t, end(c.Watch(ctx, m), func() {}), cache.ErrClosed)
	require.Zero(t, c.Stats().Subscribers)
}

func TestP9_IndexesAndLargeRevisionsCountAgainstTheBuffer(t *testing.T) {
	b, ctx := testbed.Memory(t), t.Context()
	b.Fill(100, func(i int) (string, string) { return fmt.Sprint("/b/p/", i), "" })
	c := open(t, b.Store, cache.WithSubscriberBuffer(64<<10))
	m, lazy := newMirror(t, c, "m/"), newMap(t, c, "p/", cache.String())
	cache.NewIndex(m, func(e *cache.Entry[string]) []string { return strings.Split(e.Value(), "") })
	ofMirror, ofMap := pull(t, m.Watch(ctx)), pull(t, lazy.Watch(ctx))
	ofMirror(1)
	ofMap(1)
	must(m.Put(ctx, "k", "abcdefghijklmnopqrstuvwxyz"))
	must(m.Put(ctx, "k", "1"))
	require.Equal(t, "created(k +1).", story(ofMirror(1)))
	must(lazy.Put(ctx, "k", ""))
	must(c.Txn(ctx, func(tx *cache.Tx) error { return tx.DeletePrefix("p/") }))
	require.Equal(t, "missed().", story(ofMap(1)))
}
