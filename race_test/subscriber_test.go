package race_test

import (
	"context"
	"iter"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

func TestS1_DeleteAndRecreateIsNeverAnUpdate(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.PutAll(map[string]string{"/b/k": "same", "/b/quiet": ""})
		c, lazy := openMap(t, b.Store, cache.String())
		mirrorSub, mapSub := subscribe(t, newMirror(t, c, "", cache.String()).Watch), subscribe(t, lazy.Watch)
		require.Equal(t, []string{"created k", "created quiet", "synced"}, mirrorSub.txn())
		require.Equal(t, []string{"synced"}, mapSub.txn())
		whileLost(b, func() {
			b.Delete("/b/k")
			b.Put("/b/k", "same")
		})
		require.Equal(t, []string{"deleted k", "created k"}, mirrorSub.txn())
		require.Equal(t, []string{"missed"}, mapSub.txn())
	})
}

func TestS2_AQueuedCreateLeavesNoGhost(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, c := deadline(t), open(t, b.Store)
		m := newMirror(t, c, "", cache.String())
		sub := subscribe(t, m.Watch)
		sub.events()
		must(m.Create(ctx, "ghost", ""))
		require.NoError(t, c.WaitFor(ctx, whileLost(b, func() { b.Delete("/b/ghost") })))
		marker := must(m.Create(ctx, "marker", ""))

		state := map[string]version{}
		for state["marker"].Created == 0 {
			for _, ev := range sub.events() {
				require.NoError(t, fold(state, ev))
			}
		}
		require.Equal(t, map[string]version{"marker": versionOf(marker)}, state)
	})
}

func TestS3_AHandlerMayCallAnything(t *testing.T) {
	t.Parallel()
	type collection interface {
		Watch(context.Context) iter.Seq2[cache.Event[string], error]
		Get(context.Context, string) (*cache.Entry[string], error)
	}
	for _, kind := range []string{"map", "mirror"} {
		t.Run(kind, func(t *testing.T) {
			testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
				ctx := deadline(t)
				c, lazy := openMap(t, b.Store, cache.String())
				var col collection = lazy
				if kind == "mirror" {
					col = newMirror(t, c, "", cache.String())
				}
				require.ErrorIs(t, errOf(col.Get(ctx, "k")), cache.ErrNotFound)
				handled := false
				var end error
				for ev, err := range col.Watch(ctx) {
					if end = err; ev.Kind == cache.Synced {
						b.Put("/b/k", "v")
					} else if err == nil {
						require.Equal(t, ev.Revision, must(col.Get(ctx, ev.Key)).Modified())
						require.ErrorIs(t, errOf(lazy.Get(ctx, "missing")), cache.ErrNotFound)
						must(lazy.Put(ctx, "written", "v"))
						require.NoError(t, c.Sync(ctx))
						require.Len(t, keys(newMirror(t, c, "", cache.String()).All()), 2)
						require.NoError(t, c.Close())
						handled = true
					}
				}
				require.True(t, handled)
				require.ErrorIs(t, end, cache.ErrClosed)
			})
		})
	}
}
