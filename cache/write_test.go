package cache_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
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

func TestP2_WritesAreReadableWithoutARead(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		c, m := stringMap(t, b)
		agree := func(e *cache.Entry[string], want string) {
			t.Helper()
			kv := b.Dump("/b/")["/b/k"]
			for _, e := range []*cache.Entry[string]{e, must(m.Peek("k"))} {
				require.Equal(t, want, e.Value())
				require.Equal(t, []store.Revision{kv.Created, kv.Modified}, []store.Revision{e.Created(), e.Modified()})
			}
		}
		agree(must(m.Create(ctx, "k", "a")), "a")
		require.ErrorIs(t, errOf(m.Create(ctx, "k", "x")), cache.ErrExists)
		agree(must(m.Put(ctx, "k", "b")), "b")
		agree(must(m.Update(ctx, "k", func(v string) (string, error) { return v + "c", nil })), "bc")
		require.Equal(t, must(m.Delete(ctx, "k")), b.Revision())
		require.ErrorIs(t, errOf(m.Peek("k")), cache.ErrNotFound)
		require.ErrorIs(t, errOf(m.Delete(ctx, "k")), cache.ErrNotFound)
		require.ErrorIs(t, errOf(m.Update(ctx, "k", func(v string) (string, error) { return v, nil })), cache.ErrNotFound)
		agree(must(m.Upsert(ctx, "k", func(v string, found bool) (string, error) {
			assert.False(t, found)
			return v, nil
		})), "")
		require.Zero(t, c.Stats().Loads)
		require.Zero(t, m.Registered())
	})
}

// behind runs fn while the cache's watch is held before a change made elsewhere.
// It lets the watch go only when fn can get no further without it.
func behind(t *testing.T, change func(*testbed.Bed), fn func(*testbed.Bed, *cache.Map[string], *cache.Entry[string])) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		_, m := stringMap(t, b)
		old := must(m.Put(t.Context(), "k", "old"))
		require.ErrorIs(t, errOf(m.Get(t.Context(), "new")), cache.ErrNotFound)
		gate := b.Store.Hold(storetest.BeforeBatch, nil)
		change(b)
		time.AfterFunc(time.Second, gate.Release)
		fn(b, m, old)
	})
}

func TestP2_AWriteOrTheOneThatBeatItIsReadable(t *testing.T) {
	ctx := context.Background()
	change := func(b *testbed.Bed) { b.PutAll(map[string]string{"/b/k": "won", "/b/new": "won"}) }
	behind(t, change, func(_ *testbed.Bed, m *cache.Map[string], _ *cache.Entry[string]) {
		must(m.Put(ctx, "k", "mine"))
		assert.Equal(t, "mine", must(m.Peek("k")).Value())
	})
	behind(t, change, func(_ *testbed.Bed, m *cache.Map[string], _ *cache.Entry[string]) {
		assert.ErrorIs(t, errOf(m.Create(ctx, "new", "mine")), cache.ErrExists)
		assert.NoError(t, errOf(m.Peek("new")))
	})
	behind(t, change, func(_ *testbed.Bed, m *cache.Map[string], old *cache.Entry[string]) {
		assert.ErrorIs(t, errOf(m.Put(ctx, "k", "mine", cache.IfUnchanged(old))), cache.ErrConflict)
		assert.Equal(t, "won", must(m.Peek("k")).Value())
	})
}

func TestUpdateChecksItsVerdictAgainstTheStore(t *testing.T) {
	t.Parallel()
	ctx, refused := context.Background(), errors.New("refused")
	change := func(b *testbed.Bed) { b.PutAll(map[string]string{"/b/k": "won", "/b/new": "won"}) }
	for name, tc := range map[string]struct {
		key string
		fn  func(string) (string, error)
	}{
		"not found":       {"new", func(string) (string, error) { return "old", nil }},
		"nothing changed": {"k", func(string) (string, error) { return "old", nil }},
		"own error":       {"k", func(v string) (string, error) { return "old", map[string]error{"old": refused}[v] }},
	} {
		behind(t, change, func(b *testbed.Bed, m *cache.Map[string], _ *cache.Entry[string]) {
			assert.NoError(t, errOf(m.Update(ctx, tc.key, tc.fn)), name)
			assert.Equal(t, "old", string(b.Dump("/b/")["/b/"+tc.key].Value), name)
		})
	}
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		_, m := stringMap(t, b)
		rev := must(m.Put(ctx, "k", "v")).Modified()
		require.Equal(t, rev, must(m.Update(ctx, "k", func(v string) (string, error) { return v, nil })).Modified())
		require.Same(t, refused, errOf(m.Update(ctx, "k", func(string) (string, error) { return "x", refused })))
		b.Store.Drop(storetest.AfterCommit, nil)
		err := errOf(m.Update(ctx, "k", func(v string) (string, error) { return v, nil }))
		require.ErrorIs(t, err, cache.ErrUnavailable)
		require.NotErrorIs(t, err, cache.ErrUnknownOutcome)
		require.Equal(t, rev, b.Revision())
	})
}

func TestGuardsSayWhichFailedAndAreNotRetried(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, dropped := t.Context(), errors.New("table dropped")
		c := open(t, b.Store)
		tables, parts := newMap(t, c, "t/", cache.String()), newMap(t, c, "p/", cache.JSON[int]())
		v1 := must(tables.Create(ctx, "t1", "1"))
		v2 := must(tables.Put(ctx, "t1", "2", cache.IfUnchanged(v1)))
		hold := []cache.WriteOption{
			cache.IfAlive(v1), cache.IfUnchanged(v2), tables.IfPresent("t1"), tables.IfAbsent("t2"),
			tables.IfCreatedAt("t1", v1.Created()), tables.IfModifiedAt("t1", v2.Modified()),
		}
		must(parts.Create(ctx, "p0", 0, hold...))
		must(tables.Delete(ctx, "t1", cache.IfAlive(v1)))
		rev := must(tables.Create(ctx, "t1", "2")).Modified()

		for _, g := range []cache.Guard{
			cache.IfAlive(v2), cache.IfUnchanged(v2), tables.IfAbsent("t1"), tables.IfPresent("t2"),
			tables.IfCreatedAt("t1", v1.Created()), tables.IfModifiedAt("t1", v2.Modified()),
		} {
			g, runs := g.WithCause(dropped), 0
			opts := []cache.WriteOption{parts.IfPresent("p0"), g}
			for _, err := range []error{
				errOf(parts.Create(ctx, "p0", 1, opts...)), errOf(parts.Put(ctx, "p0", 1, opts...)),
				errOf(parts.Delete(ctx, "p0", opts...)),
				errOf(parts.Update(ctx, "p0", func(n int) (int, error) { runs++; return n + 1, nil }, opts...)),
				errOf(parts.Update(ctx, "p0", func(n int) (int, error) { return n, nil }, opts...)),
			} {
				failed, ok := errors.AsType[*cache.GuardError](err)
				require.True(t, ok, "%v: %v", g, err)
				require.True(t, failed.Guard == g)
				require.ErrorIs(t, err, cache.ErrConflict)
				require.ErrorIs(t, err, dropped)
			}
			require.Equal(t, 1, runs)
		}
		require.Equal(t, rev, b.Revision())
	})
}

func TestEditsKeepTheLeaseAndAPlainPutDoesNot(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		lease := must(b.Direct.Lease(ctx, store.LeaseRequest{Op: store.Grant, TTL: time.Hour})).ID
		must(b.Direct.Commit(ctx, store.Txn{Puts: []store.Put{{Key: "/b/k", Lease: lease}}}))
		_, m := stringMap(t, b)
		e := must(m.Update(ctx, "k", func(string) (string, error) { return "1", nil }))
		e = must(m.Put(ctx, "k", "2", cache.IfUnchanged(e)))
		must(m.Put(ctx, "k", "3", cache.IfAlive(e)))
		require.Equal(t, lease, b.Dump("/b/")["/b/k"].Lease)
		must(m.Put(ctx, "k", "4"))
		require.Zero(t, b.Dump("/b/")["/b/k"].Lease)
	})
}

func TestCommittedButNotYetVisible(t *testing.T) {
	for _, timeout := range []time.Duration{time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			b := testbed.Memory(t)
			c, m := stringMap(t, b)
			gate := b.Store.Hold(storetest.BeforeBatch, nil)
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			err := errOf(m.Put(ctx, "k", "v"))
			require.ErrorIs(t, err, cache.ErrUnknownOutcome)
			require.NotErrorIs(t, err, cache.ErrUnavailable)
			require.Equal(t, timeout == time.Second, errors.Is(err, context.DeadlineExceeded))
			committed, _ := errors.AsType[*cache.CommittedError](err)
			require.Equal(t, b.Revision(), committed.Revision)
			gate.Release()
			require.NoError(t, c.WaitFor(t.Context(), committed.Revision))
		})
	}
}

func TestGetOrCreateHasOneWinner(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		var wg sync.WaitGroup
		var winners atomic.Int32
		values := make([]string, 8)
		for i := range values {
			_, m := stringMap(t, b)
			wg.Go(func() {
				e, created, err := m.GetOrCreate(t.Context(), "k", string(rune('a'+i)))
				values[i] = must(e, err).Value()
				if created {
					winners.Add(1)
				}
			})
		}
		wg.Wait()
		require.EqualValues(t, 1, winners.Load())
		for _, v := range values {
			require.Equal(t, string(b.Dump("/b/")["/b/k"].Value), v)
		}
	})
}

func TestTheCallersValueIsNotShared(t *testing.T) {
	m := newMap(t, open(t, testbed.Memory(t).Store), "", cache.JSON[topic]())
	v := topic{Config: map[string]string{"a": "1"}}
	e := must(m.Put(t.Context(), "k", v))
	v.Config["a"] = "2"
	require.Equal(t, "1", e.Value().Config["a"])
	require.Equal(t, "1", must(m.Peek("k")).Value().Config["a"])
}
