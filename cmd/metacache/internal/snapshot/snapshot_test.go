package snapshot

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

func TestASnapshotIsOfOneRevisionOrFails(t *testing.T) {
	st := memory.New()
	put := func(value string) store.Revision {
		result, err := st.Commit(t.Context(), store.Txn{Puts: []store.Put{{Key: "k", Value: []byte(value)}}})
		require.NoError(t, err)
		return result.Revision
	}
	put("old")
	s, err := Of(t.Context(), st, Prefix(""))
	require.NoError(t, err)
	read := func() (value string, err error) {
		for e, entryErr := range s.Entries {
			value, err = string(e.Value), entryErr
		}
		return value, err
	}
	rev := put("new")
	value, err := read()
	require.NoError(t, err)
	assert.Equal(t, "old", value)

	require.NoError(t, st.Compact(rev))
	_, err = read()
	require.ErrorIs(t, err, store.ErrCompacted)
	assert.ErrorContains(t, err, "Run the command again")
}
