package cache_test

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

func TestExistingLayoutsFit(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, dir := t.Context(), t.TempDir()
		b.Fill(100, func(i int) (string, string) { return fmt.Sprint("/b/config", i), "beside" })
		b.PutAll(map[string]string{"/b/config": "1", "/b/config/x": "", "/b/assign/item#t1#0": "", "/b/assign/item#t10#0": "", "/b/assign/items": ""})
		st := &meteredStore{Store: b.Store}
		c := open(t, st, cache.WithCheckpoint(dir))
		items := must(cache.NewMirror(ctx, c, "assign/item#", cache.String(), cache.WithBarePrefix()))
		config := must(cache.NewMirror(ctx, c, "", cache.String(), cache.WithOnlyKey("config")))
		require.EqualValues(t, 3, st.values.Load())
		require.Equal(t, "t1#0 t10#0", listed(items.All()))
		require.Equal(t, "t1#0", listed(items.Prefix("t1#")))
		require.Equal(t, "t1#0", listed(items.Scan(ctx, "t1#")))
		require.Equal(t, "config", listed(config.Scan(ctx, "")))
		require.Empty(t, listed(config.Scan(ctx, "config/")))
		require.ErrorIs(t, errOf(config.Put(ctx, "config1", "")), cache.ErrOutsideCollection)

		next := pull(t, config.Watch(ctx))
		next(2)
		b.PutAll(map[string]string{"/b/config1": "", "/b/confi": "", "/b/assign/item#t2#0": ""})
		must(config.Update(ctx, "config", exclaim))
		require.Equal(t, "1!", next(1)[0].New.Value())
		require.Equal(t, 3, must(items.Len()))
		require.Equal(t, cache.AuditReport{Revision: c.Revision(), Checked: 4}, must(c.Audit(ctx)))

		require.ErrorContains(t, errOf(cache.NewMap(c, "assign/item#", cache.String())), "WithBarePrefix")
		require.ErrorContains(t, errOf(cache.NewMap(c, "", cache.String(), cache.WithOnlyKey(""))), "empty")
		require.ErrorContains(t, errOf(cache.NewMap(c, "", cache.String(), cache.WithOnlyKey("a"), cache.WithOnlyKey("b"))), "both")
		require.NoError(t, c.Close())
		c = openOffline(t, b, dir)
		require.Equal(t, map[string]string{"config": "1!"}, held(c, newMirror(t, c, "", cache.WithOnlyKey("config"))))
		require.Error(t, errOf(cache.NewMirror(ctx, c, "config", cache.String(), cache.WithBarePrefix())))
	})
}

func TestGetBytesAnswersAsGetDoesAndKeepsNothing(t *testing.T) {
	b, ctx := testbed.Memory(t), t.Context()
	const long = "a key that is too long to be copied to the stack"
	b.PutAll(map[string]string{"/b/k": "1", "/b/" + long: "2"})
	c, lazy := stringMap(t, b)
	var shown []string
	plain, filtered := newMirror(t, c, ""), newMirror(t, c, "", cache.WithKeyFilter(func(key string) bool { shown = append(shown, key); return key != "out" }))
	view := plain.At(c.Snapshot())
	for _, key := range []string{"k", long, "absent", "out", ""} {
		for _, get := range []struct {
			bytes func([]byte) (*cache.Entry[string], error)
			text  func(string) (*cache.Entry[string], error)
		}{
			{func(k []byte) (*cache.Entry[string], error) { return lazy.GetBytes(ctx, k) }, func(k string) (*cache.Entry[string], error) { return lazy.Get(ctx, k) }},
			{func(k []byte) (*cache.Entry[string], error) { return plain.GetBytes(ctx, k) }, plain.Peek},
			{func(k []byte) (*cache.Entry[string], error) { return filtered.GetBytes(ctx, k) }, filtered.Peek},
			{view.GetBytes, view.Get},
		} {
			buffer := []byte(key)
			got, gotErr := get.bytes(buffer)
			copy(buffer, "XXXXXX")
			want, wantErr := get.text(key)
			require.Same(t, want, got)
			require.Equal(t, cmp.Or(errors.Unwrap(wantErr), wantErr), cmp.Or(errors.Unwrap(gotErr), gotErr))
		}
	}
	require.NotContains(t, strings.Join(shown, ""), "X")

	require.ErrorIs(t, errOf(lazy.Get(ctx, long+"?")), cache.ErrNotFound)
	require.Zero(t, testing.AllocsPerRun(10, func() {
		var buffer [64]byte
		for _, key := range [...][]byte{append(buffer[:0], long...), append(buffer[:0], long+"?"...)} {
			_, _ = lazy.GetBytes(ctx, key)
			_, _ = plain.GetBytes(ctx, key)
		}
	}))
}
