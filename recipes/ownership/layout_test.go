package ownership_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/recipes/ownership"
)

func TestARegistryFitsAPrefixWithoutASlash(t *testing.T) {
	b := testbed.Memory(t)
	b.Put("session/datanode-1", "")
	c := must(cache.Open(t.Context(), b.Store, ""))
	defer c.Close()
	_, err := ownership.Open(t.Context(), c, "session/querynode", cache.String())
	require.ErrorContains(t, err, "WithBarePrefix")
	r := must(ownership.Open(t.Context(), c, "session/querynode", cache.String(), ownership.WithBarePrefix()))
	must(r.TryAcquire(t.Context(), "-1", "me"))
	require.Contains(t, b.Dump(""), "session/querynode-1")
	require.Equal(t, 1, must(r.Owners().Len()))
	require.NoError(t, r.Close())
}
