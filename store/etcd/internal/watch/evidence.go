package watch

import (
	"hash/maphash"
	"slices"

	"github.com/metacache/metacache/store"
)

// maxWitnesses is how many puts, and how many deletions, evidence remembers.
const maxWitnesses = 16

var digestSeed = maphash.MakeSeed()

// A witness is one version of a key, with a digest in place of its value.
type witness struct {
	key               string
	created, modified store.Revision
	digest            uint64
}

func witnessOf(kv store.KeyValue) witness {
	return witness{kv.Key, kv.Created, kv.Modified, maphash.Bytes(digestSeed, kv.Value)}
}

// evidence is what a watcher knows of its prefix, in bounded memory.
type evidence struct {
	count int64
	// newest holds the most recently written keys that exist, oldest first. No
	// key outside it is newer than any in it.
	newest []witness
	// deleted holds the most recently deleted keys that do not exist.
	deleted []string
	// lastPut is the last put known, even if its key is gone. It may be zero.
	lastPut witness
}

// record brings e up to date with the events of one revision, which changed
// the number of keys by growth.
func (e *evidence) record(events []store.Event, growth int64) {
	e.count += growth
	for i := range events {
		ev := &events[i]
		e.newest = slices.DeleteFunc(e.newest, func(w witness) bool { return w.key == ev.Key })
		if ev.Deleted {
			e.deleted = remember(e.deleted, ev.Key)
			continue
		}
		if ev.Created == ev.Modified {
			e.deleted = slices.DeleteFunc(e.deleted, func(key string) bool { return key == ev.Key })
		}
		e.lastPut = witnessOf(ev.KeyValue)
		e.newest = remember(e.newest, e.lastPut)
	}
}

func remember[T any](recent []T, v T) []T {
	if len(recent) == maxWitnesses {
		recent = slices.Delete(recent, 0, 1)
	}
	return append(recent, v)
}
