package etcd_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// oddOps returns a random list of puts, deletions and nested transactions.
func oddOps(r *rand.Rand, depth int) (ops []clientv3.Op) {
	key := func() string { return fmt.Sprint(prefix.Key, r.IntN(5)) }
	for range 1 + r.IntN(3) {
		switch n := r.IntN(7); {
		case n < 2 && depth < 2:
			ops = append(ops, clientv3.OpTxn(nil, oddOps(r, depth+1), nil))
		case n == 2:
			ops = append(ops, clientv3.OpDelete(key(), clientv3.WithFromKey()))
		case n == 3:
			ops = append(ops, clientv3.OpDelete(key(), clientv3.WithRange(key())), clientv3.OpDelete(key()))
		default:
			ops = append(ops, clientv3.OpPut(key(), fmt.Sprint(r.Int())))
		}
	}
	return ops
}

func TestW10_EventsAddUpWhateverATransactionDid(t *testing.T) {
	t.Parallel()
	m := serve(t)
	p, outsider := link(t, m), dial(t, m.Endpoint())
	w := watch(t, etcd.New(dial(t, p.Addr())))
	r := rand.New(rand.NewPCG(10, 10))
	held, recreated := map[string]store.KeyValue{}, 0
	for accepted, at := 0, store.Revision(1); accepted < 100; {
		resp, err := outsider.Txn(t.Context()).Then(oddOps(r, 0)...).Commit()
		if err != nil {
			require.ErrorContains(t, err, "duplicate key")
			continue
		}
		if accepted++; accepted%30 == 0 { // a reconnect must not mistake this history for another
			p.Switch(m.Endpoint())
		}
		for w.Want(store.Revision(resp.Header.Revision)); at < store.Revision(resp.Header.Revision); {
			b, err := w.Next()
			require.NoError(t, err)
			at = b.Revision
			seen := map[string]bool{}
			for _, ev := range b.Events {
				require.False(t, seen[ev.Key], "a second event for %s", ev.Key)
				seen[ev.Key] = true
				old, existed := held[ev.Key]
				if held[ev.Key] = ev.KeyValue; ev.Deleted {
					require.True(t, existed, "a deletion of %s, which was absent", ev.Key)
					delete(held, ev.Key)
				} else if existed && old.Created != ev.Created {
					recreated++
				}
			}
		}
		stored := map[string]store.KeyValue{}
		for page, err := range etcd.New(outsider).Read(t.Context(), store.ReadRequest{Ranges: []store.Range{prefix}}) {
			require.NoError(t, err)
			for _, kv := range page.KVs {
				stored[kv.Key] = kv
			}
		}
		require.Equal(t, stored, held)
	}
	require.Positive(t, recreated, "no transaction deleted and put a key")
}
