package race_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// whileLost runs change while the link is cut, and compacts so that the cache
// must reload.
func whileLost(b *testbed.Bed, change func()) store.Revision {
	b.Cut()
	change()
	rev := b.Put("/elsewhere", "")
	b.Compact(rev)
	b.Heal()
	return rev
}

func TestW7_ACompactionInsideAReloadShowsNoHalfView(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		const n = 3000
		fill := func(value string) {
			b.Fill(2*n, func(i int) (string, string) { return fmt.Sprintf("/b/%d/%05d", i%2, i), value })
		}
		fill("old")
		c := open(t, b.Store)
		mirrors := []*cache.Mirror[string]{newMirror(t, c, "0/", cache.String()), newMirror(t, c, "1/", cache.String())}
		all := func(want string) {
			t.Helper()
			snap := c.Snapshot()
			for _, m := range mirrors {
				require.Equal(t, n, must(m.At(snap).Len()))
				for e, err := range m.At(snap).All() {
					require.Equal(t, []string{want, want}, []string{must(e, err).Value(), must(m.Peek(e.Key())).Value()})
				}
			}
		}
		// With two mirrors, some page is still to be read after the first.
		page := b.Store.Hold(storetest.AfterRead, testbed.IsLoad)
		whileLost(b, func() { fill("new") })
		<-page.Reached()
		all("old")
		rev := b.Put("/elsewhere", "")
		b.Compact(rev)
		again := b.Store.Hold(storetest.BeforeWatch, nil)
		page.Release()
		select {
		case <-again.Reached():
		case <-deadline(t).Done():
			t.Fatal("the reload was not tried again")
		}
		all("old")
		again.Release()
		require.NoError(t, c.WaitFor(deadline(t), rev))
		all("new")
	})
}

func TestW7_ReloadsBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, b.Store)
		m := newMirror(t, c, "", cache.String())
		heal := b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
			if testbed.IsLoad(call) {
				return store.ErrCompacted
			}
			return nil
		})
		whileLost(b, func() { b.Put("/b/k", "v") })
		time.Sleep(30 * time.Second)
		require.InDelta(t, 50, b.Store.Count(storetest.BeforeWatch), 25)
		require.ErrorIs(t, errOf(m.Get(t.Context(), "k")), cache.ErrStale)
		heal()
		time.Sleep(time.Second)
		require.Equal(t, "v", must(m.Get(t.Context(), "k")).Value())
	})
}

func TestP1_AMirrorOpensWhileItsKeysChange(t *testing.T) {
	t.Parallel()
	for _, reload := range []bool{false, true} {
		t.Run(fmt.Sprint("reload=", reload), func(t *testing.T) {
			testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
				ctx := deadline(t)
				b.PutAll(map[string]string{"/b/changed": "1", "/b/deleted": "1"})
				c := open(t, b.Store)
				page := b.Store.Hold(storetest.AfterRead, testbed.IsLoad)
				opened := testbed.Go(func() (*cache.Mirror[string], error) { return cache.NewMirror(ctx, c, "", cache.String()) })
				<-page.Reached()
				change := func() {
					b.PutAll(map[string]string{"/b/changed": "2", "/b/created": "2"})
					b.Delete("/b/deleted")
				}
				if reload {
					whileLost(b, change)
				} else {
					change()
				}
				require.NoError(t, c.WaitFor(ctx, b.Revision()), "the opening does not hold up the cache")
				page.Release()
				m := must(opened())
				require.Equal(t, []string{"changed", "created"}, keys(m.All()))
				require.Equal(t, "2", must(m.Peek("changed")).Value())
			})
		})
	}
}

func TestR3_OneBrokenValueFailsAlone(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := deadline(t)
		b.PutAll(map[string]string{"/b/a": `{"partitions":1}`, "/b/b": `{"partitions":`, "/b/c": `{"partitions":3}`})
		m := newMirror(t, open(t, b.Store), "", cache.JSON[table]())
		require.Equal(t, 3, must(m.Get(ctx, "c")).Value().Partitions)
		var scanned []string
		for e, err := range m.All() {
			if broken, ok := errors.AsType[*cache.DecodeError](err); ok {
				scanned = append(scanned, "broken "+broken.Key)
			} else {
				scanned = append(scanned, must(e, err).Key())
			}
		}
		require.Equal(t, []string{"a", "broken b", "c"}, scanned)

		sub := subscribe(t, m.Watch)
		require.ErrorContains(t, sub.events()[1].Err, `decode "b"`)
		b.Put("/b/a", "oops")
		ev := sub.events()[0]
		require.Error(t, ev.Err)
		require.Nil(t, ev.New)
		require.Equal(t, ev.Err, errOf(m.Get(ctx, "a")), "the value before is not served")
		must(m.Put(ctx, "b", table{Partitions: 2}))
		require.Equal(t, []string{"updated b"}, sub.txn())
	})
}
