package watch

import (
	"fmt"
	"hash/maphash"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/metacache/metacache/store"
)

const (
	// A tail keeps this many revisions with events, and no more than add up to
	// this many bytes, except that it always keeps the last.
	maxRecords     = 128
	maxRecordBytes = 1 << 20
	// maxReplaySpan is how many revisions a replay may go back. etcd reads all
	// that were written since, under any prefix.
	maxReplaySpan = 5000
)

var digestSeed = maphash.MakeSeed()

// A record stands for the events of one revision.
type record struct {
	rev    store.Revision
	digest uint64
	bytes  int
}

func recordOf(events []*mvccpb.Event) record {
	r := record{rev: store.Revision(events[0].Kv.ModRevision)}
	for _, ev := range events {
		kv := ev.Kv
		r.bytes += len(kv.Key) + len(kv.Value)
		r.digest = maphash.Comparable(digestSeed, [...]uint64{
			r.digest, maphash.Bytes(digestSeed, kv.Key), maphash.Bytes(digestSeed, kv.Value),
			uint64(ev.Type), uint64(kv.CreateRevision), uint64(kv.Version), uint64(kv.Lease),
		})
	}
	return r
}

// A tail is the end of what a watcher has seen: records has every revision
// with events that is after base and not after the watcher's revision.
//
// A restore keeps the store's history up to some revision and rewrites the rest.
// So after a reconnect the watcher has etcd send this part again. If the backup
// was older than the last record, that record is missing or differs, unless the
// new history repeats it exactly. If it was newer, nothing was lost, and any
// change that the new history has made since shows as an event too many.
type tail struct {
	base    store.Revision
	records []record
	bytes   int
}

func (t *tail) add(r record) {
	t.records, t.bytes = append(t.records, r), t.bytes+r.bytes
	for len(t.records) > maxRecords || len(t.records) > 1 && t.bytes > maxRecordBytes {
		t.forget(t.records[1].rev - 1)
	}
}

// forget drops what is known of the revisions up to rev.
func (t *tail) forget(rev store.Revision) {
	for len(t.records) > 0 && t.records[0].rev <= rev {
		t.records, t.bytes = t.records[1:], t.bytes-t.records[0].bytes
	}
	t.base = max(t.base, rev)
}

// replay returns the check of a stream that is to continue from rev.
func (t *tail) replay(rev store.Revision) *replay {
	t.forget(rev - maxReplaySpan)
	return &replay{base: t.base, end: rev, expected: slices.Clone(t.records), proves: len(t.records) > 0}
}

// A replay compares a new stream with a tail, over the revisions after base
// and up to end.
//
// The stream starts at base itself, whose events are ignored: if the store was
// compacted at exactly that revision, etcd may send only some of them.
type replay struct {
	base, end store.Revision
	expected  []record // those that the stream has yet to send
	proves    bool     // whether there were any, without which a match shows nothing
}

// match takes the stream's next revision with events, which is not after r.end.
func (r *replay) match(got record) error {
	switch {
	case got.rev <= r.base:
		return nil
	case len(r.expected) == 0 || got.rev < r.expected[0].rev:
		return fmt.Errorf("%w: it has a change at revision %d that it did not have", store.ErrRestored, got.rev)
	case got != r.expected[0]:
		return r.missing()
	}
	r.expected = r.expected[1:]
	return nil
}

// missing returns an error if an expected revision has not been sent.
func (r *replay) missing() error {
	if len(r.expected) == 0 {
		return nil
	}
	return fmt.Errorf("%w: it no longer has the change that it had at revision %d", store.ErrRestored, r.expected[0].rev)
}
