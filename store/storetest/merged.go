package storetest

import (
	"bytes"
	"maps"
	"slices"

	"github.com/metacache/metacache/store"
)

// A merge checks the batches of a store whose limits say MergesCommits. A check names
// each commit that it expects, in order. Once all that a batch covers have been
// named, its events must be exactly their net effect.
type merge struct {
	batch   store.Batch
	net     map[string]store.KeyValue // of the commits named so far; Created is zero for a deletion
	created map[string]bool           // keys that were absent before those commits
}

func newMerge(b store.Batch) *merge {
	b.Events = slices.Clone(b.Events) // a check may change the batch that it is given
	for i := range b.Events {
		b.Events[i].Value = bytes.Clone(b.Events[i].Value)
	}
	return &merge{batch: b, net: map[string]store.KeyValue{}, created: map[string]bool{}}
}

// add takes the events of the next commit that the batch covers.
func (m *merge) add(rev store.Revision, events []store.KeyValue) {
	for _, kv := range events {
		if _, seen := m.net[kv.Key]; !seen {
			m.created[kv.Key] = kv.Created == rev
		}
		m.net[kv.Key] = kv
	}
}

// settle checks the last batch, if that is still to do.
func (f *feed) settle() {
	f.s.Helper()
	m := f.merge
	if m == nil {
		return
	}
	f.merge = nil
	for key, kv := range m.net {
		if kv.Created == 0 && m.created[key] {
			delete(m.net, key) // it came and went
		} else if kv.Created == 0 {
			m.net[key] = store.KeyValue{Key: key, Modified: m.batch.Revision}
		}
	}
	f.s.batchIs(m.batch, m.batch.Revision, byKey(slices.Collect(maps.Values(m.net)))...)
}
