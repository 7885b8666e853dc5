package snapshot

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/metacache/metacache/store"
)

func TestCoversAreSetsOfKeys(t *testing.T) {
	ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) store.Range {
		return store.Range{Key: rapid.StringMatching("[ab]{0,3}").Draw(t, "key"), Prefix: rapid.Bool().Draw(t, "prefix")}
	}), 0, 6)
	rapid.Check(t, func(t *rapid.T) {
		a, b, key := ranges.Draw(t, "a"), ranges.Draw(t, "b"), rapid.StringMatching("[ab]{1,4}").Draw(t, "key")
		has := func(r store.Range) bool { return r.Contains(key) }
		require.Equal(t, slices.ContainsFunc(a, has), NewCover(a...).Contains(key))
		both := NewCover(a...).Intersect(NewCover(b...))
		require.Equal(t, slices.ContainsFunc(a, has) && slices.ContainsFunc(b, has), both.Contains(key))
		require.LessOrEqual(t, len(slices.DeleteFunc(both, func(r store.Range) bool { return !has(r) })), 1, "no key is read twice")
	})
}
