package cache_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func numberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("k%04d", i)
	}
	return keys
}

func putEach(m *cache.Map[string]) func(*cache.Tx, string) error {
	return func(tx *cache.Tx, key string) error { return m.In(tx).Put(key, "v") }
}

func addOne(v string, _ bool) (string, error) {
	n, _ := strconv.Atoi(v) // zero if it is absent
	return strconv.Itoa(n + 1), nil
}

func putsKey(key string) func(storetest.Call) bool {
	return func(call storetest.Call) bool {
		return slices.ContainsFunc(call.Txn.Puts, func(p store.Put) bool { return p.Key == key })
	}
}

// itemOutcomes checks that an error from Bulk tells the truth about items that each write
// the key of their name. It returns the items' errors, and how many are committed.
func itemOutcomes(t *testing.T, b *testbed.Bed, keys []string, err error) (items []error, committed int) {
	t.Helper()
	var failed *cache.BulkError
	require.ErrorAs(t, err, &failed)
	require.Len(t, failed.Items, len(keys))
	stored := b.Dump("/b/")
	for i, err := range failed.Items {
		if _, ok := stored["/b/"+keys[i]]; !errors.Is(err, cache.ErrUnknownOutcome) {
			require.Equal(t, err == nil, ok, "%s: %v", keys[i], err)
		}
		if err == nil {
			committed++
		}
	}
	return failed.Items, committed
}

func TestBulkFillsEachTransaction(t *testing.T) {
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c, m := stringMap(t, b)
		ctx, limits, keys := t.Context(), c.Limits(), numberedKeys(3*c.Limits().MaxOps)
		commits := func(items []string, fn func(*cache.Tx, string) error, opts ...cache.BulkOption) int {
			before := b.Store.Count(storetest.BeforeCommit)
			require.NoError(t, cache.Bulk(ctx, c, items, fn, opts...))
			return b.Store.Count(storetest.BeforeCommit) - before
		}
		var progress []int
		require.Equal(t, 3, commits(keys, putEach(m), m.IfAbsent("stop"), cache.WithProgress(func(n int) { progress = append(progress, n) })))
		require.Equal(t, []int{limits.MaxOps, 2 * limits.MaxOps, len(keys)}, progress)
		require.Zero(t, c.Stats().Bytes, "keys that are only written stay out of the map")

		edit := func(tx *cache.Tx, key string) error { return m.In(tx).Upsert(key, addOne) }
		require.Equal(t, 3, commits(keys, edit))
		require.Equal(t, 4, commits(keys, edit, m.IfAbsent("stop")), "the caller's guard takes room")
		require.Equal(t, 3, commits(keys[:len(keys)-3], func(tx *cache.Tx, key string) error {
			return errors.Join(edit(tx, key), edit(tx, "count"))
		}), "a key that all items edit takes room once")
		require.Equal(t, strconv.Itoa(len(keys)-3), must(m.Get(ctx, "count")).Value())
		require.Equal(t, "3", must(m.Get(ctx, keys[0])).Value())
		require.Equal(t, 3, commits(keys[:6], func(tx *cache.Tx, key string) error {
			return m.In(tx).Put(key, strings.Repeat("x", limits.MaxBytes*2/5))
		}), "by bytes")
		require.Equal(t, 3, commits(keys, func(tx *cache.Tx, key string) error { return tx.DeletePrefix(key + "/") }))
		require.Zero(t, commits(nil, edit))
		require.Zero(t, c.Stats().Conflicts)
		require.Zero(t, m.Registered())
	})
}

func TestBulkOverlapsItsReadsAndItsCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, keys := testbed.Memory(t), numberedKeys(1024)
		c, m := stringMap(t, b, cache.WithMaxBytes(1)) // which keeps nothing
		b.Store.Delay(storetest.BeforeRead, time.Millisecond)
		b.Store.Delay(storetest.BeforeCommit, 100*time.Millisecond)
		loads, began := testbed.CountLoads(b.Store), time.Now()
		require.NoError(t, cache.Bulk(t.Context(), c, keys, func(tx *cache.Tx, key string) error { return m.In(tx).Create(key, "") }))
		require.LessOrEqual(t, loads(), 4*8, "a few for each transaction")
		require.Less(t, time.Since(began), 300*time.Millisecond, "by the bubble's clock, for 8 commits")

		loads = testbed.CountLoads(b.Store)
		require.NoError(t, cache.Bulk(t.Context(), c, keys, func(tx *cache.Tx, key string) error {
			return errors.Join(m.In(tx).Upsert(key, addOne), m.In(tx).Upsert("count", addOne))
		}))
		require.LessOrEqual(t, loads(), 8*8, "an item that runs again reads nothing again")
	})
}

func TestBulkItemsFailAlone(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c, m := stringMap(t, b)
		keys, refused, cause := numberedKeys(300), errors.New("refused"), errors.New("cause")
		s := must(c.NewSession(t.Context(), time.Minute))
		must(b.Direct.Lease(t.Context(), store.LeaseRequest{Op: store.Revoke, ID: s.ID()}))
		err := cache.Bulk(t.Context(), c, keys, func(tx *cache.Tx, key string) error {
			in := m.In(tx)
			switch err := in.Put(key, "v"); key {
			case "k0001":
				return refused
			case "k0002":
				return in.Put("huge", strings.Repeat("x", c.Limits().MaxBytes))
			case "k0003":
				for _, sub := range keys {
					err = in.Put("many/"+sub, "")
				}
				return err
			case "k0004":
				_ = in.Put("", "")
			case "k0005":
				panic("boom")
			case "k0006", "k0007":
				return in.Put(key, "v", m.IfPresent("no/"+key).WithCause(cause))
			case "k0200":
				return in.Put(key, "v", cache.WithSession(s))
			}
			return nil
		})
		items, committed := itemOutcomes(t, b, keys, err)
		require.Equal(t, len(keys)-8, committed)
		require.Len(t, b.Dump("/b/"), committed)
		require.Same(t, refused, items[1])
		require.ErrorIs(t, items[2], cache.ErrTooLarge)
		require.ErrorContains(t, items[2], `"/b/huge"`)
		require.ErrorContains(t, items[3], "301 operations")
		require.ErrorContains(t, items[4], "the key is empty")
		require.ErrorContains(t, items[5], "panicked: boom")
		require.ErrorIs(t, items[6], cause)
		require.ErrorContains(t, items[7], "no/k0007")
		require.ErrorIs(t, items[200], cache.ErrSessionLost)
		require.ErrorIs(t, err, cache.ErrTooLarge)
		require.EqualError(t, err, "cache: bulk: of 300 items, 292 are committed, 8 are not, and 0 are unknown: item 1: refused")
	})
}

func TestABulkItemWithAnImpossibleRevisionFailsAlone(t *testing.T) {
	b, keys := testbed.Memory(t), numberedKeys(4)
	c, m := stringMap(t, b)
	guards := map[string][]cache.WriteOption{keys[1]: {m.IfModifiedAt("other", 0)}, keys[2]: {m.IfCreatedAt("other", -1)}}
	err := cache.Bulk(t.Context(), c, keys, func(tx *cache.Tx, key string) error { return m.In(tx).Put(key, "v", guards[key]...) })
	items, committed := itemOutcomes(t, b, keys, err)
	require.Equal(t, 2, committed)
	require.ErrorContains(t, items[1], "not positive")
	require.ErrorContains(t, items[2], "not positive")
}

func TestABulkErrorInvitesARetryOnlyIfNothingWasWritten(t *testing.T) {
	down := cache.ErrUnavailable
	require.ErrorIs(t, &cache.BulkError{Items: []error{down, down}}, down)
	require.NotErrorIs(t, &cache.BulkError{Items: []error{nil, down}}, down)
	require.NotErrorIs(t, &cache.BulkError{Items: []error{cache.ErrUnknownOutcome, down}}, down)
}

// A pickyStore refuses a commit that puts a key with the suffix, as etcd does where a
// role has no permission, and ZooKeeper for an illegal path.
type pickyStore struct {
	store.Store
	suffix string
}

var errForbidden = errors.New("forbidden")

func (s pickyStore) Commit(ctx context.Context, txn store.Txn) (store.Result, error) {
	if slices.ContainsFunc(txn.Puts, func(p store.Put) bool { return strings.HasSuffix(p.Key, s.suffix) }) {
		return store.Result{}, errForbidden
	}
	return s.Store.Commit(ctx, txn)
}

func TestBulkFailsAnItemThatTheStoreRefusesAndStopsIfItRefusesAll(t *testing.T) {
	keys := numberedKeys(2000)
	run := func(suffix string) (items []error, committed, commits int) {
		b := testbed.Memory(t)
		st := storetest.Wrap(pickyStore{b.Store, suffix})
		c := must(cache.Open(t.Context(), st, "/b/"))
		defer c.Close()
		err := cache.Bulk(t.Context(), c, keys, putEach(must(cache.NewMap(c, "", cache.String()))))
		items, committed = itemOutcomes(t, b, keys, err)
		return items, committed, st.Count(storetest.BeforeCommit)
	}
	items, committed, _ := run("07")
	require.Equal(t, 1980, committed)
	require.ErrorIs(t, items[1907], errForbidden)

	items, committed, commits := run("")
	require.Zero(t, committed)
	require.ErrorIs(t, items[1999], errForbidden)
	require.Less(t, commits, 100)
}

func TestBulkCountsRefusalsInARowByPosition(t *testing.T) {
	for name, refused := range map[string]func(i int) bool{
		"two short rows": func(i int) bool { return i >= 120 && i < 128 || i >= 256 && i < 264 },
		"8 in 16":        func(i int) bool { return i%16 < 8 },
		"15 in 16":       func(i int) bool { return i%16 != 0 },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, keys, allowed := testbed.Memory(t), numberedKeys(400), 0
				for i := range keys {
					if refused(i) {
						keys[i] += "!"
					} else {
						allowed++
					}
				}
				st := storetest.Wrap(pickyStore{b.Store, "!"})
				st.Delay(storetest.BeforeCommit, time.Millisecond)
				c := must(cache.Open(t.Context(), st, "/b/"))
				defer c.Close()
				_, committed := itemOutcomes(t, b, keys, cache.Bulk(t.Context(), c, keys, putEach(must(cache.NewMap(c, "", cache.String())))))
				require.Equal(t, allowed, committed)
			})
		})
	}
}

func TestBulkStops(t *testing.T) {
	keys, deposed := numberedKeys(2000), errors.New("deposed")
	for name, want := range map[string]error{"guard": deposed, "cancel": context.Canceled, "cut": cache.ErrUnavailable, "close": cache.ErrClosed} {
		t.Run(name, func(t *testing.T) {
			b := testbed.Memory(t)
			c, m := stringMap(t, b)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			err := cache.Bulk(ctx, c, keys, putEach(m), m.IfAbsent("stop").WithCause(deposed), cache.WithProgress(func(int) {
				map[string]func(){
					"guard": func() { b.Put("/b/stop", "") }, "cancel": cancel, "close": func() { c.Close() },
					"cut": func() { b.Store.Drop(storetest.BeforeCommit, nil) },
				}[name]()
			}))
			items, committed := itemOutcomes(t, b, keys, err)
			require.Positive(t, committed)
			if last := items[len(keys)-1]; name == "close" || name == "cut" { // which may first make an outcome unknown
				require.ErrorContains(t, last, "the work stopped")
			} else {
				require.ErrorIs(t, last, want)
			}
			require.NotErrorIs(t, items[len(keys)-1], cache.ErrUnknownOutcome)
		})
	}
}

func TestBulkNeverResendsAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c, m := stringMap(t, b)
		keys, full := numberedKeys(500), c.Limits().MaxOps-1
		b.Store.Drop(storetest.AfterCommit, putsKey("/b/"+keys[full]))
		err := cache.Bulk(t.Context(), c, keys, func(tx *cache.Tx, key string) error {
			return errors.Join(m.In(tx).Put(key, ""), m.In(tx).Upsert("count", addOne))
		})
		items, committed := itemOutcomes(t, b, keys, err)
		require.Equal(t, full, committed)
		for i, err := range items {
			require.Equal(t, i/full == 1, errors.Is(err, cache.ErrUnknownOutcome), i)
		}
		require.ErrorIs(t, err, cache.ErrUnknownOutcome)
		require.NotErrorIs(t, err, cache.ErrUnavailable)
		require.Equal(t, strconv.Itoa(2*full), string(b.Dump("/b/")["/b/count"].Value))
	})
}

func TestBulkSplitsWhatTheStoreRefuses(t *testing.T) {
	b, keys := testbed.Memory(t), numberedKeys(300)
	c, m := stringMap(t, b)
	b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
		if call.Point == storetest.BeforeCommit && (len(call.Txn.Puts) > 50 || putsKey("/b/k0077")(call)) {
			return store.ErrTooLarge
		}
		return nil
	})
	items, committed := itemOutcomes(t, b, keys, cache.Bulk(t.Context(), c, keys, putEach(m)))
	require.Equal(t, len(keys)-1, committed)
	require.ErrorIs(t, items[77], cache.ErrTooLarge)
}

func TestBulkGetsPastAKeyThatKeepsChanging(t *testing.T) {
	b, keys := testbed.Memory(t), numberedKeys(300)
	c, m := stringMap(t, b)
	const rivals = 15 // enough to leave the item in a transaction of its own
	var lost atomic.Int64
	b.Store.Intercept(func(ctx context.Context, call storetest.Call) (err error) {
		if call.Point == storetest.BeforeCommit && putsKey("/b/k0100")(call) && lost.Load() < rivals {
			_, err = b.Direct.Commit(ctx, store.Txn{Puts: []store.Put{{Key: "/b/k0100", Value: fmt.Append(nil, lost.Add(1))}}})
		}
		return err
	})
	require.NoError(t, cache.Bulk(t.Context(), c, keys, func(tx *cache.Tx, key string) error { return m.In(tx).Upsert(key, addOne) }))
	stored := b.Dump("/b/")
	for _, key := range keys {
		want := map[bool]int{false: 1, true: rivals + 1}[key == "k0100"]
		require.Equal(t, strconv.Itoa(want), string(stored["/b/"+key].Value), key)
	}
	require.Less(t, b.Store.Count(storetest.BeforeCommit), 60)
}

func TestBulkConfirmsTheReadsOfAnItemThatFails(t *testing.T) {
	b := testbed.Memory(t)
	c, m := stringMap(t, b)
	gate := b.Store.Hold(storetest.BeforeCommit, nil)
	done := testbed.Go(func() (any, error) {
		return nil, cache.Bulk(t.Context(), c, []string{"late"}, func(tx *cache.Tx, key string) error { return m.In(tx).Delete(key) })
	})
	<-gate.Reached()
	b.Put("/b/late", "")
	gate.Release()
	require.NoError(t, errOf(done()))
	require.Empty(t, b.Dump("/b/"))
}

// Random items on a few keys must have the effects and errors of one Txn each, in order.
func TestBulkEqualsATransactionForEachItem(t *testing.T) {
	type step struct{ op, key, other int }
	for seed := range uint64(testbed.Size(12, 3000)) {
		r := rand.New(rand.NewPCG(seed, 0))
		span, items := 2+r.IntN(40), make([][]step, 150)
		for i := range items {
			for range 1 + r.IntN(3) {
				items[i] = append(items[i], step{r.IntN(20), r.IntN(span), r.IntN(span)})
			}
		}
		name := func(key int) string { return fmt.Sprintf("%d/%d", key/2, key%2) }
		limits := store.Limits{MaxOps: 2 + r.IntN(12), MaxBytes: 300 + r.IntN(1500)}
		apply := func(m *cache.Map[string], tx *cache.Tx, steps []step) error {
			var err error // keys never depend on what was read
			for _, s := range steps {
				in, key := m.In(tx), name(s.key)
				switch s.op {
				case 0:
					err = errors.Join(err, tx.DeletePrefix(fmt.Sprint(s.key/2, "/")))
				case 1, 2:
					err = errors.Join(err, in.Delete(key))
				case 3, 4:
					err = errors.Join(err, in.Create(key, "0"))
				case 5:
					err = errors.Join(err, in.Put(key, "7", m.IfPresent(name(s.other))))
				case 6, 7, 8:
					err = errors.Join(err, in.Put(key, strconv.Itoa(s.other)))
				case 9, 10:
					found, failure := in.GetMany(key, name(s.other))
					err = errors.Join(err, failure, in.Put(key, strconv.Itoa(slices.Index(found, nil))))
				default:
					err = errors.Join(err, in.Upsert(key, addOne))
				}
			}
			return err
		}
		start := func(st store.Store) (*cache.Cache, *cache.Map[string]) {
			c := open(t, st)
			return c, newMap(t, c, "", cache.String())
		}
		finish := func(c *cache.Cache, m *cache.Map[string]) map[string]string {
			values := map[string]string{}
			for e, err := range m.Scan(t.Context(), "") {
				require.NoError(t, err)
				values[e.Key()] = e.Value()
			}
			require.Zero(t, m.Registered())
			require.NoError(t, c.Close())
			return values
		}

		c, m := start(memory.New(memory.WithLimits(limits)))
		outcomes := make([]error, len(items))
		err := cache.Bulk(t.Context(), c, items, func(tx *cache.Tx, steps []step) error { return apply(m, tx, steps) })
		if failed, ok := errors.AsType[*cache.BulkError](err); ok {
			outcomes, err = failed.Items, nil
		}
		require.NoError(t, err)
		got := finish(c, m)

		roomy := memory.New()
		c, m = start(limitedStore{roomy, limits})
		large, inLarge := start(roomy)
		for i, steps := range items {
			_, err := c.Txn(t.Context(), func(tx *cache.Tx) error { return apply(m, tx, steps) })
			// An item that shares keys with others in its transaction can take less room than alone.
			if errors.Is(err, cache.ErrTooLarge) && outcomes[i] == nil {
				require.NoError(t, large.Sync(t.Context()))
				_, err = large.Txn(t.Context(), func(tx *cache.Tx) error { return apply(inLarge, tx, steps) })
				require.NoError(t, c.Sync(t.Context()))
			}
			require.Equal(t, err == nil, outcomes[i] == nil, "seed %d, item %d, %v: alone: %v; in bulk: %v", seed, i, steps, err, outcomes[i])
		}
		require.NoError(t, large.Close())
		require.Equal(t, finish(c, m), got, "seed %d", seed)
	}
}

// A limitedStore declares lower limits than its store has.
type limitedStore struct {
	store.Store
	limits store.Limits
}

func (s limitedStore) Limits() store.Limits { return s.limits }

// In each case the first item's guard fails, after later items have seen its write.
func TestBulkKeepsTheOrderOfItemsThatRunAgain(t *testing.T) {
	type item = func(m *cache.Map[string], tx *cache.Tx) error
	doomed := func(m *cache.Map[string], tx *cache.Tx) error { return m.In(tx).Put("a", "", m.IfPresent("absent")) }
	// This fails while it sees doomed's write, and writes when it runs again.
	second := func(write item) item {
		return func(m *cache.Map[string], tx *cache.Tx) error {
			return errors.Join(write(m, tx), m.In(tx).Create("a", ""))
		}
	}
	put := func(value string) item {
		return func(m *cache.Map[string], tx *cache.Tx) error { return m.In(tx).Put("dir/k", value) }
	}
	for name, items := range map[string][]item{
		"a put":           {doomed, second(put("earlier")), put("last")},
		"a prefix delete": {doomed, second(func(_ *cache.Map[string], tx *cache.Tx) error { return tx.DeletePrefix("dir/") }), put("last")},
		"a guard": {doomed, second(put("last")), func(m *cache.Map[string], tx *cache.Tx) error {
			return m.In(tx).Put("b", "", m.IfPresent("dir/k"))
		}},
		"a guard chosen from what was read": {doomed, func(m *cache.Map[string], tx *cache.Tx) error {
			if _, err := m.In(tx).Get("a"); err == nil {
				return m.In(tx).Put("b", "", m.IfPresent("absent"))
			}
			return put("last")(m, tx)
		}},
	} {
		for _, maxOps := range []int{2, 128} { // the last item in a later transaction, or in the same
			t.Run(fmt.Sprint(name, maxOps), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					st := storetest.Wrap(memory.New(memory.WithLimits(store.Limits{MaxOps: maxOps, MaxBytes: 1 << 20})))
					c := open(t, st)
					m := newMap(t, c, "", cache.String())
					items := slices.Clone(items)
					if maxOps == 2 { // fills the first transaction
						items = slices.Insert(items, len(items)-1, func(m *cache.Map[string], tx *cache.Tx) error { return m.In(tx).Put("filler", "") })
					}
					first := st.Hold(storetest.BeforeCommit, putsKey("/b/a"))
					done := testbed.Go(func() (struct{}, error) {
						return struct{}{}, cache.Bulk(t.Context(), c, items, func(tx *cache.Tx, run item) error { return run(m, tx) })
					})
					synctest.Wait()
					first.Release()
					var failed *cache.BulkError
					require.ErrorAs(t, errOf(done()), &failed)
					require.ErrorIs(t, failed.Items[0], cache.ErrConflict)
					require.NoError(t, errors.Join(failed.Items[1:]...))
					require.Equal(t, "last", must(m.Get(t.Context(), "dir/k")).Value())
				})
			})
		}
	}
}

// The first two items cancel out, so their batch writes nothing. The third still cannot
// share it, since the key would have two incarnations in one revision.
func TestBulkPutsAKeyThatEarlierItemsCreatedAndDeleted(t *testing.T) {
	c, m := stringMap(t, testbed.Memory(t))
	items := []func(cache.TxCollection[string]) error{
		func(in cache.TxCollection[string]) error { return in.Create("k", "first") },
		func(in cache.TxCollection[string]) error { return in.Delete("k") },
		func(in cache.TxCollection[string]) error { return in.Create("k", "second") },
	}
	require.NoError(t, cache.Bulk(t.Context(), c, items, func(tx *cache.Tx, item func(cache.TxCollection[string]) error) error {
		return item(m.In(tx))
	}))
	require.Equal(t, "second", must(m.Get(t.Context(), "k")).Value())
}

// The item is refused as a Txn would be, though the key is new in the batch that it could share.
func TestABulkItemCannotCreateAgainWhatItDeleted(t *testing.T) {
	c, m := stringMap(t, testbed.Memory(t))
	items := []func(cache.TxCollection[string]) error{
		func(in cache.TxCollection[string]) error { return in.Create("k", "first") },
		func(in cache.TxCollection[string]) error {
			return errors.Join(in.Delete("k"), in.Create("k", "second"))
		},
	}
	err := cache.Bulk(t.Context(), c, items, func(tx *cache.Tx, item func(cache.TxCollection[string]) error) error {
		return item(m.In(tx))
	})
	var failed *cache.BulkError
	require.ErrorAs(t, err, &failed)
	require.NoError(t, failed.Items[0])
	require.ErrorContains(t, failed.Items[1], "use two transactions")
	require.Equal(t, "first", must(m.Get(t.Context(), "k")).Value())
}

func TestBulkBadInput(t *testing.T) {
	b, ctx, keys := testbed.Memory(t), t.Context(), numberedKeys(2)
	c, m := stringMap(t, b)
	require.ErrorContains(t, cache.Bulk(ctx, nil, keys, putEach(m)), "the cache is nil")
	require.ErrorContains(t, cache.Bulk(ctx, c, keys, nil), "the function is nil")
	require.ErrorContains(t, cache.Bulk(ctx, c, keys, putEach(m), nil), "option is nil")
	require.ErrorContains(t, cache.Bulk(ctx, c, keys, putEach(m), cache.Guard{}), "zero Guard")
	require.ErrorContains(t, cache.Bulk(ctx, c, keys, putEach(m), cache.WithProgress(nil)), "WithProgress: the function is nil")
	var guards []cache.BulkOption
	for _, key := range numberedKeys(c.Limits().MaxOps + 1) {
		guards = append(guards, m.IfAbsent(key))
	}
	require.ErrorIs(t, cache.Bulk(ctx, c, keys, putEach(m), guards...), cache.ErrTooLarge)
	require.Zero(t, b.Store.Count(storetest.BeforeCommit))
}

func TestTxnGetManyIsOneRoundTrip(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.PutAll(map[string]string{"/b/k0001": "1", "/b/k0002": "{", "/b/k0003": "3", "/b/dir/a": "4"})
		c := open(t, b.Store)
		m, loads, runs := newMap(t, c, "", cache.JSON[int]()), testbed.CountLoads(b.Store), 0
		must(c.Txn(t.Context(), func(tx *cache.Tx) error {
			require.NoError(t, errors.Join(m.In(tx).Put("k0003", 30), tx.DeletePrefix("dir/")))
			found, err := m.In(tx).GetMany(append(numberedKeys(100), "dir/a", "k0001")...)
			var broken *cache.DecodeError
			require.ErrorAs(t, err, &broken)
			require.Equal(t, "k0002", broken.Key)
			require.Equal(t, []int{1, 30, 1}, []int{found[1].Value(), found[3].Value(), found[101].Value()})
			require.Equal(t, []*cache.Entry[int]{nil, nil, nil}, []*cache.Entry[int]{found[0], found[2], found[100]})
			if runs++; runs == 1 {
				b.Put("/b/k0099", "99")
			}
			return nil
		}))
		require.Equal(t, 2, runs, "each key is a guard")
		require.Equal(t, 1, loads())
		require.ErrorContains(t, errOf(c.Txn(t.Context(), func(tx *cache.Tx) error {
			_, _ = m.In(tx).GetMany("a", "")
			return nil
		})), "the key is empty")
	})
}

func TestAnOversizedItemFailsThoughTheNextReplacesItsValue(t *testing.T) {
	b := testbed.Memory(t)
	c, m := stringMap(t, b)
	err := cache.Bulk(t.Context(), c, []string{strings.Repeat("x", c.Limits().MaxBytes), "small"}, func(tx *cache.Tx, v string) error {
		return errors.Join(m.In(tx).Put("k", v), m.In(tx).Put(fmt.Sprint("wrote/", len(v)), ""))
	})
	require.ErrorIs(t, err, cache.ErrTooLarge)
}
