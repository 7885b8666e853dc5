package etcd_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/metacache/metacache/internal/testutil/proxy"
	"github.com/metacache/metacache/internal/testutil/testbed"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
)

// A meter notes what a client's messages were like.
type meter struct {
	mu        sync.Mutex
	largest   int    // reply
	fragments []bool // whether each watch of all events asked for them
}

func (m *meter) HandleRPC(_ context.Context, s stats.RPCStats) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch s := s.(type) {
	case *stats.InPayload:
		m.largest = max(m.largest, s.Length)
	case *stats.OutPayload:
		req, _ := s.Payload.(*pb.WatchRequest)
		if create := req.GetCreateRequest(); create.GetProgressNotify() && len(create.Filters) == 0 {
			m.fragments = append(m.fragments, create.Fragment)
		}
	}
}

func (*meter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*meter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*meter) HandleConn(context.Context, stats.ConnStats)                       {}

func metered(t *testing.T, endpoint string) (*etcd.Store, *meter) {
	m := new(meter)
	client := dialWith(t, clientv3.Config{Endpoints: []string{endpoint}, DialOptions: []grpc.DialOption{grpc.WithStatsHandler(m)}})
	return etcd.New(client, etcd.WithTimeout(patience)), m
}

func (m *meter) read() (largest int, fragments []bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.largest, m.fragments
}

func TestE8_AScanMeetsSmallValuesAndThenLarge(t *testing.T) {
	s, meter := metered(t, serve(t).Endpoint())
	want := fill(t, s, 1300, 1)
	for i := range testbed.Size(26, 200) {
		want = append(want, fmt.Sprintf("p/large%03d", i))
		put(t, s, want[len(want)-1], strings.Repeat("v", 1<<20))
	}
	got, err := readKeys(t.Context(), s, prefix)
	require.NoError(t, err)
	require.Equal(t, want, got)
	largest, _ := meter.read()
	require.LessOrEqual(t, largest, 24<<20)
}

func TestE8_LargeValuesThatAWatchMissedComeInFragments(t *testing.T) {
	m := serve(t)
	p, writer := link(t, m), direct(t, m)
	s, meter := metered(t, p.Addr())
	w := verifying(t, s)
	p.Cut()
	value := make([]byte, 300<<10) // so that fragments end in the middle of revisions
	var revs []store.Revision
	for range testbed.Size(28, 350) {
		revs = append(revs, commit(t, writer, store.Txn{Puts: []store.Put{{Key: "p/a", Value: value}, {Key: "p/b", Value: value}, {Key: "p/c", Value: value}}}))
	}
	last := put(t, writer, "other", "")
	p.Heal()
	for len(revs) > 0 {
		b, err := w.Next()
		require.NoError(t, err)
		if !b.Unproven {
			require.Equal(t, revs[0], b.Revision)
			require.Len(t, b.Events, 3)
			revs = revs[1:]
		}
	}
	requireEvents(t, w, last)
	requireEvents(t, w, put(t, writer, "p/d", ""), "p/d")

	largest, fragments := meter.read()
	require.Less(t, largest, 4<<20)
	require.Equal(t, []bool{true, false}, fragments[len(fragments)-2:], "a stream that has caught up does without them")
}

func TestE8_W9_AHugeDeletionIsNeverFragmented(t *testing.T) {
	m := serve(t)
	writer := direct(t, m)
	const keys, each = 400, 16
	for i := range keys / each {
		var txn store.Txn
		for j := range each {
			txn.Puts = append(txn.Puts, store.Put{Key: fmt.Sprint("p/", i*each+j, strings.Repeat("k", 64<<10))})
		}
		commit(t, writer, txn)
	}
	s, meter := metered(t, m.Endpoint())
	w := verifying(t, s)
	got, err := follow(w, commit(t, writer, store.Txn{Deletes: []store.Range{prefix}}))
	require.NoError(t, err)
	require.Len(t, got, keys)
	largest, fragments := meter.read()
	require.Greater(t, largest, 24<<20, "the test is too small")
	require.NotContains(t, fragments, true)
}

func TestE8_ARestoreIsNoticedWhileAWatchLooksForAWayPastALargeResponse(t *testing.T) {
	var streams atomic.Int32
	var wire atomic.Pointer[proxy.Proxy]
	restored := serve(t)
	m := serve(t, onStream(methodWatch, func(ss grpc.ServerStream, handle func(grpc.ServerStream) error) error {
		if streams.Add(1) == 3 { // the first was cut, and the second was sent too much
			wire.Load().Switch(restored.Endpoint())
		}
		return handle(ss)
	}))
	p, writer := link(t, m), direct(t, m)
	wire.Store(p)
	put(t, writer, "other", "")
	put(t, writer, "other", "")
	w := verifying(t, etcd.New(dial(t, p.Addr())))
	p.Cut()
	fill(t, writer, 25, 1<<20)
	p.Heal()
	var err error
	for err == nil {
		_, err = w.Next()
	}
	require.ErrorIs(t, err, store.ErrRestored)
}
