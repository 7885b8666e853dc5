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

// play commits one revision for each word of script: "a=1" puts a key, "-a"
// deletes the keys that start with a, "many" puts 41 keys,
// and "." writes outside the prefix.
func play(t *testing.T, s store.Store, script string) (rev store.Revision) {
	t.Helper()
	for step := range strings.FieldsSeq(script) {
		key, value, _ := strings.Cut(step, "=")
		txn := putTxn(prefix.Key+key, value)
		switch {
		case step == ".":
			txn = putTxn("other", "")
		case step[0] == '-':
			txn = store.Txn{Deletes: []store.Range{{Key: prefix.Key + step[1:], Prefix: true}}}
		case step == "many":
			for i := range 40 {
				txn.Puts = append(txn.Puts, store.Put{Key: fmt.Sprint(prefix.Key, "many", i)})
			}
		}
		rev = commit(t, s, txn)
	}
	return rev
}

// A second server with a partly different history stands in for a restore. The watch
// has not offered to verify, so it cannot go on if it has no event to replay.
func TestW5_Restore(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before, seen, restored string
		want                   error
	}{
		"same history":              {"a=1 b=1", "c=1 -a a=2 -b .", "a=1 b=1 c=1 -a a=2 -b . .", nil},
		"same, recent keys gone":    {"a=1", "many -many", "a=1 many -many .", nil},
		"same, with no event":       {"a=1", ". .", "a=1 . . .", store.ErrCompacted},
		"revision went back":        {"a=1", "b=1 . .", "a=1 b=1", store.ErrRestored},
		"last value differs":        {"a=1", "a=2", "a=1 a=3 .", store.ErrRestored},
		"update lost before a drop": {"a=1 b=1", "a=2 -b", "a=1 b=1 -b . .", store.ErrRestored},
		"another key deleted":       {"a=1 b=1 many", "-a", "a=1 b=1 many -b .", store.ErrRestored},
		"old key updated since":     {"a=1 many", ". .", "a=1 many a=2 . .", store.ErrRestored},
		"old key deleted since":     {"a=1 many", ". .", "a=1 many -a . .", store.ErrRestored},
		"lost before the watch":     {"a=1 a=2", ".", "a=1 . . .", store.ErrCompacted},
		"lost, recent keys gone":    {"a=1", "a=2 many -many", "a=1 . . . .", store.ErrRestored},
	} {
		t.Run(name, func(t *testing.T) {
			original, restored := serve(t), serve(t)
			p, writer := link(t, original), direct(t, original)
			play(t, writer, c.before)
			w := watch(t, etcd.New(dial(t, p.Addr())))
			rev := play(t, writer, c.seen)
			_, err := follow(w, rev)
			require.NoError(t, err)

			play(t, direct(t, restored), c.restored)
			p.Switch(restored.Endpoint())
			keys, err := follow(w, rev+1)
			require.ErrorIs(t, err, c.want)
			require.Empty(t, keys)
		})
	}
}

func TestW5_RestoreWhileReconnecting(t *testing.T) {
	t.Parallel()
	var onSecondStream atomic.Pointer[func()]
	var streams atomic.Int32
	original, restored := serve(t, onStream(methodWatch, func(ss grpc.ServerStream, handle func(grpc.ServerStream) error) error {
		if streams.Add(1) == 2 {
			(*onSecondStream.Load())()
		}
		return handle(ss)
	})), serve(t)
	p := link(t, original)
	onSecondStream.Store(new(func() { p.Switch(restored.Endpoint()) }))
	w := watch(t, etcd.New(dial(t, p.Addr())))
	requireEvents(t, w, play(t, direct(t, original), "a=1"), "p/a")
	rev := play(t, direct(t, restored), "a=2 .")

	p.Switch(original.Endpoint())
	_, err := follow(w, rev)
	require.ErrorIs(t, err, store.ErrRestored)
}

func TestWatchStartsAfterWhatALaggingMemberHas(t *testing.T) {
	t.Parallel()
	var streams atomic.Int32
	s := direct(t, serve(t, onWatch(&streams, func(_ context.Context, _ int32, resp *pb.WatchResponse) bool {
		resp.Header.Revision = 1
		return true
	})))
	rev := put(t, s, "p/a", "1")
	w, err := s.Watch(t.Context(), store.WatchRequest{Prefix: prefix.Key})
	require.NoError(t, err)
	defer w.Close()
	first, err := w.Next()
	require.NoError(t, err)
	require.Equal(t, rev, first.Revision)
}
