package budget

import (
	"hash/maphash"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// counts is an owner that has the uses of each key that it holds.
type counts map[string]int

func (c counts) Evict(key string) { delete(c, key) }

func (c counts) TakeUses(key string) int {
	uses := c[key]
	c[key] = 0
	return uses
}

func TestG11_HotKeysAreNotJudgedBeforeTheirUsesAreSeen(t *testing.T) {
	const limit, hot = 1000, 50
	b, held, seed := New(limit), counts{}, maphash.MakeSeed()
	defer b.Close()
	read := func(key string) {
		if uses, ok := held[key]; ok {
			held[key] = min(uses+1, 7)
			return
		}
		held[key] = 0
		b.Add(held, key, maphash.String(seed, key), 1)
		b.Trim()
	}
	for i := range 8 * limit { // the residents become popular
		read("warm" + strconv.Itoa(i%(limit+limit/4)))
	}

	for i := range hot {
		read("hot" + strconv.Itoa(i))
	}
	for i := range 2 * limit {
		for j := range hot {
			key := "hot" + strconv.Itoa(j)
			_, ok := held[key]
			require.True(t, ok, "%s was evicted after %d cold keys", key, i)
			read(key)
		}
		read("cold" + strconv.Itoa(i))
	}
}
