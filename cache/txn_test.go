package cache_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

func TestTxnSeesItsOwnWrites(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx := t.Context()
		b.PutAll(map[string]string{"/b/t": `{"partitions":1,"new":true}`, "/b/old": "", "/b/dir/a": "", "/b/dir/b": ""})
		c, text := stringMap(t, b)
		topics := newMap(t, c, "", cache.JSON[topic]())
		var leaked *cache.Tx
		rev := must(c.Txn(ctx, func(tx *cache.Tx) error {
			leaked = tx
			s, j := text.In(tx), topics.In(tx)
			require.NoError(t, j.Update("t", func(v topic) (topic, error) { v.Partitions++; return v, nil }))
			require.NoError(t, j.Put("t", topic{Partitions: must(j.Get("t")).Value().Partitions * 10}))
			require.Equal(t, `{"partitions":20,"new":true}`, must(s.Get("t")).Value())
			require.NoError(t, errors.Join(s.Create("brief", ""), s.Delete("brief"), s.Create("brief", "again")))
			require.ErrorIs(t, s.Create("brief", ""), cache.ErrExists)
			require.NoError(t, errors.Join(s.Delete("old"), s.Put("dir/c", ""), tx.DeletePrefix("dir/")))
			for _, key := range []string{"old", "dir/a", "dir/c"} {
				require.ErrorIs(t, errOf(s.Get(key)), cache.ErrNotFound)
				require.ErrorIs(t, s.Delete(key), cache.ErrNotFound)
			}
			require.Len(t, b.Dump("/b/"), 4, "nothing is written yet")
			return s.Upsert("up", func(_ string, found bool) (string, error) { return fmt.Sprint(found), nil })
		}))
		require.Equal(t, "brief t up", listed(text.Scan(ctx, "")))
		require.Equal(t, rev, must(text.Peek("up")).Modified())
		require.ErrorContains(t, text.In(leaked).Put("late", ""), "has returned")
		require.Zero(t, text.Registered())
	})
}

func TestTxnRunsAgainWhenAReadIsOvertaken(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, c := t.Context(), open(t, b.Store)
		m := newMirror(t, c, "")
		refused := errors.New("refused")
		for i, verdict := range []error{nil, refused} {
			key, runs := fmt.Sprint("flag", i), 0
			_, err := c.Txn(ctx, func(tx *cache.Tx) error {
				runs++
				if errOf(m.In(tx).Get(key)) != nil {
					require.NoError(t, c.WaitFor(ctx, b.Put("/b/"+key, "")))
					require.ErrorIs(t, errOf(m.In(tx).Get(key)), cache.ErrNotFound, "reads repeat")
					return errors.Join(m.In(tx).Put("wrong", ""), verdict)
				}
				return errors.Join(m.In(tx).Put("unwanted", ""), refused)
			})
			require.ErrorIs(t, err, refused)
			require.Equal(t, 2, runs)
		}
		require.Equal(t, "flag0 flag1", listed(m.All()))
	})
}

func TestTxnBadInputFailsItEvenIfIgnored(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		ctx, rev := t.Context(), b.Put("/b/k", "")
		c, m := stringMap(t, b)
		_, foreign := stringMap(t, b)
		for want, bad := range map[string]func(*cache.Tx) error{
			"key is empty":     func(tx *cache.Tx) error { return m.In(tx).Put("", "") },
			"prefix is empty":  func(tx *cache.Tx) error { return tx.DeletePrefix("") },
			"another cache":    func(tx *cache.Tx) error { return foreign.In(tx).Put("x", "") },
			"function is nil":  func(tx *cache.Tx) error { return m.In(tx).Update("k", nil) },
			"two transactions": func(tx *cache.Tx) error { return errors.Join(m.In(tx).Delete("k"), m.In(tx).Create("k", "")) },
			"cannot also":      func(tx *cache.Tx) error { return errors.Join(tx.DeletePrefix("d/"), m.In(tx).Put("d/k", "")) },
			"conflict":         func(tx *cache.Tx) error { return m.In(tx).Put("x", "", m.IfAbsent("k")) },
			"too large": func(tx *cache.Tx) (err error) {
				for i := range c.Limits().MaxOps {
					err = m.In(tx).Put(fmt.Sprint(i), "")
				}
				return err
			},
		} {
			_, err := c.Txn(ctx, func(tx *cache.Tx) error {
				_, _ = m.In(tx).Put("fine", ""), bad(tx)
				return nil
			})
			require.ErrorContains(t, err, want)
			require.Equal(t, want == "too large", errors.Is(err, cache.ErrTooLarge))
		}
		require.ErrorContains(t, errOf(c.Txn(ctx, nil)), "function is nil")
		require.Equal(t, rev, must(c.Txn(ctx, func(*cache.Tx) error { return nil })))
		require.Equal(t, rev, b.Revision())
	})
}

func TestTxnTransfersKeepTheirSum(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.PutAll(map[string]string{"/b/x/n": "100", "/b/y/n": "0"})
		var wg sync.WaitGroup
		for range 4 {
			c := open(t, b.Store)
			x, y := newMap(t, c, "x/", cache.JSON[int]()), must(cache.NewMirror(t.Context(), c, "y/", cache.JSON[int]()))
			wg.Go(func() {
				for range 10 {
					assert.NoError(t, errOf(c.Txn(t.Context(), func(tx *cache.Tx) error {
						return errors.Join(
							x.In(tx).Update("n", func(n int) (int, error) { return n - 1, nil }),
							y.In(tx).Update("n", func(n int) (int, error) { return n + 1, nil }))
					})))
				}
			})
		}
		wg.Wait()
		got := b.Dump("/b/")
		require.Equal(t, "60 40", fmt.Sprintf("%s %s", got["/b/x/n"].Value, got["/b/y/n"].Value))
	})
}

// At full size this reassigns 50,000 partitions.
func TestBulkWorkIsALoopOfTransactions(t *testing.T) {
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		n := testbed.Size(1000, 50_000)
		before := b.Fill(n, func(i int) (string, string) { return fmt.Sprint("/b/p/", i), "broker1" })
		ctx, c := t.Context(), open(t, b.Store)
		partitions := newMirror(t, c, "p/")
		byLeader := cache.NewIndex(partitions, func(e *cache.Entry[string]) []string { return []string{e.Value()} })
		var keys []string
		for e, err := range byLeader.Find("broker1") {
			keys = append(keys, must(e, err).Key())
		}
		for chunk := range slices.Chunk(keys, c.Limits().MaxOps) {
			must(c.Txn(ctx, func(tx *cache.Tx) error {
				for _, key := range chunk {
					if err := partitions.In(tx).Update(key, func(string) (string, error) { return "broker2", nil }); err != nil {
						return err
					}
				}
				return nil
			}))
		}
		require.Len(t, keys, n)
		require.Empty(t, listed(byLeader.Find("broker1")))
		require.EqualValues(t, (n+127)/128, b.Revision()-before)
	})
}
