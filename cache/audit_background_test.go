package cache_test

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"math/rand/v2"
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

// bound is the default staleness bound, and so the time between two slices of the audit.
const bound = 10 * time.Second

// dropping returns a store whose watches lose the events of the keys that end in "lost".
func dropping(st store.Store) store.Store {
	return testbed.Lying(st, func(ev *store.Event) bool { return !strings.HasSuffix(ev.Key, "lost") })
}

func TestP6_ADroppedEventIsRepairedWithNoCall(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.Put("/b/deleted-lost", "old")
		b.Put("/b/same", "old")
		b.Put("/b/updated-lost", "old")
		c := open(t, dropping(b.Store), cache.WithMaxStaleness(100*time.Millisecond))
		m := newMirror(t, c, "")
		session := must(c.NewSession(t.Context(), time.Minute))
		next := pull(t, m.Watch(t.Context()))
		next(4)

		b.Delete("/b/deleted-lost")
		require.Equal(t, "deleted(deleted-lost -old).", story(next(1)))
		b.Put("/b/updated-lost", "new")
		require.Equal(t, "updated(updated-lost -old +new).", story(next(1)))
		b.Put("/b/created-lost", "new")
		require.Equal(t, "created(created-lost +new).", story(next(1)))

		require.Equal(t, map[string]string{"created-lost": "new", "same": "old", "updated-lost": "new"}, held(c, m))
		require.EqualValues(t, 3, c.Stats().Mismatched)
		require.Zero(t, c.Stats().Restores)
		require.NoError(t, session.Context().Err())
	})
}

// A sliceMeter records the reads of past revisions, which only audits make in a cache that is open.
type sliceMeter struct {
	store.Store
	ignoreBounds               bool // as a store that was written before they were
	reads, mostKeys, mostBytes atomic.Int64
}

func (s *sliceMeter) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	if s.ignoreBounds {
		req.From, req.To = "", ""
	}
	if req.Revision == 0 {
		return s.Store.Read(ctx, req)
	}
	return func(yield func(store.Page, error) bool) {
		s.reads.Add(1)
		var keys, bytes int64
		for page, err := range s.Store.Read(ctx, req) {
			for _, kv := range page.KVs {
				keys, bytes = keys+1, bytes+int64(len(kv.Key)+len(kv.Value))
			}
			s.mostKeys.Store(max(s.mostKeys.Load(), keys))
			s.mostBytes.Store(max(s.mostBytes.Load(), bytes))
			if !yield(page, err) {
				return
			}
		}
	}
}

func TestTheAuditGetsRoundWithOneSmallReadInEachBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 3000
		b := testbed.Memory(t)
		b.Fill(n, numbered)
		b.Fill(20, func(i int) (string, string) { return fmt.Sprint("/b/large/", i), strings.Repeat("x", 100<<10) })
		meter := &sliceMeter{Store: b.Store}
		c := open(t, meter)
		newMirror(t, c, "")
		newMap(t, c, "unused/", cache.String())
		keys := []string{"absent"}
		for i := range n {
			keys = append(keys, fmt.Sprintf("k%04d", i))
		}
		must(newMap(t, c, "", cache.String()).GetMany(t.Context(), keys...))
		newMirror(t, c, "", cache.WithOnlyKey("absent"))
		meter.reads.Store(0)
		meter.mostKeys.Store(0)
		meter.mostBytes.Store(0)

		const everyKey = (n + 20) + (n + 1) + 1
		bounds := 0
		for time.Sleep(bound / 2); c.Stats().Audited < everyKey; bounds++ {
			require.EqualValues(t, bounds, meter.reads.Load())
			time.Sleep(bound)
		}
		require.EqualValues(t, everyKey, c.Stats().Audited, "each key once")
		require.Less(t, bounds, 50)
		require.LessOrEqual(t, meter.mostKeys.Load(), int64(256))
		require.LessOrEqual(t, meter.mostBytes.Load(), int64(256<<10))
		require.Empty(t, c.Stats().Transitions)
	})
}

func TestTheAuditFindsALostEventWhereverItIs(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			random, b := rand.New(rand.NewPCG(seed, 0)), testbed.Memory(t)
			n := []int{1, 255, 256, 257, 1200}[random.IntN(5)]
			b.Fill(n, numbered)
			key := []string{"!", "~", fmt.Sprintf("k%04d", random.IntN(n+1))}[random.IntN(3)] + "lost"
			change := random.IntN(3)
			if change > 0 {
				b.Put("/b/"+key, "old")
			}
			book, logging := newLogbook()
			c := open(t, dropping(&sliceMeter{Store: b.Store, ignoreBounds: seed%4 == 0}), logging)
			var peek func(string) (*cache.Entry[string], error)
			switch random.IntN(4) {
			case 0:
				peek = newMirror(t, c, "").Peek
			case 1:
				peek = newMirror(t, c, "", cache.WithKeyFilter(func(key string) bool { return strings.HasSuffix(key, "t") })).Peek
			case 2:
				peek = newMirror(t, c, "", cache.WithOnlyKey(key)).Peek
			default:
				m := newMap(t, c, "", cache.String())
				keys := []string{key}
				for i := range n {
					keys = append(keys, fmt.Sprintf("k%04d", i))
				}
				must(m.GetMany(t.Context(), keys...))
				peek = func(key string) (*cache.Entry[string], error) { return m.Get(t.Context(), key) }
			}
			time.Sleep(time.Duration(random.IntN(10)) * bound)

			if change == 2 {
				b.Delete("/b/" + key)
			} else {
				b.Put("/b/"+key, "new")
			}
			if random.IntN(2) == 0 {
				require.NoError(t, c.Sync(t.Context()))
				b.Compact(b.Revision())
			}
			time.Sleep(12 * bound)
			if e, err := peek(key); change == 2 {
				require.ErrorIs(t, err, cache.ErrNotFound, seed)
			} else {
				require.Equal(t, "new", must(e, err).Value(), seed)
			}
			stats := c.Stats()
			require.Equal(t, []uint64{1, 1, 0}, []uint64{stats.Mismatched, stats.Reloads, stats.Restores}, seed)
			record := <-book
			require.Equal(t, "cache differs from the store", record.Message)
			require.Equal(t, slog.LevelError, record.Level)
			require.ErrorContains(t, stats.Transitions[0].Cause, key)
		})
	}
}

func TestGrowthDoesNotKeepTheAuditFromOlderKeys(t *testing.T) {
	for name, grow := range map[string]func(*testing.T, *testbed.Bed, *cache.Cache, int){
		"keys": func(_ *testing.T, b *testbed.Bed, _ *cache.Cache, round int) {
			b.Fill(600, func(i int) (string, string) { return fmt.Sprintf("/b/log/%03d-%03d", round, i), "" })
		},
		"collections": func(t *testing.T, _ *testbed.Bed, c *cache.Cache, _ int) {
			newMirror(t, c, "empty/")
			newMirror(t, c, "empty/")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := testbed.Memory(t)
				b.Put("/b/z-lost", "old")
				c := open(t, dropping(b.Store))
				m := newMirror(t, c, "")
				time.Sleep(bound / 2)
				for round := range 20 {
					grow(t, b, c, round)
					time.Sleep(bound)
					if round == 1 {
						b.Put("/b/z-lost", "new")
					}
				}
				require.Equal(t, "new", must(m.Peek("z-lost")).Value())
			})
		})
	}
}

// A swappedStore gives reads and new watches to another store, once that is set. The cache's
// timers make such calls, so nothing else orders them after the swap.
type swappedStore struct {
	store.Store
	other atomic.Pointer[store.Store]
}

func (s *swappedStore) current() store.Store { return *cmp.Or(s.other.Load(), &s.Store) }

func (s *swappedStore) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	return s.current().Read(ctx, req)
}

func (s *swappedStore) Watch(ctx context.Context, req store.WatchRequest) (store.Watcher, error) {
	return s.current().Watch(ctx, req)
}

// The store is swapped for one that has the same revision, and the watch goes on.
func TestE7_TheAuditNoticesARestoreThatNothingElseCan(t *testing.T) {
	const idle = "/elsewhere="
	for name, tc := range map[string]struct {
		now   []string
		want  string // empty if the key is absent
		knows bool   // the store says that it has lost the revision of the cache's version
	}{
		"another value at the same revision": {[]string{"/b/k=first", "/b/k=other", idle}, "other", false},
		"an older version":                   {[]string{"/b/k=first", idle, idle}, "first", false},
		"a newer version":                    {[]string{"/b/k=first", idle, "/b/k=other"}, "other", false},
		"a lost key":                         {[]string{idle, idle, idle}, "", false},
		"a revision that the store disowns":  {[]string{"/b/k=first", idle, "/b/k=other"}, "other", true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				st := &swappedStore{Store: history(3, "/b/k=first", "/b/k=lost", idle)}
				c := open(t, &switchedStore{Store: st})
				m := newMirror(t, c, "")
				old := must(m.Peek("k"))
				synctest.Wait()
				st.other.Store(new(history(3, tc.now...)))
				if tc.knows {
					st.other.Store(new(store.Store(disowningStore{st.current(), old.Modified()})))
				}
				if tc.want == "first" { // so that only the versions can show it
					compacted(st.current(), c.Revision())
				}
				time.Sleep(2 * bound)
				require.Equal(t, tc.want, held(c, m)["k"])
				require.EqualValues(t, 1, c.Stats().Restores)
				require.ErrorIs(t, errOf(m.Put(t.Context(), "k", "", cache.IfUnchanged(old))), cache.ErrRestored)
			})
		})
	}
}

// A disowningStore fails reads at one revision, as PostgreSQL does for those that a restore has lost.
type disowningStore struct {
	store.Store
	lost store.Revision
}

func (s disowningStore) Read(ctx context.Context, req store.ReadRequest) iter.Seq2[store.Page, error] {
	if req.Revision == s.lost {
		return func(yield func(store.Page, error) bool) { yield(store.Page{}, store.ErrRestored) }
	}
	return s.Store.Read(ctx, req)
}

func compacted(st store.Store, rev store.Revision) store.Store {
	must(0, st.(*memory.Store).Compact(rev))
	return st
}

func TestW11_AnAuditThatMeetsAStrangerFirstDeletesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		swapped := &swappedStore{Store: history(5, "/elsewhere=")}
		st := &switchedStore{Store: swapped, batches: make(chan store.Batch, 1)}
		c := open(t, st)
		m := newMirror(t, c, "")
		deletions := countDeletions(t, m)
		synctest.Wait()
		swapped.other.Store(new(compacted(busy(), c.Revision())))
		audit := testbed.Go(func() (cache.AuditReport, error) { return c.Audit(t.Context()) })
		time.Sleep(time.Second)
		st.batches <- store.Batch{Revision: c.Revision(), Unproven: true}
		require.ErrorIs(t, errOf(audit()), cache.ErrStale)
		requireRefused(t, c, m, 5)
		require.Zero(t, deletions())
	})
}

func TestAuditsThatFindTheSameFaultRepairItOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, dropping(b.Store))
		m := newMirror(t, c, "")
		b.Put("/b/lost", "new")
		require.NoError(t, c.Sync(t.Context()))

		read := b.Store.Hold(storetest.AfterRead, nil)
		slow := testbed.Go(func() (cache.AuditReport, error) { return c.Audit(t.Context()) })
		<-read.Reached()
		require.Equal(t, 1, must(c.Audit(t.Context())).Mismatched)
		require.Equal(t, "new", must(m.Peek("lost")).Value())
		read.Release()
		require.Zero(t, must(slow()).Mismatched)
		require.Equal(t, []uint64{1, 1}, []uint64{c.Stats().Mismatched, c.Stats().Reloads})
	})
}

func TestAnAuditThatCannotRepairSaysWhatItFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, dropping(b.Store))
		m := newMirror(t, c, "")
		b.Put("/b/lost", "new")
		require.NoError(t, c.Sync(t.Context()))
		reload := b.Store.Hold(storetest.BeforeWatch, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		report, err := c.Audit(ctx)
		require.ErrorContains(t, err, "not repaired yet")
		require.Equal(t, 1, report.Mismatched)
		reload.Release()
		time.Sleep(time.Second)
		require.Equal(t, "new", must(m.Peek("lost")).Value())
	})
}

func TestTheBackgroundAuditRunsNoCodec(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Put("/b/k", "")
		c := open(t, b.Store)
		var calls atomic.Int64
		must(cache.NewMirror(t.Context(), c, "", funcCodec{func(string, string) error { calls.Add(1); return nil }}))
		time.Sleep(3*bound + bound/2)
		require.EqualValues(t, 3, c.Stats().Audited)
		require.EqualValues(t, 1, calls.Load())
	})
}

func TestWithoutBackgroundAuditNothingIsAudited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Put("/b/k", "")
		c := open(t, b.Store, cache.WithoutBackgroundAudit())
		newMirror(t, c, "")
		time.Sleep(3 * bound)
		require.Zero(t, c.Stats().Audited)
	})
}

func TestAWriteThatMeetsALostEventDoesNotWaitForTheRound(t *testing.T) {
	type collection interface {
		Get(context.Context, string) (*cache.Entry[string], error)
		Upsert(context.Context, string, func(string, bool) (string, error), ...cache.WriteOption) (*cache.Entry[string], error)
		GetOrCreate(context.Context, string, string, ...cache.WriteOption) (*cache.Entry[string], bool, error)
	}
	for _, mirror := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b := testbed.Memory(t)
			c := open(t, dropping(b.Store))
			newMirror(t, c, "", cache.WithKeyFilter(func(string) bool { return false }))
			m := newMap(t, c, "", cache.String())
			var col collection = m
			if mirror {
				col = newMirror(t, c, "")
			}
			ctx, cancel := context.WithTimeout(t.Context(), bound/2)
			defer cancel()

			_, _ = col.Get(ctx, "lost")
			b.Put("/b/lost", "1")
			e, created, err := col.GetOrCreate(ctx, "lost", "mine")
			require.Equal(t, "1", must(e, err).Value())
			require.False(t, created)

			b.Put("/b/lost", "10")
			require.Equal(t, "11", must(col.Upsert(ctx, "lost", addOne)).Value())

			_, _ = m.Get(ctx, "lost")
			b.Delete("/b/lost")
			must(c.Txn(ctx, func(tx *cache.Tx) error { return m.In(tx).Upsert("lost", addOne) }))
			require.Equal(t, "1", string(b.Dump("/b/")["/b/lost"].Value))
			require.Zero(t, c.Stats().Restores)
		})
	}
}

func TestConflictsAddNoReadsToTheAuditOfAHealthyCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		b.Fill(10, numbered)
		meter := &sliceMeter{Store: b.Store}
		c := open(t, meter)
		m := newMirror(t, c, "")
		meter.reads.Store(0)
		began := time.Now()
		for range 100 { // the key is gone again by the time that the cache hears of the conflict
			b.Put("/b/lock", "")
			answer := b.Store.Hold(storetest.AfterCommit, nil)
			create := testbed.Go(func() (*cache.Entry[string], error) { return m.Create(t.Context(), "lock", "") })
			<-answer.Reached()
			b.Delete("/b/lock")
			synctest.Wait()
			answer.Release()
			require.ErrorIs(t, errOf(create()), cache.ErrExists)
			synctest.Wait()
			require.LessOrEqual(t, meter.reads.Load(), int64(time.Since(began)/bound)+1, "only the next slice's read is made early")
			time.Sleep(bound / 10)
		}
		require.Greater(t, c.Stats().Audited, uint64(30), "the round goes on")
		require.Empty(t, c.Stats().Transitions)
	})
}
