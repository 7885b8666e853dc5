package cache_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

type inTx = func(*cache.Tx) cache.TxCollection[string]

// onMapsAndMirrors runs test on each store, with each kind of collection of all keys.
func onMapsAndMirrors(t *testing.T, test func(t *testing.T, b *testbed.Bed, c *cache.Cache, in inTx)) {
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c := open(t, b.Store)
		for _, in := range []inTx{
			newMap(t, c, "", cache.String()).In,
			newMirror(t, c, "").In,
			newMirror(t, c, "", cache.WithMirrorLimit(1)).In, // which the first key outgrows
		} {
			test(t, b, c, in)
			b.Commit(store.Txn{Deletes: []store.Range{{Key: "/b/", Prefix: true}}})
			require.NoError(t, c.Sync(t.Context()))
		}
	})
}

func pairs(entries []*cache.Entry[string], err error) string {
	var list []string
	for _, e := range must(entries, err) {
		list = append(list, e.Key()+"="+e.Value())
	}
	return strings.Join(list, " ")
}

func TestPrefixIsInOrderAndShowsTheTransactionsOwnWrites(t *testing.T) {
	t.Parallel()
	onMapsAndMirrors(t, func(t *testing.T, b *testbed.Bed, c *cache.Cache, in inTx) {
		b.PutAll(map[string]string{"/b/t/a": "1", "/b/t/c": "3", "/b/t/d": "4", "/b/t/sub/x": "5", "/b/t0": "beside"})
		require.NoError(t, c.Sync(t.Context()))
		must(c.Txn(t.Context(), func(tx *cache.Tx) error {
			require.NoError(t, errors.Join(in(tx).Put("t/b", "2"), in(tx).Delete("t/c")))
			require.Equal(t, "t/a=1 t/b=2 t/d=4 t/sub/x=5", pairs(in(tx).Prefix("t/")))
			require.NoError(t, errors.Join(in(tx).Update("t/a", exclaim), tx.DeletePrefix("t/sub/")))
			require.Empty(t, pairs(in(tx).Prefix("t/sub/")))
			require.Equal(t, "t/a=1! t/b=2 t/d=4 t0=beside", pairs(in(tx).Prefix("")))
			return nil
		}))
		require.Zero(t, c.Stats().Conflicts)
	})
}

func TestAChangeInAPrefixRunsTheFunctionAgain(t *testing.T) {
	t.Parallel()
	onMapsAndMirrors(t, func(t *testing.T, b *testbed.Bed, c *cache.Cache, in inTx) {
		changes := []func(){
			func() { b.Put("/b/t/a", "1") },
			func() { b.Put("/b/t/b", "2") },
			func() { b.Put("/b/t/a", "3") },
			func() { b.Delete("/b/t/b") },
			func() { b.Delete("/b/t/a"); b.Put("/b/t/a", "3") },
			func() { b.Put("/b/t0", "beside") },
		}
		var seen []string
		must(c.Txn(t.Context(), func(tx *cache.Tx) error {
			seen = append(seen, pairs(in(tx).Prefix("t/")))
			changes[len(seen)-1]()
			return in(tx).Put("done", "")
		}))
		require.Equal(t, []string{"", "t/a=1", "t/a=1 t/b=2", "t/a=3 t/b=2", "t/a=3", "t/a=3"}, seen)
	})
}

func TestPrefixKeepsALimitAmongRivalCaches(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		const limit = 5
		full := errors.New("full")
		var all sync.WaitGroup
		for i := range 4 {
			c := open(t, b.Store)
			in := []inTx{newMap(t, c, "", cache.String()).In, newMirror(t, c, "").In}[i%2]
			add := func(tx *cache.Tx, j int) error {
				if len(must(in(tx).Prefix("t/"))) >= limit {
					return full
				}
				return in(tx).Create(fmt.Sprint("t/", i, "-", j), "")
			}
			all.Go(func() { assert.ErrorIs(t, cache.Bulk(t.Context(), c, []int{0, 1, 2, 3, 4, 5}, add), full) })
			all.Go(func() {
				if _, err := c.Txn(t.Context(), func(tx *cache.Tx) error { return add(tx, 6) }); err != nil {
					assert.Same(t, full, err)
				}
			})
		}
		all.Wait()
		require.Len(t, b.Dump("/b/t/"), limit)
	})
}

func TestPrefixTakesAsManyKeysAsTheStoreCanGuard(t *testing.T) {
	t.Parallel()
	onMapsAndMirrors(t, func(t *testing.T, b *testbed.Bed, c *cache.Cache, in inTx) {
		count := func() error {
			require.NoError(t, c.Sync(t.Context()))
			return errOf(c.Txn(t.Context(), func(tx *cache.Tx) error {
				found, _ := in(tx).Prefix("t/") // the transaction fails even if its function ignores the error
				return in(tx).Put("count", fmt.Sprint(len(found)))
			}))
		}
		most := c.Limits().MaxOps - 1
		b.Fill(most, func(i int) (string, string) { return fmt.Sprint("/b/t/", i), "" })
		require.NoError(t, count())
		b.Put("/b/t/more", "")
		require.ErrorIs(t, count(), cache.ErrTooLarge)
		require.Equal(t, fmt.Sprint(most), string(b.Dump("/b/")["/b/count"].Value))
	})
}

func TestPrefixListsOnlyTheCollectionsKeysAndNamesBrokenOnes(t *testing.T) {
	b := testbed.Memory(t)
	b.PutAll(map[string]string{"/b/t/1": "1", "/b/t/2": "{", "/b/t/3": "3", "/b/t/3/schema": "text"})
	c := open(t, b.Store)
	numbers := newMap(t, c, "t/", cache.JSON[int](), cache.WithKeyFilter(func(key string) bool { return !strings.Contains(key, "/") }))
	one := newMirror(t, c, "t/", cache.WithOnlyKey("3"))
	must(c.Txn(t.Context(), func(tx *cache.Tx) error {
		found, err := numbers.In(tx).Prefix("")
		var broken *cache.DecodeError
		require.ErrorAs(t, err, &broken)
		require.Equal(t, "2", broken.Key)
		require.Len(t, found, 2)
		require.Equal(t, []int{1, 3}, []int{found[0].Value(), found[1].Value()})
		require.Equal(t, "3=3", pairs(one.In(tx).Prefix("")))
		require.Empty(t, pairs(one.In(tx).Prefix("3/")))
		return nil
	}))
}

func TestPrefixIsRefusedByName(t *testing.T) {
	st := memory.New()
	limits := st.Limits()
	limits.NoRangeGuards = true
	c := open(t, limitedStore{st, limits})
	m := newMap(t, c, "", cache.String())
	scan := func(prefix string) error {
		return errOf(c.Txn(t.Context(), func(tx *cache.Tx) error { return errOf(m.In(tx).Prefix(prefix)) }))
	}
	require.ErrorIs(t, scan("t/"), errors.ErrUnsupported)
	require.ErrorContains(t, scan("t/"), `prefix "t/": this store cannot guard a range`)
	require.ErrorContains(t, scan("t"), `end in "/"`)
}

func TestPrefixIsNotTooLargeForKeysThatAreGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Fill(200, func(i int) (string, string) { return fmt.Sprint("/b/t/", i), "" })
		c := open(t, b.Store)
		m := newMirror(t, c, "")
		b.Store.Delay(storetest.BeforeBatch, 10*time.Millisecond)
		b.Commit(store.Txn{Deletes: []store.Range{{Key: "/b/t/", Prefix: true}}})
		require.NoError(t, errOf(c.Txn(t.Context(), func(tx *cache.Tx) error { return errOf(m.In(tx).Prefix("t/")) })))
	})
}

func TestAKeyThatBreaksTheFilterFailsNoPrefix(t *testing.T) {
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c := open(t, b.Store)
		filter := cache.WithKeyFilter(func(key string) bool { return key[1] != '/' }) // panics on a short key
		ins := []inTx{newMap(t, c, "t/", cache.String(), filter).In, newMirror(t, c, "t/", filter).In}
		for _, put := range []string{"/b/other", "/b/t/ok", "/b/t/", "/b/t/\xff\xff", "/b/t/x"} {
			b.Put(put, "1")
			require.NoError(t, c.Sync(t.Context()))
			for i, in := range ins {
				assert.NoError(t, errOf(c.Txn(t.Context(), func(tx *cache.Tx) error {
					_, _ = in(tx).Prefix("") // a broken key does not fail the transaction
					return nil
				})), "collection %d after %q", i, put)
			}
		}
	})
}
