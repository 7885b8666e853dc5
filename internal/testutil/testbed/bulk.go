package testbed

import "github.com/metacache/metacache/store"

// PutAll writes keys in one transaction.
func (b *Bed) PutAll(values map[string]string) store.Revision {
	b.t.Helper()
	var txn store.Txn
	for key, value := range values {
		txn.Puts = append(txn.Puts, store.Put{Key: key, Value: []byte(value)})
	}
	return b.Commit(txn)
}

// Fill writes n keys, in as few transactions as the store's limits allow.
func (b *Bed) Fill(n int, kv func(i int) (key, value string)) store.Revision {
	b.t.Helper()
	limits := b.Direct.Limits()
	var txn store.Txn
	size := 0
	for i := range n {
		key, value := kv(i)
		put := store.Put{Key: key, Value: []byte(value)}
		more := store.Txn{Puts: []store.Put{put}}.Size()
		if len(txn.Puts) == limits.MaxOps || size+more > limits.MaxBytes {
			b.Commit(txn)
			txn, size = store.Txn{}, 0
		}
		txn.Puts, size = append(txn.Puts, put), size+more
	}
	return b.Commit(txn)
}
