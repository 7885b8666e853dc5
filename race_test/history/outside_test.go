package history_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/metacache/metacache/cache"
)

// outside reaches each member by bare gRPC, past the proxies. It shares no code
// with the library, and unlike clientv3 it never sends a write twice.
type outside struct {
	t     *testing.T
	conns [members]*grpc.ClientConn
	// sequences counts the series of events, such as "DELETE PUT", that one key
	// has had in one revision.
	sequences map[string]int
}

func dialOutside(t *testing.T, s servers) *outside {
	o := &outside{t: t, sequences: map[string]int{}}
	for i := range o.conns {
		conn, err := grpc.NewClient(s.endpoint(i),
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1, MaxDelay: 20 * time.Millisecond},
				MinConnectTimeout: patience,
			}))
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		o.conns[i] = conn
	}
	return o
}

// persist offers a chore of the test's own to each member in turn until it is done.
func (o *outside) persist(what string, chore func(context.Context, *grpc.ClientConn) error) {
	began := time.Now()
	for i := 0; ; i++ {
		ctx, cancel := context.WithTimeout(o.t.Context(), 500*time.Millisecond+time.Since(began)/2)
		err := chore(ctx, o.conns[i%members])
		cancel()
		if err == nil {
			return
		}
		require.Less(o.t, time.Since(began), patience, "%s: %v", what, err)
		time.Sleep(10 * time.Millisecond)
	}
}

// commit applies parts, whose conditions it ignores, in one transaction.
func commit(ctx context.Context, conn *grpc.ClientConn, parts []part) (revision, error) {
	var ops []*pb.RequestOp
	for _, p := range parts {
		put := &pb.PutRequest{Key: []byte(prefix + p.key), Value: []byte(p.value)}
		ops = append(ops, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}})
	}
	resp, err := pb.NewKVClient(conn).Txn(ctx, &pb.TxnRequest{Success: ops})
	return revision(resp.GetHeader().GetRevision()), err
}

// record extends h to the store's current revision. It watches all keys, so
// that every revision has an event and a gap would show.
func (o *outside) record(h *truth) {
	o.persist("recording the history", func(ctx context.Context, conn *grpc.ClientConn) error {
		now, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(prefix)})
		if err != nil {
			return err
		}
		stream, err := pb.NewWatchClient(conn).Watch(ctx)
		if err != nil {
			return err
		}
		all := &pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: int64(h.head + 1)}
		if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: all}}); err != nil {
			return err
		}
		for h.head < revision(now.Header.Revision) {
			resp, err := stream.Recv()
			if err != nil {
				return err
			}
			require.False(o.t, resp.Canceled, "the recording watch ended: %v", resp)
			sequences := map[keyAt][]string{} // a response holds whole revisions
			for _, ev := range resp.Events {
				ch := change{rev: revision(ev.Kv.ModRevision)}
				require.True(o.t, ch.rev == h.head || ch.rev == h.head+1, "etcd went from %d to %d", h.head, ch.rev)
				h.head = ch.rev
				if ev.Type == mvccpb.PUT {
					ch.version = version{string(ev.Kv.Value), revision(ev.Kv.CreateRevision), ch.rev, cache.SessionID(ev.Kv.Lease)}
				}
				if key, ok := strings.CutPrefix(string(ev.Kv.Key), prefix); ok || key == receipt || strings.HasPrefix(key, claimsPrefix) {
					h.add(key, ch)
					sequences[keyAt{key, ch.rev}] = append(sequences[keyAt{key, ch.rev}], ev.Type.String())
				}
			}
			for _, events := range sequences {
				o.sequences[strings.Join(events, " ")]++
			}
		}
		return nil
	})
}

// compact records the history, and then has the store discard it.
func (o *outside) compact(h *truth) {
	o.record(h)
	// Compacting at exactly a revision that deleted a key and put it again makes
	// etcd discard the put, and exit when the key is next read.
	rev := h.head
	for h.recreatesAt(rev) {
		rev--
	}
	o.persist("compacting", func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewKVClient(conn).Compact(ctx, &pb.CompactionRequest{Revision: int64(rev)})
		if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) { // by an earlier try
			return nil
		}
		return err
	})
}

// leader returns the leader's index, and every member's ID.
func (o *outside) leader() (leader int, ids [members]uint64) {
	o.persist("finding the leader", func(ctx context.Context, _ *grpc.ClientConn) error {
		leader = -1
		for i, conn := range o.conns {
			status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
			if err != nil {
				return err
			}
			if ids[i] = status.Header.MemberId; ids[i] == status.Leader {
				leader = i
			}
		}
		if leader < 0 {
			return fmt.Errorf("none of %x leads", ids)
		}
		return nil
	})
	return leader, ids
}

// moveLeader makes another member lead.
func (o *outside) moveLeader() {
	from, ids := o.leader()
	o.persist("moving the leader", func(ctx context.Context, _ *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(o.conns[from]).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: ids[(from+1)%members]})
		if errors.Is(rpctypes.Error(err), rpctypes.ErrNotLeader) {
			return nil
		}
		return err
	})
}
