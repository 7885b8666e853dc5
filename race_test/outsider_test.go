package race_test

import (
	"iter"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

// valuesOf returns the values of entries, by key.
func valuesOf(t *testing.T, entries iter.Seq2[*cache.Entry[string], error]) map[string]string {
	t.Helper()
	values := map[string]string{}
	for e, err := range entries {
		require.NoError(t, err)
		values[e.Key()] = e.Value()
	}
	return values
}

// kindsUpTo returns the kinds of the events before the first that stop accepts.
func kindsUpTo(t *testing.T, next func() (cache.Event[string], error, bool), stop func(cache.Event[string]) bool) (kinds []cache.EventKind) {
	t.Helper()
	for {
		ev, err, _ := next()
		require.NoError(t, err)
		if stop(ev) {
			return kinds
		}
		kinds = append(kinds, ev.Kind)
	}
}

func TestW10_SeveralEventsForOneKeyInARevision(t *testing.T) {
	t.Parallel()
	const key = "/b/d/k"
	put, deleteFrom := clientv3.OpPut(key, "new"), clientv3.OpDelete("/b/d/", clientv3.WithFromKey())
	nested := func(op clientv3.Op) clientv3.Op { return clientv3.OpTxn(nil, []clientv3.Op{op}, nil) }
	recreated, deleted := []cache.EventKind{cache.Deleted, cache.Created}, []cache.EventKind{cache.Deleted}
	b := testbed.Etcd(t)

	for name, tc := range map[string]struct {
		before, after bool // whether the key exists
		ops           []clientv3.Op
		events        []cache.EventKind
	}{
		"delete, put":         {true, true, []clientv3.Op{deleteFrom, put}, recreated},
		"delete, nested put":  {true, true, []clientv3.Op{deleteFrom, nested(put)}, recreated},
		"put, delete":         {true, false, []clientv3.Op{put, deleteFrom}, deleted},
		"nested put, delete":  {true, false, []clientv3.Op{nested(put), nested(clientv3.OpDelete(key))}, deleted},
		"delete, put, delete": {true, false, []clientv3.Op{deleteFrom, put, deleteFrom}, deleted},
		"create, delete":      {false, false, []clientv3.Op{put, deleteFrom}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := deadline(t)
			b.Delete(key)
			b.Delete("/b/d/marker")
			b.Put("/b/a", "outside the deleted range")
			if tc.before {
				b.Put(key, "old")
			}
			c := open(t, b.Store)
			mirror := must(cache.NewMirror(ctx, c, "d/", cache.String()))
			byValue := cache.NewIndex(mirror, func(e *cache.Entry[string]) []string { return []string{e.Value()} })
			_, lazy := openMap(t, b.Store, cache.String())
			_, err := lazy.Get(ctx, "d/k")
			require.Equal(t, tc.before, err == nil)
			next, stop := iter.Pull2(mirror.Watch(ctx))
			defer stop()
			kindsUpTo(t, next, func(ev cache.Event[string]) bool { return ev.Kind == cache.Synced })

			rev := cache.Revision(must(b.Client().Txn(ctx).Then(tc.ops...).Commit()).Header.Revision)
			require.NoError(t, c.WaitFor(ctx, rev))

			want := map[string]string{}
			if tc.after {
				want["k"] = "new"
			}
			require.Equal(t, want, valuesOf(t, mirror.All()))
			require.Equal(t, want, valuesOf(t, byValue.Find("new")))
			require.Empty(t, valuesOf(t, byValue.Find("old")))
			for read, get := range map[string]func() (*cache.Entry[string], error){
				"the mirror's Get":     func() (*cache.Entry[string], error) { return mirror.Get(ctx, "k") },
				"the mirror's Refresh": func() (*cache.Entry[string], error) { return mirror.Refresh(ctx, "k") },
				"the map's Refresh":    func() (*cache.Entry[string], error) { return lazy.Refresh(ctx, "d/k") },
			} {
				e, err := get()
				if !tc.after {
					require.ErrorIs(t, err, cache.ErrNotFound, read)
					continue
				}
				require.NoError(t, err, read)
				require.Equal(t, "new", e.Value(), read)
				require.Equal(t, rev, e.Created(), read)
			}
			require.Zero(t, must(c.Audit(ctx)).Mismatched)

			b.Cut()
			b.Put("/b/d/marker", "")
			b.Heal()
			require.Equal(t, tc.events, kindsUpTo(t, next, func(ev cache.Event[string]) bool { return ev.Key == "marker" }))
			require.Zero(t, c.Stats().Reloads, "the reconnect found the history that it expected")

			e, err := mirror.Update(ctx, "k", func(v string) (string, error) { return v + "er", nil })
			if !tc.after {
				require.ErrorIs(t, err, cache.ErrNotFound)
				return
			}
			require.NoError(t, err)
			require.Equal(t, "newer", e.Value())
			require.Equal(t, "newer", must(lazy.Refresh(ctx, "d/k")).Value())
		})
	}
}
