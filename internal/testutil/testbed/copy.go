package testbed

import (
	"maps"
	"slices"
	"strings"

	"github.com/metacache/metacache/store"
)

// Raise writes until the store's revision is above rev, and leaves no key.
func (b *Bed) Raise(rev store.Revision) {
	for b.Revision() <= rev {
		b.Put("raise", "")
		b.Delete("raise")
	}
}

// CopyTo makes to hold b's durable keys, as a tool would: in key order, and perTxn to a
// transaction. It leaves out the keys under the prefixes in except, and alone those that are equal.
func (b *Bed) CopyTo(to *Bed, perTxn int, except ...string) {
	source, target := b.Dump(""), to.Dump("")
	maps.DeleteFunc(source, func(key string, kv store.KeyValue) bool {
		return kv.Lease != 0 || slices.ContainsFunc(except, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	for key := range target {
		if _, ok := source[key]; !ok {
			to.Delete(key)
		}
	}
	for keys := range slices.Chunk(slices.Sorted(maps.Keys(source)), perTxn) {
		values := map[string]string{}
		for _, key := range keys {
			if old, ok := target[key]; !ok || !slices.Equal(old.Value, source[key].Value) {
				values[key] = string(source[key].Value)
			}
		}
		if len(values) > 0 {
			to.PutAll(values)
		}
	}
}
