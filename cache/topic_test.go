package cache_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
)

func TestATermsSubscriberHearsOnlyOfItsKeys(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		b.PutAll(map[string]string{"/b/p0": "ab", "/b/p1": "b"})
		c := open(t, b.Store)
		m := must(cache.NewMirror(t.Context(), c, "", funcCodec{func(_, v string) error {
			if v == "broken" {
				return errors.New(v)
			}
			return nil
		}}))
		byBroker := cache.NewIndex(m, letters)
		next := pull(t, byBroker.Watch(t.Context(), "a"))
		require.Equal(t, "created(p0 +ab) synced().", strings.TrimSpace(story(next(2))))
		for _, kv := range [][2]string{{"p1", "c"}, {"p1", "ac"}, {"p0", "aa"}, {"p0", "b"}, {"p1", "broken"}, {"p2", "da"}} {
			b.Put("/b/"+kv[0], kv[1])
		}
		require.Equal(t, "created(p1 +ac). updated(p0 -ab +aa). deleted(p0 -aa). deleted(p1 -ac). created(p2 +da).", strings.TrimSpace(story(next(5))))

		var terms []string
		for term, err := range byBroker.Terms() {
			terms = append(terms, fmt.Sprint(must(term, err), must(byBroker.Count(term))))
		}
		require.Equal(t, []string{"a1", "b1", "d1"}, terms)
		require.Zero(t, must(byBroker.Count("c")))
		require.Equal(t, 1, must(byBroker.Broken()))
		before := c.Snapshot()
		must(m.Delete(t.Context(), "p1"))
		require.Zero(t, must(byBroker.Broken()))
		require.Equal(t, 1, must(byBroker.At(before).Broken()))
		require.Error(t, errOf(cache.NewIndex(m, letters).At(before).Count("a")))
		for _, err := range cache.NewIndex(m, nil).Watch(t.Context(), "a") {
			require.ErrorContains(t, err, "function is nil")
		}
	})
}

func TestAMapDecodesOnlyTheKeyThatIsWatched(t *testing.T) {
	t.Parallel()
	testbed.Each(t, func(t *testing.T, b *testbed.Bed) {
		var decoded atomic.Int64
		c := open(t, b.Store)
		m := newMap(t, c, "", funcCodec{func(string, string) error { decoded.Add(1); return nil }})
		next := pull(t, m.WatchKey(t.Context(), "k"))
		next(1)
		b.PutAll(map[string]string{"/b/k": "1", "/b/k2": ""})
		b.Put("/b/j", "")
		b.Delete("/b/k")
		require.Equal(t, "created(k +1). deleted(k).", strings.TrimSpace(story(next(2))))
		require.EqualValues(t, 1, decoded.Load())
		missChanges(t, b, c, func() {})
		require.Equal(t, cache.Missed, next(1)[0].Kind)
		for _, err := range m.WatchKey(t.Context(), "") {
			require.ErrorContains(t, err, "empty")
		}
	})
}

// Subscribers take events at random times, so they fall behind, also in the middle of a step.
func TestP10_ATopicsEventsAddUpToItsPartOfTheMirror(t *testing.T) {
	for seed := range uint64(12) {
		synctest.Test(t, func(t *testing.T) {
			b, r := testbed.Memory(t), rand.New(rand.NewPCG(seed, 0))
			c := open(t, b.Store, cache.WithSubscriberBuffer([]int64{5000, 512 << 10}[seed%2]))
			m := newMirror(t, c, "d/")
			byLetter := cache.NewIndex(m, letters)
			permits := make(chan struct{})
			fold := func(events iter.Seq2[cache.Event[string], error]) map[string]*cache.Entry[string] {
				state := map[string]*cache.Entry[string]{}
				go func() {
					for ev, err := range events {
						if <-permits; err == nil && ev.Kind != cache.Synced {
							assert.Same(t, state[ev.Key], ev.Old)
							assert.Equal(t, ev.Kind == cache.Updated, ev.Old != nil && ev.New != nil && ev.Old.Created() == ev.New.Created())
							if state[ev.Key] = ev.New; ev.New == nil {
								delete(state, ev.Key)
							}
						}
					}
				}()
				return state
			}
			byTerm, byKey := fold(byLetter.Watch(context.Background(), "a")), fold(m.WatchKey(context.Background(), "0"))
			write := func() {
				for range 1 + r.IntN(6) {
					if key := fmt.Sprint("/b/d/", r.IntN(4)); r.IntN(4) == 0 {
						b.Delete(key)
					} else {
						b.Put(key, []string{"a", "ab", "b", "", "a" + strings.Repeat("b", 30_000)}[r.IntN(5)])
					}
				}
			}
			for range 15 {
				if r.IntN(5) == 0 {
					missChanges(t, b, c, write)
				} else {
					pileUp(t, b, c, write)
				}
				for range r.IntN(6) {
					select {
					case permits <- struct{}{}:
					default:
					}
					synctest.Wait()
				}
			}
			close(permits)
			synctest.Wait()
			want := map[string]*cache.Entry[string]{}
			for e, err := range byLetter.Find("a") {
				want[must(e, err).Key()] = e
			}
			require.True(t, maps.Equal(want, byTerm))
			e, _ := m.Peek("0")
			require.Same(t, e, byKey["0"])
			require.LessOrEqual(t, len(byKey), 1)
		})
	}
}
