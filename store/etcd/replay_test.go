package etcd_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// A second server with a partly different history stands in for a restore.
func TestE7_ReplayTellsARestoreFromAReconnect(t *testing.T) {
	t.Parallel()
	locks := "" // each holder of a lock has a key of its own
	for i := range 16 {
		locks += fmt.Sprintf(" lock%d=1 -lock", i)
	}
	for name, c := range map[string]struct {
		before, seen, restored string
		compact                store.Revision // of the second server
		unproven               bool
		want                   error
	}{
		"same history":                  {"a=1 b=1", "c=1 -a a=2 -b .", "a=1 b=1 c=1 -a a=2 -b . .", 0, false, nil},
		"same, ending in an event":      {"a=1", "many -many", "a=1 many -many .", 0, false, nil},
		"same, with no event":           {"a=1", ". .", "a=1 . . .", 0, true, nil},
		"same, older events compacted":  {"a=1", "b=1 -a c=1 .", "a=1 b=1 -a c=1 . .", 4, false, nil},
		"same, all events compacted":    {"a=1", "b=1 -a .", "a=1 b=1 -a . .", 4, true, nil},
		"same, compacted at the resume": {"a=1", "b=1 -a", "a=1 b=1 -a .", 4, true, nil},
		"compacted past the resume":     {"a=1", "b=1", "a=1 b=1 .", 4, false, store.ErrCompacted},
		"revision went back":            {"a=1", "b=1 . .", "a=1 b=1", 0, false, store.ErrRestored},
		"last value differs":            {"a=1", "a=2", "a=1 a=3 .", 0, false, store.ErrRestored},
		"last event is missing":         {"a=1", "b=1 a=2 .", "a=1 b=1 . . .", 0, false, store.ErrRestored},
		"last deletion is missing":      {"a=1 b=1", "-a .", "a=1 b=1 . . .", 0, false, store.ErrRestored},
		"an event moved":                {"a=1", "b=1 .", "a=1 . b=1 .", 0, false, store.ErrRestored},
		"an event too many":             {"a=1", "b=1 . .", "a=1 b=1 . -a .", 0, false, store.ErrRestored},
		"an event where there was none": {"a=1", ". .", "a=1 a=2 . .", 0, false, store.ErrRestored},
		"same put, on another past":     {". a=1", "a=2", "a=1 a=1 a=2 .", 0, false, store.ErrRestored},
		"differs after a compaction":    {"a=1", "b=1 c=1", "a=1 b=1 c=2 .", 3, false, store.ErrRestored},
		"another deletion, then quiet":  {"t0=1 t1=1 many", "-t0" + locks, "t0=1 t1=1 many -t1" + strings.Repeat(" .", 33), 0, false, store.ErrRestored},
		"another deletion, same locks":  {"t0=1 t1=1 many", "-t0" + locks, "t0=1 t1=1 many -t1" + locks + " .", 0, false, store.ErrRestored},
		"lost before the watch":         {"a=1 a=2", ".", "a=1 . . .", 0, true, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			original, restored := serve(t), serve(t)
			p, writer := link(t, original), direct(t, original)
			play(t, writer, c.before)
			w := verifying(t, etcd.New(dial(t, p.Addr())))
			rev := play(t, writer, c.seen)
			_, err := follow(w, rev)
			require.NoError(t, err)

			play(t, direct(t, restored), c.restored)
			if c.compact != 0 {
				require.NoError(t, backend(dial(t, restored.Endpoint())).Compact(t.Context(), c.compact))
			}
			p.Switch(restored.Endpoint())
			w.Want(rev + 1)
			b, err := w.Next()
			if c.unproven {
				require.NoError(t, err)
				require.Equal(t, store.Batch{Revision: rev, Unproven: true, Resumed: true}, b)
				b, err = w.Next()
			}
			require.ErrorIs(t, err, c.want)
			if c.want == nil {
				require.Equal(t, store.Batch{Revision: rev + 1, Resumed: !c.unproven}, b)
			}
		})
	}
}

func TestE5_E6_AVerifyingWatchNeverReadsTheRangeOfItsPrefix(t *testing.T) {
	t.Parallel()
	var ranges, streams, replayed atomic.Int32
	m := serve(t,
		onUnary(methodRange, func(ctx context.Context, req any, handle grpc.UnaryHandler) (any, error) {
			if len(req.(*pb.RangeRequest).RangeEnd) > 0 {
				ranges.Add(1)
			}
			return handle(ctx, req)
		}),
		onWatch(&streams, func(_ context.Context, _ int32, resp *pb.WatchResponse) bool {
			for _, ev := range resp.Events {
				if string(ev.Kv.Key) == "p/a" {
					replayed.Add(1)
				}
			}
			return true
		}))
	p, writer := link(t, m), direct(t, m)
	fill(t, writer, 300, 10)
	rev := put(t, writer, "other", "")
	w := verifying(t, etcd.New(dial(t, p.Addr())))
	for range 2 {
		p.Switch(m.Endpoint())
		b, err := w.Next()
		require.NoError(t, err)
		require.Equal(t, store.Batch{Revision: rev, Unproven: true, Resumed: true}, b)
	}

	for i := range 200 {
		rev = put(t, writer, "p/a", fmt.Sprint(i))
	}
	_, err := follow(w, rev)
	require.NoError(t, err)
	replayed.Store(0)
	p.Switch(m.Endpoint())
	rev = put(t, writer, "p/b", "")
	b, err := w.Next()
	require.NoError(t, err)
	require.Equal(t, rev, b.Revision, "events prove the history, so nothing is unproven")
	require.True(t, b.Resumed)
	require.EqualValues(t, 1+128, replayed.Load(), "the revision at which the stream starts, and those that are compared")
	require.Zero(t, ranges.Load())

	put(t, writer, "p/c", "")
	b, err = w.Next()
	require.NoError(t, err)
	require.False(t, b.Resumed, "only the first batch after a reconnect says so")
}

func TestTheFirstBatchNamesTheCluster(t *testing.T) {
	t.Parallel()
	m := serve(t)
	w, err := direct(t, m).Watch(t.Context(), store.WatchRequest{})
	require.NoError(t, err)
	defer w.Close()
	b, err := w.Next()
	require.NoError(t, err)
	require.Equal(t, m.Server().Cluster().ID().String(), b.Cluster)
}
