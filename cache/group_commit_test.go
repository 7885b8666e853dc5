package cache_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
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

// inOneGroup runs writes so that they all wait, in order, for the same commit. It needs
// a bubble of testing/synctest. meanwhile runs while they wait.
func inOneGroup(t *testing.T, b *testbed.Bed, m *cache.Map[string], meanwhile func(), writes ...func()) {
	t.Helper()
	var ahead, all sync.WaitGroup
	var gates []*storetest.Gate
	for _, key := range []string{"ahead/1", "ahead/2"} {
		gates = append(gates, b.Store.Hold(storetest.BeforeCommit, putsKey("/b/"+key)))
		ahead.Go(func() { assert.NoError(t, errOf(m.Put(t.Context(), key, ""))) })
	}
	for _, write := range writes {
		synctest.Wait()
		all.Go(write)
	}
	synctest.Wait()
	meanwhile()
	gates[0].Release()
	all.Wait()
	gates[1].Release()
	ahead.Wait()
}

func TestGroupedWritesOfEveryKindShareOneRevision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		old := b.PutAll(map[string]string{"/b/put": "", "/b/update": "", "/b/delete": "", "/b/same": ""})
		c := open(t, b.Store)
		m, s := newMap(t, c, "", cache.String(), cache.WithGroupCommit()), must(c.NewSession(ctx, time.Minute))
		var entries [4]*cache.Entry[string]
		var deleted store.Revision
		inOneGroup(t, b, m, func() {},
			func() { entries[0] = must(m.Put(ctx, "put", "1")) },
			func() { entries[1] = must(m.Update(ctx, "update", exclaim)) },
			func() { entries[2] = must(m.Put(ctx, "new", "2", m.IfPresent("same"))) },
			func() { entries[3] = must(m.Create(ctx, "bound", "3", cache.WithSession(s))) },
			func() { deleted = must(m.Delete(ctx, "delete")) },
			func() { assert.Equal(t, old, must(m.Update(ctx, "same", appending(""))).Modified()) },
		)
		stored := b.Dump("/b/")
		for _, e := range entries {
			got := store.KeyValue{Key: "/b/" + e.Key(), Value: []byte(e.Value()), Created: e.Created(), Modified: e.Modified(), Lease: e.Session()}
			require.Equal(t, stored[got.Key], got)
			require.Equal(t, deleted, e.Modified())
			require.Equal(t, e.Value(), must(m.Peek(e.Key())).Value())
		}
		require.ErrorIs(t, errOf(m.Peek("delete")), cache.ErrNotFound)
		require.EqualValues(t, 3, c.Stats().Commits)
	})
}

func TestOneGroupedWritesFailureIsNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		b.PutAll(map[string]string{"/b/exists": "", "/b/raced": "old"})
		c := open(t, b.Store)
		m, cause := newMap(t, c, "", cache.String(), cache.WithGroupCommit()), errors.New("cause")
		live, revoked, closed := must(c.NewSession(ctx, time.Hour)), must(c.NewSession(ctx, time.Hour)), must(c.NewSession(ctx, time.Hour))
		cancelled, cancel := context.WithCancel(ctx)
		var writes []func()
		expect := func(want error, write func() error) {
			fine := fmt.Sprint("fine/", len(writes))
			writes = append(writes,
				func() { assert.ErrorIs(t, write(), want) },
				func() { assert.NoError(t, errOf(m.Create(ctx, fine, "", cache.WithSession(live)))) })
		}
		expect(cache.ErrExists, func() error { return errOf(m.Create(ctx, "exists", "")) })
		expect(cache.ErrNotFound, func() error { return errOf(m.Delete(ctx, "absent")) })
		expect(cause, func() error { return errOf(m.Put(ctx, "no/guarded", "", m.IfPresent("absent2").WithCause(cause))) })
		expect(cache.ErrSessionLost, func() error { return errOf(m.Put(ctx, "no/revoked", "", cache.WithSession(revoked))) })
		expect(cache.ErrClosed, func() error { return errOf(m.Put(ctx, "no/closed", "", cache.WithSession(closed))) })
		expect(context.Canceled, func() error { return errOf(m.Put(cancelled, "no/cancelled", "")) })
		expect(nil, func() error { return errOf(m.Update(ctx, "raced", exclaim)) })
		expect(cache.ErrTooLarge, func() error { return errOf(m.Put(ctx, "no/large", strings.Repeat("x", c.Limits().MaxBytes))) })
		inOneGroup(t, b, m, func() {
			must(b.Direct.Lease(ctx, store.LeaseRequest{Op: store.Revoke, ID: revoked.ID()}))
			require.NoError(t, closed.Close())
			cancel()
			b.Put("/b/raced", "new")
		}, writes...)
		require.Len(t, b.Dump("/b/fine/"), len(writes)/2)
		require.Empty(t, b.Dump("/b/no/"))
		require.Equal(t, "new!", must(m.Peek("raced")).Value())
		require.NoError(t, live.Err())
		require.ErrorIs(t, revoked.Err(), cache.ErrSessionLost)
	})
}

func TestGroupedWritersLoseNoUpdate(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		const writers, rounds = 48, 5
		var all sync.WaitGroup
		for range 2 { // caches, which conflict with each other
			m := newMirror(t, open(t, b.Store), "", cache.WithGroupCommit())
			for i := range writers {
				all.Go(func() {
					for range rounds {
						e := must(m.Upsert(t.Context(), fmt.Sprint(i/2), addOne))
						assert.GreaterOrEqual(t, must(m.Peek(e.Key())).Modified(), e.Modified())
					}
				})
			}
		}
		all.Wait()
		stored := b.Dump("/b/")
		require.Len(t, stored, writers/2)
		for key, kv := range stored {
			require.Equal(t, fmt.Sprint(4*rounds), string(kv.Value), key)
		}
	})
}

// The store serves one request at a time, in order, so that whatever is sent behind many
// commits waits for them all. Those of 10,000 callers take 50 s, or 10 s in groups.
func TestTenThousandWritersLoseNoSessionAndLeaveNoCacheStale(t *testing.T) {
	const crowd = 10_000
	for name, opts := range map[string][]cache.CollectionOption{"alone": nil, "grouped": {cache.WithGroupCommit()}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, ctx, busy := testbed.Memory(t), t.Context(), make(chan struct{}, 1)
				b.Store.Intercept(func(_ context.Context, call storetest.Call) error {
					if call.Point == storetest.BeforeCommit || call.Point == storetest.BeforeRead || call.Point == storetest.BeforeLease {
						busy <- struct{}{}
						time.Sleep(time.Duration(4+len(call.Txn.Puts)) * time.Millisecond)
						<-busy
					}
					return nil
				})
				c, other := open(t, b.Store, cache.WithMaxStaleness(3*time.Second)), open(t, b.Store, cache.WithMaxStaleness(3*time.Second))
				m, s := newMap(t, c, "", cache.String(), opts...), must(c.NewSession(ctx, 3*time.Second))
				var writers sync.WaitGroup
				for _, key := range numberedKeys(crowd) {
					writers.Go(func() { assert.NoError(t, errOf(m.Put(ctx, key, "", cache.WithSession(s)))) })
				}
				synctest.Wait()
				began := time.Now()
				require.ErrorIs(t, errOf(m.Get(ctx, "absent")), cache.ErrNotFound)
				require.Less(t, time.Since(began), time.Second, "a miss, by the bubble's clock")
				writers.Wait()
				require.NoError(t, s.Err())
				require.Empty(t, c.Stats().Transitions)
				require.Empty(t, other.Stats().Transitions)
				require.Len(t, b.Dump("/b/"), crowd)
			})
		})
	}
}

func TestACrowdOfWritersLosesNoSessionOnEtcd(t *testing.T) {
	b, ctx := testbed.Etcd(t), t.Context()
	c, keys := open(t, b.Store), numberedKeys(testbed.Size(500, 10_000))
	s := must(c.NewSession(ctx, 10*time.Second))
	for _, m := range []*cache.Map[string]{newMap(t, c, "alone/", cache.String()), newMap(t, c, "grouped/", cache.String(), cache.WithGroupCommit())} {
		var writers sync.WaitGroup
		for _, key := range keys {
			writers.Go(func() { assert.NoError(t, errOf(m.Upsert(ctx, key, addOne, cache.WithSession(s)))) })
		}
		writers.Wait()
	}
	require.NoError(t, s.Err())
	require.Empty(t, c.Stats().Transitions)
	require.Len(t, b.Dump("/b/"), 2*len(keys))
}

// Each commit takes 100 ms. A grouped write comes before 2,000 plain ones.
func TestAGroupedWriteKeepsItsPlaceInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := testbed.Memory(t), t.Context()
		c := open(t, b.Store)
		plain, grouped := newMap(t, c, "p/", cache.String()), newMap(t, c, "g/", cache.String(), cache.WithGroupCommit())
		b.Store.Delay(storetest.BeforeCommit, 100*time.Millisecond)
		var all sync.WaitGroup
		for i := range 3 {
			all.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				assert.NoError(t, errOf(grouped.Put(ctx, fmt.Sprint(i), "")), "write number %d of 2,003", i+1)
			})
			synctest.Wait()
		}
		for i := range 2000 {
			all.Go(func() { must(plain.Put(ctx, fmt.Sprint(i), "")) })
		}
		all.Wait()
	})
}

// The store is healthy but for one lost reply. The line is longer than the cache's timeout.
func TestOneLostReplyFailsNoWriteThatIsWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		_, m := stringMap(t, b)
		b.Store.Delay(storetest.BeforeCommit, 100*time.Millisecond)
		var all sync.WaitGroup
		errs := make([]error, 10_000)
		for i := range errs {
			all.Go(func() { _, errs[i] = m.Put(t.Context(), fmt.Sprint(i), "") })
		}
		time.Sleep(11 * time.Second)
		b.Store.Drop(storetest.AfterCommit, func(storetest.Call) bool { return true })
		all.Wait()
		errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
		require.Len(t, errs, 1)
	})
}

func TestQueuedWritesHeedARestoreOrARefusal(t *testing.T) {
	for _, empty := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			mem, ctx := memory.New(), t.Context()
			backup := mem.Backup()
			st := storetest.Wrap(mem)
			c := open(t, st)
			m := newMap(t, c, "", cache.String(), cache.WithGroupCommit())
			must(m.Put(ctx, "k", "old"))
			if !empty {
				backup = mem.Backup()
			}
			e, s := must(m.Put(ctx, "k", "lost")), must(c.NewSession(ctx, time.Minute))
			var all sync.WaitGroup
			var gates []*storetest.Gate
			for _, key := range []string{"1", "2"} {
				gates = append(gates, st.Hold(storetest.AfterCommit, putsKey("/b/"+key)))
				all.Go(func() { _, _ = m.Put(ctx, key, "") })
			}
			synctest.Wait()
			var errs [4]error
			all.Go(func() { _, errs[0] = m.Put(ctx, "guarded", "", cache.IfAlive(e)) })
			all.Go(func() { _, errs[1] = m.Put(ctx, "bound", "", cache.WithSession(s)) })
			all.Go(func() { _, errs[2] = m.Update(ctx, "k", exclaim) })
			all.Go(func() { _, errs[3] = m.Put(ctx, "plain", "") })
			synctest.Wait()
			mem.Restore(backup)
			time.Sleep(5 * time.Second)
			gates[0].Release()
			gates[1].Release()
			all.Wait()
			if empty {
				for _, err := range errs {
					assert.ErrorIs(t, err, cache.ErrStale)
				}
				return
			}
			assert.ErrorIs(t, errs[0], cache.ErrRestored)
			assert.ErrorIs(t, errs[1], cache.ErrSessionLost)
			assert.NoError(t, errors.Join(errs[2:]...))
			assert.Equal(t, "old!", must(m.Get(ctx, "k")).Value())
		})
	}
}
