package watch

import (
	"bytes"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd/internal/rpc"
)

// netBatch translates the events of one revision into at most one for each key.
//
// etcd sends an event for each operation. It tries to refuse a transaction that
// both puts and deletes a key, but overlooks a range with an open end, and a
// deletion that is nested after the put. Only a key's last event describes a
// state that the store was ever in. A key that was made and deleted within the
// revision has no event at all.
func netBatch(events []*mvccpb.Event) store.Batch {
	b := store.Batch{Revision: store.Revision(events[0].Kv.ModRevision), Events: make([]store.Event, 0, len(events))}
	spans := eventSpans(events)
	for i, ev := range events {
		first := ev
		if spans != nil {
			span := spans[string(ev.Kv.Key)]
			if i != span.last {
				continue
			}
			first = events[span.first]
		}
		existed := first.Type == mvccpb.DELETE || first.Kv.CreateRevision != first.Kv.ModRevision
		switch {
		case ev.Type != mvccpb.DELETE:
			b.Events = append(b.Events, store.Event{KeyValue: rpc.KeyValue(ev.Kv)})
		case existed:
			b.Events = append(b.Events, store.Event{KeyValue: store.KeyValue{Key: string(ev.Kv.Key), Modified: b.Revision}, Deleted: true})
		}
	}
	return b
}

// A span holds the positions of a key's first and last events.
type span struct{ first, last int }

// eventSpans returns the span of each key. It returns nil if the keys are in
// ascending order, and so distinct, as those of one put or one deletion are.
func eventSpans(events []*mvccpb.Event) map[string]span {
	ascending := true
	for i := 1; i < len(events) && ascending; i++ {
		ascending = bytes.Compare(events[i-1].Kv.Key, events[i].Kv.Key) < 0
	}
	if ascending {
		return nil
	}
	spans := make(map[string]span, len(events))
	for i, ev := range events {
		s, seen := spans[string(ev.Kv.Key)]
		if !seen {
			s.first = i
		}
		s.last = i
		spans[string(ev.Kv.Key)] = s
	}
	return spans
}
