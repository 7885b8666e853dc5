package race_test

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
)

// A restarter runs one cache after another on one checkpoint directory.
type restarter struct {
	t   *testing.T
	b   *testbed.Bed
	r   *rand.Rand
	dir string

	c        *cache.Cache
	followed []*followed
	// states has the store's state at each revision of every history that it has had.
	states   map[store.Revision][]map[string]store.KeyValue
	restores []func()
	counts   map[string]int
}

// A followed is a mirror, and what its subscriber's events add up to.
type followed struct {
	prefix, endings string // it has the keys that end in one of those characters
	mirror          *cache.Mirror[string]
	folded          map[string]version
	err             error
}

func (f *followed) of(state map[string]store.KeyValue) map[string]version {
	want := map[string]version{}
	for key, kv := range state {
		if key, ok := strings.CutPrefix(key, "/b/"+f.prefix); ok && strings.ContainsAny(key[len(key)-1:], f.endings) {
			want[key] = version{string(kv.Value), kv.Created, kv.Modified}
		}
	}
	return want
}

func versions(entries iter.Seq2[*cache.Entry[string], error]) map[string]version {
	all := map[string]version{}
	for e, err := range entries {
		all[must(e, err).Key()] = versionOf(e)
	}
	return all
}

func (x *restarter) record() {
	rev := x.b.Revision()
	x.states[rev] = append(x.states[rev], x.b.Dump("/b/"))
}

func (x *restarter) write() {
	key := fmt.Sprintf("/b/%s/%03d", []string{"large", "small"}[x.r.IntN(2)], x.r.IntN(8))
	if x.r.IntN(3) == 0 {
		x.b.Delete(key)
	} else {
		x.b.Put(key, fmt.Sprint(x.r.Int()))
	}
	x.record()
}

func (x *restarter) restart(offline bool) {
	if x.c != nil {
		require.NoError(x.t, x.c.Close())
	}
	for range x.r.IntN(4) {
		x.disturb()
	}
	if x.b.Store.Heal(); offline {
		x.b.Store.Cut()
	}
	x.c, x.followed = open(x.t, x.b.Store, cache.WithCheckpoint(x.dir), cache.WithOfflineStart(time.Second)), nil
	for _, prefix := range []string{"large/", "small/", "small/"} {
		if x.r.IntN(6) > 0 {
			x.follow(prefix, []string{"0123456789", "0123456789", "0123456789", "012345678", "123456789"}[x.r.IntN(5)], offline)
		}
	}
}

func (x *restarter) follow(prefix, endings string, offline bool) {
	filter := cache.WithKeyFilter(func(key string) bool { return strings.ContainsAny(key[len(key)-1:], endings) })
	m, err := cache.NewMirror(x.t.Context(), x.c, prefix, cache.String(), filter)
	if x.counts[fmt.Sprint("offline ", offline, ", opened ", err == nil)]++; offline && err != nil {
		require.ErrorIs(x.t, err, cache.ErrUnavailable)
		return
	}
	f := &followed{prefix: prefix, endings: endings, mirror: must(m, err), folded: map[string]version{}}
	x.followed = append(x.followed, f)
	go func() {
		for ev, err := range m.Watch(context.Background()) {
			if err == nil && f.err == nil && ev.Kind != cache.Synced {
				f.err = fold(f.folded, ev)
			}
		}
	}()
}

func (x *restarter) disturb() {
	switch n := x.r.IntN(12); {
	case n == 0:
		x.b.Compact(x.b.Revision())
	case n == 1:
		x.restores = append(x.restores, x.b.Backup())
	case n == 2 && len(x.restores) > 0:
		x.restores[x.r.IntN(len(x.restores))]()
		x.counts["restores"]++
	default:
		x.write()
	}
}

func (x *restarter) check() {
	states := x.states[x.c.Revision()]
	if !x.c.Stats().Offline {
		require.NoError(x.t, x.c.Sync(x.t.Context()))
		time.Sleep(time.Second) // for the reload after a restore that Sync cannot see
		states = []map[string]store.KeyValue{x.b.Dump("/b/")}
	}
	synctest.Wait()
	snap := x.c.Snapshot()
	var got []map[string]version
	for _, f := range x.followed {
		got = append(got, versions(f.mirror.At(snap).All()))
		require.NoError(x.t, f.err)
		require.Equal(x.t, got[len(got)-1], f.folded)
	}
	var candidates [][]map[string]version
	for _, state := range states {
		var want []map[string]version
		for _, f := range x.followed {
			want = append(want, f.of(state))
		}
		candidates = append(candidates, want)
	}
	require.True(x.t, len(got) == 0 || slices.ContainsFunc(candidates, func(want []map[string]version) bool { return slices.EqualFunc(want, got, maps.Equal) }),
		"the mirrors are not the store at revision %d", snap.Revision())
}

// Online, every mirror equals the store. Offline, all equal it at one revision.
func TestRestartsFromCheckpointsUnderEverythingElse(t *testing.T) {
	counts := map[string]int{}
	for seed := range uint64(testbed.Size(8, 500)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				x := &restarter{t: t, b: testbed.Memory(t), r: rand.New(rand.NewPCG(seed, 0)), dir: t.TempDir(), counts: counts}
				x.states = map[store.Revision][]map[string]store.KeyValue{}
				x.b.Fill(300, func(i int) (string, string) { return fmt.Sprintf("/b/large/%03d", i), "" })
				x.record()
				x.restart(false)
				for range 50 {
					switch n := x.r.IntN(12); {
					case n < 3:
						x.restart(n == 0 || x.r.IntN(3) == 0)
					case n == 3:
						require.NoError(t, x.c.Checkpoint(t.Context()))
					case n == 4 && len(x.followed) > 0:
						require.NoError(t, x.followed[0].mirror.Close())
						x.followed = x.followed[1:]
					case n == 5:
						x.b.Store.Heal()
						require.NoError(t, x.c.Sync(t.Context()))
					default:
						x.disturb()
					}
					x.check()
				}
			})
		})
	}
	t.Log(counts)
	for _, kind := range []string{"offline true, opened true", "offline true, opened false", "offline false, opened true", "restores"} {
		require.NotZero(t, counts[kind], kind)
	}
}
