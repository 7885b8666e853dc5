package watch

import (
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/metacache/metacache/store"
)

func TestAReplayIsBoundedInRevisionsAndBytes(t *testing.T) {
	var h tail
	for rev := store.Revision(10); rev <= 100; rev += 10 {
		h.add(record{rev: rev, bytes: maxRecordBytes / 3})
	}
	r := h.replay(100)
	require.EqualValues(t, 79, r.base)
	require.Len(t, r.expected, 3)

	h.add(record{rev: 110, bytes: 2 * maxRecordBytes})
	require.Len(t, h.replay(109+maxReplaySpan).expected, 1, "the last record is kept whatever its size")
	r = h.replay(1_000_000)
	require.EqualValues(t, 1_000_000-maxReplaySpan, r.base)
	require.False(t, r.proves)
}

func TestE8_FragmentsOfManySmallEventsAreGivenUp(t *testing.T) {
	events := make([]*mvccpb.Event, 6000)
	for i := range events {
		events[i] = &mvccpb.Event{Kv: &mvccpb.KeyValue{ModRevision: int64(i)}}
	}
	var st stream
	_, err := st.keepWhole(&pb.WatchResponse{Events: events, Fragment: true})
	require.NoError(t, err)
	_, err = st.keepWhole(&pb.WatchResponse{Events: events, Fragment: true})
	require.ErrorIs(t, err, store.ErrCompacted)
}

func TestW10_ALargeRevisionTakesLinearSpace(t *testing.T) {
	const keys = 1000
	var events []*mvccpb.Event
	for i := range 2 * keys { // each key is deleted, and then put
		kv := &mvccpb.KeyValue{Key: []byte{byte(i % keys >> 8), byte(i % keys)}, ModRevision: 9}
		ev := &mvccpb.Event{Type: mvccpb.DELETE, Kv: kv}
		if i >= keys {
			ev.Type, kv.CreateRevision = mvccpb.PUT, 9
		}
		events = append(events, ev)
	}
	require.Len(t, netBatch(events).Events, keys)
	require.Less(t, testing.AllocsPerRun(1, func() { netBatch(events) }), 2.0*float64(len(events)))
}
