package naive_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/naive"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/memory"
)

// The comparison is fair only if the naive cache is right when nothing races.
func TestFollowsChangesThatRaceNoLoad(t *testing.T) {
	ctx, st := t.Context(), memory.New()
	c, err := naive.Open(ctx, st, "/p/")
	require.NoError(t, err)
	defer c.Close()
	commit := func(txn store.Txn) store.Revision {
		res, err := st.Commit(ctx, txn)
		require.NoError(t, err)
		require.NoError(t, c.WaitFor(ctx, res.Revision))
		return res.Revision
	}

	for _, want := range []string{"1", "2"} {
		rev := commit(store.Txn{Puts: []store.Put{{Key: "/p/b", Value: []byte(want)}}})
		got, modified, err := c.Get(ctx, "b")
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, rev, modified)
	}
	rev := commit(store.Txn{Deletes: []store.Range{{Key: "/p/b"}}})
	_, _, err = c.Get(ctx, "b")
	require.ErrorIs(t, err, store.ErrNotFound)

	require.NoError(t, c.Close())
	require.ErrorIs(t, c.WaitFor(ctx, rev+1), store.ErrClosed)
}
