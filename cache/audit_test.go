package cache_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

func TestAuditFindsAndRepairsEveryKindOfDifference(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		first := b.Put("/b/t/a-deleted", `{"partitions":1}`)
		for _, key := range []string{"altered", "same", "updated", "z-deleted"} {
			b.Put("/b/t/"+key, `{"partitions":1}`)
		}
		b.Put("/b/t/broken", "{")
		b.Put("/b/t/filtered/out", "{}")
		c := open(t, testbed.Lying(b.Store, func(ev *store.Event) bool {
			ev.Value = []byte(`{"partitions":3}`)
			return strings.HasSuffix(ev.Key, "altered")
		}), cache.WithoutBackgroundAudit())
		filter := cache.WithKeyFilter(func(key string) bool { return !strings.Contains(key, "/") })
		must(cache.NewMirror(ctx, c, "t/", cache.JSON[topic](), filter))
		_, _ = newMap(t, c, "t/", cache.JSON[topic]()).GetMany(ctx, "a-deleted", "absent", "altered", "broken", "created", "same", "updated", "z-deleted")
		require.Equal(t, cache.AuditReport{Revision: c.Revision(), Checked: 6 + 8}, must(c.Audit(ctx)))

		b.Delete("/b/t/a-deleted")
		b.Put("/b/t/altered", `{"partitions":2}`)
		b.Put("/b/t/created", "{}")
		b.Put("/b/t/updated", "{}")
		b.Delete("/b/t/z-deleted")
		require.NoError(t, c.Sync(ctx))
		report := must(c.Audit(ctx))
		var got []string
		for _, d := range report.Differences {
			got = append(got, d.Prefix+d.Key)
		}
		require.Equal(t, slices.Repeat([]string{"t/a-deleted", "t/altered", "t/created", "t/updated", "t/z-deleted"}, 2), got)
		require.Equal(t, 10, report.Mismatched)
		require.Equal(t, fmt.Sprintf("the cache has the version of revision %d, and the store has no such key", first), report.Differences[0].Problem)
		require.Contains(t, report.Differences[1].Problem, "not with the same content")
		require.Equal(t, cache.AuditReport{Revision: c.Revision(), Checked: 5}, must(c.Audit(ctx)), "the map is emptied")
	})
}

func TestAuditComparesAtTheCachesRevision(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		const n = 1500 // more than one read of a map's keys
		ctx := t.Context()
		var keys []string
		b.Fill(n, func(i int) (string, string) {
			keys = append(keys, fmt.Sprint(i))
			return "/b/" + keys[i], "old"
		})
		c, m := stringMap(t, b, cache.WithMaxStaleness(time.Hour))
		must(cache.NewMirror(ctx, c, "", cache.String()))
		must(m.GetMany(ctx, keys...))
		rev := c.Revision()
		behind := b.Store.Hold(storetest.BeforeBatch, nil)
		newer := b.Put("/b/7", "new")
		require.Equal(t, cache.AuditReport{Revision: rev, Checked: 2 * n}, must(c.Audit(ctx)))

		// Once that revision is gone, it moves on to one that the store has.
		<-behind.Reached()
		b.Compact(newer)
		confirming := b.Store.Hold(storetest.AfterRead, func(call storetest.Call) bool { return call.Read.KeysOnly })
		audit := testbed.Go(func() (cache.AuditReport, error) { return c.Audit(ctx) })
		<-confirming.Reached()
		confirming.Release()
		behind.Release()
		require.Equal(t, cache.AuditReport{Revision: newer, Checked: 2 * n}, must(audit()))

		b.Store.Cut()
		require.ErrorIs(t, errOf(c.Audit(ctx)), cache.ErrUnavailable)
		c.Close()
		require.ErrorIs(t, errOf(c.Audit(ctx)), cache.ErrClosed)
	})
}

func TestAuditFindsAValueThatAReaderChanged(t *testing.T) {
	b, ctx := testbed.Memory(t), t.Context()
	b.Put("/b/k", `{"partitions":1,"config":{"a":"b"}}`)
	c := open(t, b.Store)
	mirror, lazy := must(cache.NewMirror(ctx, c, "", cache.JSON[topic]())), newMap(t, c, "", cache.JSON[topic]())
	must(mirror.Get(ctx, "k")).Value().Config["a"] = "changed"
	must(lazy.Get(ctx, "k")).Value().Config["a"] = "changed"
	report := must(c.Audit(ctx))
	require.Len(t, report.Differences, 2)
	require.Equal(t, "k", report.Differences[0].Key)
	require.Contains(t, report.Differences[0].Problem, "a reader has changed it")
	require.Equal(t, "b", must(mirror.Get(ctx, "k")).Value().Config["a"])
	require.Equal(t, "b", must(lazy.Get(ctx, "k")).Value().Config["a"])
	require.Zero(t, c.Stats().Restores)
}

func TestAuditFindsAKeyUnderTheWrongTerms(t *testing.T) {
	b, ctx := testbed.Memory(t), t.Context()
	for _, key := range []string{"extra", "missing", "moved", "same"} {
		b.Put("/b/"+key, "")
	}
	c := open(t, b.Store)
	terms := map[string][]string{"extra": {"a", "b"}, "missing": {"a"}, "moved": {"a"}, "same": {"b", "a", "b"}}
	cache.NewIndex(newMirror(t, c, ""), func(e *cache.Entry[string]) []string { return terms[e.Key()] })
	require.Zero(t, must(c.Audit(ctx)).Mismatched)

	terms["extra"], terms["missing"], terms["moved"] = []string{"a"}, []string{"a", "b"}, []string{"b"}
	var got []string
	for _, d := range must(c.Audit(ctx)).Differences {
		require.Contains(t, d.Problem, "an index")
		got = append(got, d.Key)
	}
	require.Equal(t, []string{"extra", "missing", "moved"}, got)
	require.Zero(t, must(c.Audit(ctx)).Mismatched, "they are filed again")
}
