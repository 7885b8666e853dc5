package table

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

// TestMain fixes rapid's seed. Pass -rapid.seed=0 for a random one.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	testmain.Run(m)
}

func newTable() *Table {
	tb := new(Table)
	tb.Init()
	return tb
}

// colliding returns n keys that all belong in the last bucket of tb.
func colliding(tb *Table, n int) []string {
	var keys []string
	size := len(*tb.buckets.Load())
	for i := 0; len(keys) < n; i++ {
		if home, _ := locate(tb.hash(fmt.Sprint(i)), size); home == size-1 {
			keys = append(keys, fmt.Sprint(i))
		}
	}
	return keys
}

func TestTableBehavesAsAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tb, model := newTable(), map[string]*Node{}
		for range rapid.IntRange(1, 20).Draw(t, "runs") {
			from, n := rapid.IntRange(0, 200).Draw(t, "from"), rapid.IntRange(1, 200).Draw(t, "n")
			put := rapid.Bool().Draw(t, "put")
			for i := from; i < from+n; i++ {
				if key := fmt.Sprint(i); put {
					model[key] = &Node{Key: key}
					tb.Put(model[key])
				} else {
					delete(model, key)
					tb.Delete(key)
				}
			}
			for i := range 400 {
				if key := fmt.Sprint(i); tb.Get(key) != model[key] {
					t.Fatalf("key %s has %p, not %p", key, tb.Get(key), model[key])
				}
			}
			held := map[string]*Node{}
			for e := range tb.All {
				held[e.Key] = e
			}
			require.True(t, maps.Equal(model, held))
			require.Equal(t, len(model), tb.len)
			require.LessOrEqual(t, len(*tb.buckets.Load()), 2*tb.len+1, "it shrinks")
		}
	})
}

func TestTableFindsKeysPastABucketWhoseCountSticks(t *testing.T) {
	tb := newTable()
	tb.resize(400)
	keys := colliding(tb, 300)
	for _, key := range keys {
		tb.Put(&Node{Key: key})
	}
	for i, key := range slices.Backward(keys) {
		for _, left := range keys[:i+1] {
			require.NotNil(t, tb.Get(left))
		}
		tb.Delete(key)
		require.Nil(t, tb.Get(key))
	}
}

type versioned struct {
	Node
	version int64
}

func TestTableReadersNeitherMissAKeyNorGoBack(t *testing.T) {
	const stable = 20
	tb := newTable()
	for i := range stable {
		tb.Put(&(&versioned{Node: Node{Key: fmt.Sprint("stable", i)}}).Node)
	}
	var written atomic.Int64 // the value that every stable key has reached
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for i, floor := 0, int64(0); floor >= 0; i, floor = i+1, written.Load() {
				if e := tb.Get(fmt.Sprint("stable", i%stable)); e == nil || (*versioned)(unsafe.Pointer(e)).version < floor {
					assert.Failf(t, "a read is wrong", "it got %+v once %d was written", e, floor)
					return
				}
			}
		})
	}
	for round := 1; round <= 100; round++ { // each grows the table, and shrinks it
		for i := range 300 {
			tb.Put(&Node{Key: fmt.Sprint(i)})
			tb.Put(&(&versioned{Node{Key: fmt.Sprint("stable", i%stable)}, int64(round)}).Node)
		}
		written.Store(int64(round))
		for i := range 300 {
			tb.Delete(fmt.Sprint(i))
		}
	}
	written.Store(-1)
	readers.Wait()
}

// Each key is given the tag and the bucket of the one stored, so only the
// comparison can tell them apart.
func TestGetComparesEveryByteOfTheKey(t *testing.T) {
	for n := 1; n <= 70; n++ {
		key := strings.Repeat("k", n)
		others := []string{key + "k", key[1:]}
		for i := range n {
			others = append(others, key[:i]+"x"+key[i+1:])
		}
		for _, other := range others {
			tb, h := newTable(), &Node{Key: other}
			tb.Put(h)
			require.Same(t, h, tb.Get(strings.Clone(other)))
			h.Key = key
			require.Nil(t, tb.Get(other), "%q passed for %q", other, key)
		}
	}
}

func TestSimilarKeysSpreadOverTheTable(t *testing.T) {
	for _, format := range []string{"%d", "%016d", "topic-%d/partition/owner", "tenant/namespace/topic-%07d/part-0001", "%d" + strings.Repeat("/", 100)} {
		tb, homes, tags := newTable(), map[int]bool{}, map[uint64]bool{}
		for i := range 10_000 {
			home, tag := locate(tb.hash(fmt.Sprintf(format, i)), 10_000)
			homes[home], tags[tag] = true, true
		}
		assert.Greater(t, len(homes), 6000, format) // chance gives 6,321, give or take 31
		assert.Len(t, tags, 128, format)
	}
}

func TestResumeGoesOnWhereItStoppedInATableThatHasGrown(t *testing.T) {
	const n = 2000
	tb, seen := newTable(), map[string]int{}
	for i := range n {
		tb.Put(&Node{Key: fmt.Sprint("old", i)})
	}
	var c Cursor
	take := func(most int) {
		for e := range tb.Resume(&c) {
			if most--; most < 0 {
				return
			}
			if strings.HasPrefix(e.Key, "old") {
				seen[e.Key]++
			}
		}
	}
	take(n / 4)
	take(n / 4)
	require.Len(t, seen, n/2)
	for i := range 3 * n {
		tb.Put(&Node{Key: fmt.Sprint("new", i)})
	}
	take(4 * n)
	once := slices.DeleteFunc(slices.Collect(maps.Values(seen)), func(times int) bool { return times > 1 })
	require.Greater(t, len(once), n*9/10)
}
