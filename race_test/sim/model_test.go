// Package sim_test drives the cache's real core, internal/state, one step at a
// time against a model of the store. Nothing here runs concurrently: a schedule
// is a list of choices, so it can be enumerated and replayed.
package sim_test

import (
	"fmt"
	"maps"
	"slices"

	"github.com/metacache/metacache/store"
)

var keys = []string{"a", "b"}

// A write is a transaction: for each key, 'p' puts it, 'd' deletes it and '-'
// leaves it. One that changes neither stands for a write to another prefix.
type write string

// A history is the store's state at each revision.
type history []map[string]store.KeyValue

func newHistory() history {
	return history{nil, {"a": {Key: "a", Value: []byte("0"), Created: 1, Modified: 1}}}
}

func (h history) revision() store.Revision { return store.Revision(len(h) - 1) }

// commit adds a revision. Its values name the era, so that one that is written
// after a restore differs from the one that it replaces.
func (h history) commit(w write, era int) history {
	rev := h.revision() + 1
	next := maps.Clone(h[rev-1])
	for i, key := range keys {
		switch w[i] {
		case 'd':
			delete(next, key)
		case 'p':
			kv := store.KeyValue{Key: key, Value: fmt.Appendf(nil, "%d.%d", era, rev), Created: rev, Modified: rev}
			if old, ok := next[key]; ok {
				kv.Created = old.Created
			}
			next[key] = kv
		}
	}
	return append(slices.Clip(h), next)
}

func (h history) batch(rev store.Revision) store.Batch {
	b := store.Batch{Revision: rev}
	for _, key := range keys {
		kv, present := h[rev][key]
		if _, was := h[rev-1][key]; was && !present {
			b.Events = append(b.Events, store.Event{KeyValue: store.KeyValue{Key: key, Modified: rev}, Deleted: true})
		} else if kv.Modified == rev {
			b.Events = append(b.Events, store.Event{KeyValue: kv})
		}
	}
	return b
}

// get returns key at rev, with only its Key if it is absent.
func (h history) get(rev store.Revision, key string) store.KeyValue {
	kv := h[rev][key]
	kv.Key = key
	return kv
}

func (h history) all(rev store.Revision) (kvs []store.KeyValue) {
	for _, key := range keys {
		if kv, ok := h[rev][key]; ok {
			kvs = append(kvs, kv)
		}
	}
	return kvs
}
