package zookeeper_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/recipes/ownership"
)

func TestAClaimHasOneOwnerAndFencesTheLast(t *testing.T) {
	b, sessions := newBed(t), filepath.Join(t.TempDir(), "sessions")
	start := func(opts ...ownership.Option) (*ownership.Registry[string], *cache.Mirror[string]) {
		c := b.open(b.store())
		r := must(ownership.Open(b.ctx, c, "owners/", cache.String(), append(opts, ownership.WithTTL(patience))...))
		t.Cleanup(func() { r.Close() })
		return r, b.mirror(c, "offsets/")
	}
	first, offsets := start(ownership.WithSessionFile(sessions))
	old := must(first.TryAcquire(b.ctx, "orders/0", "broker-1"))
	require.NoError(t, old.Put(b.ctx, "broker-1, edited"))
	must(offsets.Put(b.ctx, "orders/0", "1", old.Guard()))
	other, _ := start()
	require.ErrorIs(t, errOf(other.TryAcquire(b.ctx, "orders/0", "broker-2")), ownership.ErrOwned)
	require.ErrorContains(t, errOf(other.TryAcquire(b.ctx, "orders/0/below", "broker-2")), "cannot have children")

	// A restarted broker takes its key over while the old session still lasts. It gets
	// a copy of the file, which a real crash would have unlocked.
	require.NoError(t, os.WriteFile(sessions+"-copy", must(os.ReadFile(sessions)), 0o600))
	restarted, _ := start(ownership.WithSessionFile(sessions + "-copy"))
	renewed := must(restarted.TryAcquire(b.ctx, "orders/0", "broker-1"))
	require.Greater(t, renewed.Token(), old.Token())
	require.ErrorIs(t, errOf(offsets.Put(b.ctx, "orders/0", "2", old.Guard())), ownership.ErrLost)
	<-old.Context().Done()

	require.NoError(t, renewed.Release(b.ctx))
	require.Greater(t, must(other.Acquire(b.ctx, "orders/0", "broker-2")).Token(), renewed.Token())
}
