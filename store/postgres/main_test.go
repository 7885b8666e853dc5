package postgres_test

import (
	"context"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/postgres"
)

func TestMain(m *testing.M) {
	url, schema, isClient := strings.Cut(os.Getenv(firstUseVariable), " ")
	if !isClient {
		testmain.Run(m)
	} else if err := firstUse(url, schema); err != nil {
		log.Fatal(err)
	}
}

// patient keeps a busy machine from failing a call.
var patient = postgres.WithTimeout(time.Minute)

// open returns a Store with a pool of its own.
func open(t testing.TB, url, schema string, opts ...postgres.Option) *postgres.Store {
	st := postgres.New(pgserver.Pool(t, url), append([]postgres.Option{patient, postgres.WithSchema(schema)}, opts...)...)
	t.Cleanup(func() { st.Close() })
	return st
}

// shared returns the shared server, and a schema for the test, which runs in parallel.
func shared(t *testing.T) (*pgserver.Server, string) {
	t.Parallel()
	return pgserver.Shared(t), pgserver.NewName()
}

func newProxy(t testing.TB, target string) *proxy.Proxy {
	p, err := proxy.New(target)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func putting(key, value string) store.Txn {
	return store.Txn{Puts: []store.Put{{Key: key, Value: []byte(value)}}}
}

func commit(t testing.TB, st store.Store, txn store.Txn) store.Revision {
	t.Helper()
	res, err := st.Commit(t.Context(), txn)
	require.NoError(t, err)
	return res.Revision
}

func put(t testing.TB, st store.Store, key, value string) store.Revision {
	t.Helper()
	return commit(t, st, putting(key, value))
}

var everything = []store.Range{{Prefix: true}}

// readAt returns every key's value at a revision.
func readAt(st store.Store, rev store.Revision) (map[string]string, error) {
	values := map[string]string{}
	for page, err := range st.Read(context.Background(), store.ReadRequest{Ranges: everything, Revision: rev}) {
		if err != nil {
			return nil, err
		}
		for _, kv := range page.KVs {
			values[kv.Key] = string(kv.Value)
		}
	}
	return values, nil
}

func contents(t testing.TB, st store.Store) map[string]string {
	t.Helper()
	values, err := readAt(st, 0)
	require.NoError(t, err)
	return values
}

// watch watches every key, as a cache does, and takes the first batch.
func watch(t testing.TB, st store.Store) (store.Watcher, store.Batch) {
	t.Helper()
	w, err := st.Watch(t.Context(), store.WatchRequest{Verifies: true})
	require.NoError(t, err)
	t.Cleanup(w.Close)
	first, err := w.Next()
	require.NoError(t, err)
	return w, first
}

// expect checks that w's next batch changes one key.
func expect(t testing.TB, w store.Watcher, key string) store.Batch {
	t.Helper()
	b, err := w.Next()
	require.NoError(t, err)
	require.Len(t, b.Events, 1)
	require.Equal(t, key, b.Events[0].Key)
	return b
}

func value(t testing.TB, srv *pgserver.Server, sql string) string {
	t.Helper()
	v, err := srv.Value(sql)
	require.NoError(t, err)
	return v
}
