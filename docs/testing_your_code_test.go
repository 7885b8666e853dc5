package docs_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/etcd/embedded"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

// These are the examples of testing-your-code.md.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, st store.Store) (*cache.Cache, *cache.Map[string]) {
	c := must(cache.Open(t.Context(), st, "/app/"))
	t.Cleanup(func() { c.Close() })
	return c, must(cache.NewMap(c, "tables/", cache.String()))
}

func TestTwoProcessesOnTheMemoryStore(t *testing.T) {
	ctx := t.Context()
	st := memory.New()
	_, mine := open(t, st)
	other, theirs := open(t, st)
	must(mine.Put(ctx, "orders", "3 partitions"))
	require.NoError(t, other.Sync(ctx))
	require.Equal(t, "3 partitions", must(theirs.Get(ctx, "orders")).Value())
}

func TestALostReply(t *testing.T) {
	ctx := t.Context()
	link := storetest.Wrap(memory.New())
	_, tables := open(t, link)
	link.Drop(storetest.AfterCommit, nil)
	_, err := tables.Create(ctx, "orders", "3 partitions")
	require.ErrorIs(t, err, cache.ErrUnknownOutcome)
	require.Equal(t, "3 partitions", must(tables.Refresh(ctx, "orders")).Value())
}

func TestAnOutageOnAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := storetest.Wrap(memory.New())
		c, tables := open(t, link)
		session := must(c.NewSession(t.Context(), 10*time.Second))
		link.Cut()
		time.Sleep(time.Minute)
		_, err := tables.Get(t.Context(), "orders")
		require.ErrorIs(t, err, cache.ErrStale)
		require.ErrorIs(t, session.Err(), cache.ErrSessionLost)
	})
}

func TestOnARealEtcd(t *testing.T) {
	testmain.NeedServer(t)
	server := must(embedded.Start(t.Context(), embedded.WithoutFsync()))
	t.Cleanup(func() { server.Close() })
	client := must(etcd.Dial(clientv3.Config{Endpoints: server.Endpoints()}))
	t.Cleanup(func() { client.Close() })
	_, tables := open(t, etcd.New(client))
	require.Positive(t, must(tables.Create(t.Context(), "orders", "3 partitions")).Created())
}
