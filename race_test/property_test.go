package race_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
)

// Each letter of a value is one of its terms, and "!" makes the index panic.
func letters(e *cache.Entry[string]) []string {
	if strings.Contains(e.Value(), "!") {
		panic("bad value")
	}
	return strings.Split(e.Value(), "")
}

func TestP10_MirrorIndexesAndSubscribersEqualTheStore(t *testing.T) {
	for seed := range uint64(testbed.Size(6, 500)) {
		t.Run(fmt.Sprint("memory/seed=", seed), func(t *testing.T) { drive(t, testbed.Memory(t), seed, 200) })
	}
	for seed := range uint64(testbed.Size(1, 20)) {
		t.Run(fmt.Sprint("etcd/seed=", seed), func(t *testing.T) { drive(t, testbed.Etcd(t), seed, 200) })
		t.Run(fmt.Sprint("postgres/seed=", seed), func(t *testing.T) { drive(t, testbed.Postgres(t), seed, 200) })
	}
}

// A folder is a subscriber and what its events add up to.
type folder struct {
	next  func() (cache.Change, error, bool)
	state map[string]version
}

// drive makes random writes, cuts and compactions, and reads subscribers at random.
func drive(t *testing.T, b *testbed.Bed, seed uint64, steps int) {
	ctx, rng := deadline(t), rand.New(rand.NewPCG(seed, 0))
	c := open(t, b.Store, cache.WithSubscriberBuffer(8<<10))
	m := newMirror(t, c, "m/", cache.String())
	marks := newMirror(t, c, "marks/", cache.String())
	index := cache.NewIndex(m, letters)

	truth := map[store.Revision]map[string]version{}
	record := func() {
		state := map[string]version{}
		for key, kv := range b.Dump("/b/m/") {
			v := version{string(kv.Value), kv.Created, kv.Modified}
			if strings.Contains(v.Value, "!") {
				v = version{Modified: kv.Modified}
			}
			state[strings.TrimPrefix(key, "/b/m/")] = v
		}
		truth[b.Revision()] = state
	}
	record()

	var folders []*folder
	// catchUp takes one change, or all up to a mark that it writes.
	catchUp := func(f *folder, all bool) {
		mark := b.Put("/b/marks/mark", "")
		record()
		for {
			change, err, _ := f.next()
			require.NoError(t, err)
			for ev := range m.Events(change) {
				require.NoError(t, fold(f.state, ev))
			}
			require.Equal(t, truth[change.Revision()], f.state)
			if !all || change.Revision() >= mark {
				return
			}
		}
	}
	cut := false
	for range steps {
		switch n := rng.IntN(20); {
		case n < 10:
			b.Commit(randomTxn(rng))
			record()
		case n == 10:
			b.Cut()
			cut = true
		case n < 13:
			b.Heal()
			cut = false
		case n == 13:
			b.Compact(b.Revision())
		case n == 14 && len(folders) < 4:
			next, stop := iter.Pull2(c.Watch(ctx, m, marks))
			defer stop()
			folders = append(folders, &folder{next, map[string]version{}})
		case n < 18 && !cut && len(folders) > 0:
			catchUp(folders[rng.IntN(len(folders))], n == 17)
		}
		snap := c.Snapshot()
		checkSnapshot(t, m.At(snap), index.At(snap), truth[snap.Revision()])
	}
	b.Heal()
	for _, f := range folders {
		catchUp(f, true)
	}
	checkPointReads(ctx, t, c, m, truth[b.Revision()])
}

func randomKey(rng *rand.Rand) string { return fmt.Sprintf("%d/%d", rng.IntN(3), rng.IntN(4)) }

func randomTxn(rng *rand.Rand) (txn store.Txn) {
	switch rng.IntN(8) {
	case 0:
		txn.Deletes = []store.Range{{Key: fmt.Sprintf("/b/m/%d/", rng.IntN(3)), Prefix: true}}
	case 1, 2, 3:
		txn.Deletes = []store.Range{{Key: "/b/m/" + randomKey(rng)}}
	}
	for range 1 + rng.IntN(3) {
		values := []string{"", "a", "b", "ab", "bc", "aa", "a!"}
		txn.Puts = append(txn.Puts, store.Put{Key: "/b/m/" + randomKey(rng), Value: []byte(values[rng.IntN(len(values))])})
		if txn.Validate(store.Limits{MaxOps: 10, MaxBytes: 1 << 20}) != nil {
			txn.Puts = txn.Puts[:len(txn.Puts)-1]
		}
	}
	return txn
}

func checkSnapshot(t *testing.T, view cache.View[string], index cache.IndexView[string], want map[string]version) {
	got := map[string]version{}
	for e, err := range view.All() {
		if broken, ok := errors.AsType[*cache.DecodeError](err); ok {
			got[broken.Key] = version{Modified: broken.Modified}
		} else {
			got[must(e, err).Key()] = versionOf(e)
		}
	}
	require.Equal(t, want, got)
	for _, term := range []string{"a", "b", "c"} {
		var with []string
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if strings.Contains(want[key].Value, term) {
				with = append(with, key)
			}
		}
		require.Equal(t, with, keys(index.Find(term)), "term %q", term)
	}
}

func checkPointReads(ctx context.Context, t *testing.T, c *cache.Cache, m *cache.Mirror[string], want map[string]version) {
	require.NoError(t, c.Sync(ctx))
	for i := range 12 {
		key := fmt.Sprintf("%d/%d", i/4, i%4)
		e, err := m.Get(ctx, key)
		v, present := want[key]
		require.Equal(t, !present, errors.Is(err, cache.ErrNotFound), key)
		if v.Created != 0 {
			require.Equal(t, v, versionOf(must(e, err)))
		}
	}
}
