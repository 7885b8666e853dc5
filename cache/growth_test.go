package cache_test

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store/storetest"
)

// A countingContext counts how often its callers go to sleep on it.
type countingContext struct {
	context.Context
	sleeps *atomic.Int64
}

func (c countingContext) Done() <-chan struct{} {
	c.sleeps.Add(1)
	return c.Context.Done()
}

func TestG2_AWriteWakesOnlyTheWaitersThatItSatisfies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const waiters, writes = 500, 50
		b := testbed.Memory(t)
		c, m := stringMap(t, b)
		var sleeps, woken atomic.Int64
		var waiting sync.WaitGroup
		for i := range waiters {
			rev := c.Revision() + cache.Revision(i) + 1
			waiting.Go(func() {
				if c.WaitFor(countingContext{t.Context(), &sleeps}, rev) == nil {
					assert.GreaterOrEqual(t, c.Revision(), rev)
					woken.Add(1)
				}
			})
		}
		for i := range writes {
			synctest.Wait()
			require.EqualValues(t, i, woken.Load())
			must(m.Put(t.Context(), "k", ""))
		}
		for range writes { // these have no events, so the watcher must be asked for each
			b.Put("/elsewhere", "")
		}
		synctest.Wait()
		require.EqualValues(t, 2*writes, woken.Load())
		require.NoError(t, c.Close())
		waiting.Wait()
		require.EqualValues(t, waiters, sleeps.Load())
	})
}

// Before its fix this took minutes.
func TestG3_AKeyOfManySlashesIsRoutedLikeAnyOther(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c := open(t, b.Store)
		for i := range 20 { // enough that a map hashes its keys
			newMap(t, c, fmt.Sprint(i, "/"), cache.String())
		}
		length := cmp.Or(c.Limits().MaxKeyBytes, 1_400_000)
		m, key := newMirror(t, c, "//"), strings.Repeat("/", length-len("/b///"))
		for range 4 {
			b.Put("/b///"+key, "v")
		}
		require.NoError(t, c.Sync(t.Context()))
		require.Equal(t, "v", must(m.Get(t.Context(), key)).Value())
	})
}

func TestG4_AHugeGetManyTakesAFewGoroutinesAndNoTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, keys := testbed.Memory(t), make([]string, testbed.Size(10_000, 100_000))
		b.Fill(len(keys)/2, func(i int) (string, string) { return fmt.Sprint("/b/", 2*i), fmt.Sprint(2 * i) })
		for i := range keys {
			keys[i] = fmt.Sprint(i)
		}
		_, m := stringMap(t, b, cache.WithMaxBytes(1<<20))
		before := runtime.NumGoroutine()
		b.Store.Intercept(func(ctx context.Context, call storetest.Call) error {
			if call.Point == storetest.BeforeRead { // etcd takes a round trip for each 128 keys
				time.Sleep(time.Duration(len(call.Read.Ranges)/128) * 500 * time.Millisecond)
				assert.Less(t, runtime.NumGoroutine(), before+20)
			}
			return ctx.Err()
		})
		for i, e := range must(m.GetMany(t.Context(), keys...)) {
			if i%2 == 0 {
				require.Equal(t, keys[i], e.Value())
			} else {
				require.Nil(t, e)
			}
		}
		require.Zero(t, m.Registered())
	})
}

func TestG5_ASteadyWriterLetsOthersIn(t *testing.T) {
	update := func(ctx context.Context, _ *cache.Cache, m *cache.Map[string], v string) error {
		return errOf(m.Update(ctx, "k", func(old string) (string, error) { return fmt.Sprint(len(old)%2, v, old[:len(old)%2+1]), nil }))
	}
	txn := func(ctx context.Context, c *cache.Cache, m *cache.Map[string], v string) error {
		return errOf(c.Txn(ctx, func(tx *cache.Tx) error {
			must(m.In(tx).Get("k"))
			return m.In(tx).Put("k", v)
		}))
	}
	type write = func(context.Context, *cache.Cache, *cache.Map[string], string) error
	for name, tc := range map[string]struct {
		steady, once write
		rivals       int // caches that write steadily
		near, far    time.Duration
	}{
		"the same distance": {update, update, 1, 2 * time.Millisecond, 2 * time.Millisecond},
		"farther":           {update, update, 1, 2 * time.Millisecond, 10 * time.Millisecond},
		"transactions":      {txn, txn, 1, 2 * time.Millisecond, 10 * time.Millisecond},
		"three rivals":      {txn, update, 3, 2 * time.Millisecond, 10 * time.Millisecond},
		"all far":           {txn, txn, 1, 30 * time.Millisecond, 35 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := testbed.Memory(t)
				b.Put("/b/k", "00")
				join := func(distance time.Duration) (*cache.Cache, *cache.Map[string]) {
					st := b.Link().Store
					st.Delay(storetest.BeforeCommit, distance)
					st.Delay(storetest.AfterCommit, distance)
					c := open(t, st)
					return c, newMap(t, c, "", cache.String())
				}
				ctx, stop := context.WithCancel(t.Context())
				var steady sync.WaitGroup
				for range tc.rivals {
					c, m := join(tc.near)
					steady.Go(func() {
						for i := 0; tc.steady(ctx, c, m, fmt.Sprint("steady", i)) == nil; i++ {
							continue
						}
					})
				}
				c, m := join(tc.far)
				for i := range 3 {
					time.Sleep(time.Duration(137*(i+1)) * time.Millisecond)
					patient, cancel := context.WithTimeout(ctx, 2*time.Second)
					assert.NoError(t, tc.once(patient, c, m, "once"))
					cancel()
				}
				stop()
				steady.Wait()
			})
		})
	}
}

func TestG5_ACachesUpdatesAndTransactionsQueueTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Put("/b/k", "")
		b.Put("/b/parent", "")
		c, m := stringMap(t, b)
		b.Store.Delay(storetest.BeforeCommit, time.Millisecond)
		var writers sync.WaitGroup
		for i, letter := range "abcdef" {
			writers.Go(func() {
				edit := appending(string(letter))
				if i%2 == 0 {
					assert.NoError(t, errOf(m.Update(t.Context(), "k", edit)))
				} else {
					assert.NoError(t, errOf(c.Txn(t.Context(), func(tx *cache.Tx) error { return m.In(tx).Update("k", edit) })))
				}
			})
			synctest.Wait()
		}
		writers.Wait()
		require.Equal(t, "abcdef", must(m.Peek("k")).Value())
		require.Zero(t, c.Stats().Conflicts)

		began := time.Now()
		for i := range 20 { // to read the same key is no reason to queue
			writers.Go(func() {
				assert.NoError(t, errOf(c.Txn(t.Context(), func(tx *cache.Tx) error {
					must(m.In(tx).Get("parent"))
					return m.In(tx).Create(fmt.Sprint(i), "")
				})))
			})
		}
		writers.Wait()
		require.Equal(t, time.Millisecond, time.Since(began))
		require.Zero(t, c.Queued())
	})
}

func TestG6_AnEventEndsTheWaitForALoadThatHangs(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		_, m := stringMap(t, b, cache.WithMaxStaleness(time.Hour))
		hanging := b.Store.Hold(storetest.BeforeRead, testbed.IsLoad)
		get := testbed.Go(func() ([]*cache.Entry[string], error) { return m.GetMany(t.Context(), "a", "b") })
		<-hanging.Reached()
		b.Put("/b/b", "second")
		b.Put("/b/a", "first")
		require.Equal(t, "first", must(get())[0].Value())
	})
}

func TestG7_NothingWithAContextWaitsForASlowCodec(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		c := open(t, b.Store)
		decoding, resume := make(chan struct{}, 2), make(chan struct{})
		slow := funcCodec{func(string, string) error { decoding <- struct{}{}; <-resume; return nil }}
		must(cache.NewMirror(t.Context(), c, "slow/", slow))
		rev := b.PutAll(map[string]string{"/b/slow/k": "", "/b/other/k": "v"})
		<-decoding

		for prefix, codec := range map[string]cache.Codec[string]{"other/": cache.String(), "slow/": slow} {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			require.ErrorIs(t, errOf(cache.NewMirror(ctx, c, prefix, codec)), context.DeadlineExceeded)
			cancel()
		}
		require.NoError(t, newMap(t, c, "", cache.String()).Close())

		// A map that is opened in the middle of a step gets that step's events.
		late := newMap(t, c, "other/", cache.String())
		next := pull(t, late.Watch(t.Context()))
		next(1)
		close(resume)
		require.Equal(t, rev, next(1)[0].Revision)
		require.Len(t, c.Stats().Collections, 2)
	})
}

func TestBrokenValuesAreChargedForTheirErrors(t *testing.T) {
	b := testbed.Memory(t)
	b.Put("/b/k", "")
	c := open(t, b.Store)
	m := newMap(t, c, "", funcCodec{func(string, string) error { return fmt.Errorf("%10000s", "is wordy") }})
	require.ErrorAs(t, errOf(m.Get(t.Context(), "k")), new(*cache.DecodeError))
	require.Greater(t, c.Stats().Bytes, int64(10_000))
}

func TestCallersThatWaitForOneRevisionEachGetTheWholeTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, b.Store)
		stuck := b.Store.Hold(storetest.BeforeBatch, nil)
		b.Put("/b/k", "")
		syncing := func() (struct{}, error) { return struct{}{}, c.Sync(t.Context()) }
		early := testbed.Go(syncing)
		time.Sleep(9 * time.Second)
		late := testbed.Go(syncing)
		time.Sleep(2 * time.Second)
		stuck.Release()
		require.ErrorIs(t, errOf(early()), cache.ErrUnavailable)
		require.NoError(t, errOf(late()))
	})
}

func TestG5_TheGapDoesNotFailAWriteWithAShortDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Put("/b/k", "")
		_, m := stringMap(t, b)
		b.Store.Delay(storetest.BeforeCommit, time.Millisecond)
		for range 60 {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
			require.NoError(t, errOf(m.Update(ctx, "k", exclaim)))
			cancel()
			time.Sleep(20 * time.Millisecond)
		}
	})
}

func TestASlowCodecDelaysNoOtherMapInItsBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Put("/b/k", "v")
		c, quick := stringMap(t, b)
		resume := make(chan struct{})
		slow := newMap(t, c, "", funcCodec{func(string, string) error { <-resume; return nil }})
		get := func(m *cache.Map[string], key string) func() (*cache.Entry[string], error) {
			defer synctest.Wait()
			return testbed.Go(func() (*cache.Entry[string], error) { return m.Get(t.Context(), key) })
		}
		for _, key := range []string{"x", "y"} { // while these are in flight, the next two share a batch
			b.Store.Hold(storetest.BeforeRead, testbed.IsLoad)
			get(quick, key)
		}
		late, early := get(slow, "k"), get(quick, "k")
		require.Equal(t, "v", must(early()).Value())
		close(resume)
		must(late())
	})
}
