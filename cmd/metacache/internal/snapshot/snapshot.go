// Package snapshot is what every source of the command comes down to: keys in order, with
// a statement of which keys the source can speak for.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/metacache/metacache/store"
)

// An Entry is one key of a snapshot.
type Entry struct {
	store.KeyValue
	// NameOnly says that nothing but the key's existence is known. That is all that a
	// checkpoint has of a key that its mirror filtered out.
	NameOnly bool
}

// OnSession reports whether e is there, and goes when a session ends.
func (e *Entry) OnSession() bool { return e != nil && e.Lease != 0 }

// Entries yields each key once, in bytewise order. An error is the last thing yielded.
type Entries = iter.Seq2[Entry, error]

// An Origin says where a snapshot's keys were first read. An export keeps that of its source.
type Origin string

// The origins.
const (
	FromStore      Origin = "store"
	FromCheckpoint Origin = "checkpoint"
	FromEtcdctl    Origin = "etcdctl"
)

// Info describes a snapshot.
type Info struct {
	Origin   Origin
	Revision store.Revision
	// Oldest, if not zero, says that some keys are older than a checkpoint's newest, and go back
	// to this revision. Newest then covers the others.
	Oldest store.Revision
	Newest Cover
	// Cover holds the keys that the snapshot would have if they existed.
	Cover Cover
	// Guessed says that Cover was inferred from the keys, and may be too wide or too narrow.
	Guessed bool
}

// A Snapshot is the keys in a cover.
type Snapshot struct {
	Info
	Entries Entries
}

// Of returns what st now holds in cover. It fixes the revision, and reads the keys on demand.
func Of(ctx context.Context, st store.Store, cover Cover) (Snapshot, error) {
	rev, err := Revision(ctx, st, cover)
	if err != nil {
		return Snapshot{}, err
	}
	return Snapshot{Info{Origin: FromStore, Revision: rev, Cover: cover}, Read(ctx, st, cover, rev)}, nil
}

// Revision returns st's revision. It asks about a key in cover, which may be all that the
// user is allowed to read.
func Revision(ctx context.Context, st store.Store, cover Cover) (rev store.Revision, _ error) {
	probe := store.Range{Key: st.Limits().PathsUnder + "\x00"}
	if len(cover) > 0 {
		probe.Key = cover[0].Key
		if cover[0].Prefix {
			probe.Key += "\x00"
		}
	}
	for page, err := range st.Read(ctx, store.ReadRequest{Ranges: []store.Range{probe}, KeysOnly: true}) {
		if err != nil {
			return 0, err
		}
		rev = page.Revision
	}
	return rev, nil
}

// Read yields what st holds in cover at rev, or now if that is zero.
func Read(ctx context.Context, st store.Store, cover Cover, rev store.Revision) Entries {
	return func(yield func(Entry, error) bool) {
		if len(cover) == 0 {
			return
		}
		for page, err := range st.Read(ctx, store.ReadRequest{Ranges: cover, Revision: rev}) {
			if errors.Is(err, store.ErrCompacted) {
				err = fmt.Errorf("the store compacted the snapshot's revision before all of it was read. "+
					"Run the command again, with a narrower PREFIX or into a file if it was slow: %w", err)
			}
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for _, kv := range page.KVs {
				if !yield(Entry{KeyValue: kv}, nil) {
					return
				}
			}
		}
	}
}
