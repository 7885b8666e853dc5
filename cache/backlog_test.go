package cache_test

import (
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// pileUp stops the cache in the middle of a step while write runs, so that all that
// write does is applied as one backlog. It needs a synctest bubble.
func pileUp(t *testing.T, b *testbed.Bed, c *cache.Cache, write func()) {
	resume := make(chan struct{})
	m := must(cache.NewMirror(t.Context(), c, "stall/", funcCodec{func(string, string) error { <-resume; return nil }}))
	b.Put("/b/stall/k", "")
	synctest.Wait()
	write()
	b.Delete("/b/stall/k")
	synctest.Wait()
	close(resume)
	synctest.Wait()
	require.NoError(t, m.Close())
}

func letters(e *cache.Entry[string]) []string { return strings.Split(e.Value(), "") }

func contents(entries iter.Seq2[*cache.Entry[string], error]) map[string]string {
	all := map[string]string{}
	for e, err := range entries {
		all[must(e, err).Key()] = e.Value()
	}
	return all
}

// A backlog is one step for readers, and each of its transactions for subscribers.
func TestP10_SubscribersGetEachTransactionOfABacklog(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			b, ctx, r := testbed.Memory(t), t.Context(), rand.New(rand.NewPCG(seed, 0))
			c := open(t, b.Store)
			mirror, other, lazy := newMirror(t, c, "d/"), newMirror(t, c, "d/x"+"/"), newMap(t, c, "d/", cache.String())
			byLetter := cache.NewIndex(mirror, letters)
			must(lazy.GetMany(ctx, "0", "1", "x/0"))
			changes, mirrorEvents, mapEvents := pull(t, c.Watch(ctx, mirror, other)), pull(t, mirror.Watch(ctx)), pull(t, lazy.Watch(ctx))
			changes(1)
			mirrorEvents(1)
			mapEvents(1)

			type commit struct {
				rev    cache.Revision
				state  map[string]string
				events map[string]cache.EventKind
			}
			var history []commit
			state := map[string]string{}
			pileUp(t, b, c, func() {
				for range 40 {
					var txn store.Txn
					events := map[string]cache.EventKind{}
					for _, i := range r.Perm(6)[:1+r.IntN(3)] {
						key := []string{"0", "1", "2", "3", "x/0", "x/1"}[i]
						if _, exists := state[key]; exists && r.IntN(3) == 0 {
							delete(state, key)
							txn.Deletes, events[key] = append(txn.Deletes, store.Range{Key: "/b/d/" + key}), cache.Deleted
						} else {
							state[key], events[key] = "abcabc"[r.IntN(3):3+r.IntN(3)], map[bool]cache.EventKind{true: cache.Updated, false: cache.Created}[exists]
							txn.Puts = append(txn.Puts, store.Put{Key: "/b/d/" + key, Value: []byte(state[key])})
						}
					}
					history = append(history, commit{b.Commit(txn), maps.Clone(state), events})
				}
			})

			for _, want := range history {
				change := changes(1)[0]
				require.Equal(t, want.rev, change.Revision())
				require.Equal(t, want.state, contents(mirror.At(change.Snapshot()).All()))
				require.Len(t, contents(mirror.At(change.Snapshot()).Prefix("x/")), must(other.At(change.Snapshot()).Len()))
				withA := maps.Clone(want.state)
				maps.DeleteFunc(withA, func(_, v string) bool { return !strings.Contains(v, "a") })
				require.Equal(t, withA, contents(byLetter.At(change.Snapshot()).Find("a")))
				for _, events := range [][]cache.Event[string]{slices.Collect(mirror.Events(change)), mirrorEvents(len(want.events)), mapEvents(len(want.events))} {
					got := map[string]cache.EventKind{}
					for i, ev := range events {
						require.Equal(t, want.rev, ev.Revision)
						require.Equal(t, i == len(events)-1, ev.Last)
						got[ev.Key] = ev.Kind
					}
					require.Equal(t, want.events, got)
				}
			}
			require.Zero(t, must(c.Audit(ctx)).Mismatched)
		})
	}
}

func TestP10_ASubscriberThatFallsBehindInTheMiddleOfAStepMissesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, b.Store, cache.WithSubscriberBuffer(1<<20))
		m := newMirror(t, c, "d/")
		next := pull(t, m.Watch(t.Context()))
		next(1)
		pileUp(t, b, c, func() {
			for i := range 4 {
				b.Put(fmt.Sprint("/b/d/", i), "")
			}
		})
		require.Equal(t, "0", next(1)[0].Key)
		b.Put("/b/d/0", strings.Repeat("v", 1<<20))
		b.Delete("/b/d/1")
		synctest.Wait()
		var got []string
		for _, ev := range next(5) {
			got = append(got, fmt.Sprint(ev.Kind, " ", ev.Key))
		}
		require.Equal(t, []string{"created 1", "created 2", "created 3", "updated 0", "deleted 1"}, got)
	})
}

func TestAMapDecodesOnlyTheLastVersionInABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, b.Store)
		var decoded atomic.Int64
		m := newMap(t, c, "", funcCodec{func(string, string) error { decoded.Add(1); return nil }})
		require.ErrorIs(t, errOf(m.Get(t.Context(), "k")), cache.ErrNotFound)
		pileUp(t, b, c, func() {
			for i := range 100 {
				b.Put("/b/k", fmt.Sprint(i))
			}
		})
		require.Equal(t, "99", must(m.Peek("k")).Value())
		require.EqualValues(t, 1, decoded.Load())
	})
}

func TestP9_ReadingAheadIsBoundedInBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		c := open(t, b.Store)
		pileUp(t, b, c, func() {
			before := b.Store.Count(storetest.BeforeBatch)
			for range 40 {
				b.Put("/b/k", strings.Repeat("v", 512<<10))
			}
			synctest.Wait()
			require.Equal(t, 8, b.Store.Count(storetest.BeforeBatch)-before)
		})
		require.Equal(t, b.Revision(), c.Revision())
	})
}

// The follower sizes a step by its events, which say nothing of old values or of terms.
func TestP10_ASubscriberThatKeepsUpGetsEachTransactionOfAHeavyBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := testbed.Memory(t)
		keys := []string{"0", "1", "2", "3", "4", "5"}
		for _, key := range keys {
			b.Put("/b/d/"+key, strings.Repeat("v", 100<<10))
		}
		c := open(t, b.Store, cache.WithSubscriberBuffer(1<<20))
		mirror, lazy := newMirror(t, c, "d/"), newMap(t, c, "d/", cache.String())
		must(lazy.GetMany(t.Context(), keys...))
		mirrorEvents, mapEvents := pull(t, mirror.Watch(t.Context())), pull(t, lazy.Watch(t.Context()))
		mirrorEvents(len(keys) + 1)
		mapEvents(1)
		var revisions []cache.Revision
		pileUp(t, b, c, func() {
			for _, key := range keys {
				revisions = append(revisions, b.Put("/b/d/"+key, "small"))
			}
		})
		for _, rev := range revisions {
			for _, ev := range []cache.Event[string]{mapEvents(1)[0], mirrorEvents(1)[0]} {
				require.Equal(t, cache.Updated, ev.Kind)
				require.Equal(t, rev, ev.Revision)
			}
		}
	})
}
