// Package sim_test drives the cache's real state and its real follower, one step at a
// time, against a model of the store. Nothing here runs concurrently: a schedule
// is a list of choices, so it can be enumerated and replayed.
package sim_test

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/metacache/metacache/store"
)

var keys = []string{"a", "b"}

// A write is a transaction: for each key, 'p' puts it, 'd' deletes it and '-'
// leaves it. One that changes neither stands for a write to another prefix.
type write string

// A history is the store's state at each revision.
type history []map[string]store.KeyValue

// emptyHistory is that of a new store, which starts at revision 1 as etcd does.
func emptyHistory() history { return history{nil, {}} }

// first is the revision at which a world starts, with the key "a" alone.
const first = 2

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

// agrees reports whether h has the same past as other, up to a revision that other has.
func (h history) agrees(other history, upTo store.Revision) bool {
	return h.revision() >= upTo && reflect.DeepEqual(h[:upTo+1], other[:upTo+1])
}

// A server is the store.
type server struct {
	history
	cluster   string
	compacted store.Revision // the oldest revision that it has
	foreign   bool           // its data never was the cache's
}

// read answers with one page.
func (s *server) read(req store.ReadRequest) (store.Page, error) {
	page := store.Page{Revision: req.Revision}
	switch {
	case req.Revision > s.revision():
		return page, store.ErrFutureRevision
	case req.Revision < s.compacted:
		return page, store.ErrCompacted
	}
	for _, r := range req.Ranges {
		for _, key := range keys {
			kv, present := s.history[req.Revision][key]
			if req.KeysOnly {
				kv.Value = nil
			}
			if present && (r.Prefix || r.Key == key) {
				page.KVs = append(page.KVs, kv)
			}
		}
	}
	return page, nil
}

// An accident gives the store another history.
type accident string

const (
	restore  accident = "restore"           // from a backup, whose revisions are then used again
	bump     accident = "restore and bump"  // past every revision so far
	move     accident = "restore elsewhere" // with a bump, to a cluster with another identity
	wipe     accident = "wipe"              // the same identity, and no data
	stranger accident = "swap"              // for another cluster, with other data
	comeBack accident = "bring back"        // the store from before a wipe or a swap
)

// after returns the servers that an accident can leave.
func (s server) after(a accident, ours server, era int) (outcomes []server) {
	switch {
	case s.foreign != (a == comeBack):
		return nil
	case a == comeBack:
		return []server{ours}
	case a == wipe:
		return []server{{history: emptyHistory(), cluster: s.cluster, foreign: true}}
	case a == stranger:
		young := server{history: emptyHistory().commit("--", era), cluster: "stranger", foreign: true}
		old := server{history: emptyHistory().commit("-p", era), cluster: "stranger", foreign: true}
		for range 10 {
			old.history = old.commit("--", era)
		}
		old.history = old.commit("p-", era)
		compacted := old
		compacted.compacted = old.revision()
		return []server{young, old, compacted}
	}
	for rev := store.Revision(first); rev < s.revision(); rev++ {
		restored := server{history: s.history[:rev+1], cluster: s.cluster}
		for a != restore && restored.revision() <= s.revision() {
			restored.history = restored.commit("--", era)
			restored.compacted = restored.revision()
		}
		if a == move {
			restored.cluster = fmt.Sprint("cluster ", era)
		}
		outcomes = append(outcomes, restored)
	}
	return outcomes
}
