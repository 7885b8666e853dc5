package etcd_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/storetest"
)

// traced wraps client's KV in one that leaves keys alone.
func traced(client *clientv3.Client) *clientv3.Client {
	client.KV = struct{ clientv3.KV }{client.KV}
	return client
}

func within(client *clientv3.Client, ns string) *clientv3.Client {
	client.KV, client.Watcher = namespace.NewKV(client.KV, ns), namespace.NewWatcher(client.Watcher, ns)
	return client
}

func TestConformanceInANamespace(t *testing.T) {
	t.Parallel()
	endpoint := chosenServer(t)
	storetest.Run(t, func(t *testing.T) storetest.Backend {
		client := within(dial(t, endpoint), "tenant/")
		b := backend(client)
		b.Store = etcd.New(client, etcd.WithNamespace("tenant/"))
		return b
	})
}

func TestANamespaceIsTheOneThatTheWrapperUses(t *testing.T) {
	t.Parallel()
	m := serve(t)
	plain := direct(t, m)
	for ns, client := range map[string]*clientv3.Client{
		"":     traced(dial(t, m.Endpoint())),
		"a/":   traced(within(dial(t, m.Endpoint()), "a/")),
		"a/b/": within(within(dial(t, m.Endpoint()), "a/"), "b/"),
	} {
		s := etcd.New(client, etcd.WithNamespace(ns))
		put(t, s, "k", ns)
		resp, err := client.Get(t.Context(), "k")
		require.NoError(t, err)
		require.Equal(t, ns, string(resp.Kvs[0].Value))
	}

	s, all := etcd.New(dial(t, m.Endpoint()), etcd.WithNamespace("a/")), store.Range{Prefix: true}
	w := watchWith(t, s, store.WatchRequest{})
	put(t, plain, "a/", "would be the empty key")
	keys, err := readKeys(t.Context(), s, all)
	require.NoError(t, err)
	require.Equal(t, []string{"b/k", "k"}, keys)
	result, err := s.Commit(t.Context(), store.Txn{Deletes: []store.Range{all}})
	require.NoError(t, err)
	require.EqualValues(t, 2, result.Deleted)
	requireEvents(t, w, result.Revision, "b/k", "k")
	keys, err = readKeys(t.Context(), plain, all)
	require.NoError(t, err)
	require.Equal(t, []string{"a/", "k"}, keys, "what the caller cannot see stays")
}

func TestLimitsAllowForTheNamespace(t *testing.T) {
	s := etcd.New(dial(t, serve(t).Endpoint()), etcd.WithNamespace(strings.Repeat("n", 1000)))
	var txn store.Txn
	for i := range s.Limits().MaxOps {
		txn.Guards = append(txn.Guards, store.Guard{Key: fmt.Sprint(i), Condition: store.Absent})
		txn.Deletes = append(txn.Deletes, store.Range{Key: fmt.Sprint(i), Prefix: true})
	}
	txn.Deletes, txn.Puts = txn.Deletes[1:], []store.Put{{Key: "k"}}
	txn.Puts[0].Value = make([]byte, s.Limits().MaxBytes-txn.Size())
	commit(t, s, txn)
	require.Equal(t, "k", txn.Puts[0].Key, "the caller's transaction is left alone")
}
