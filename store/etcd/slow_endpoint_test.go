package etcd_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"github.com/metacache/metacache/store/etcd"
)

// An emptyKV answers reads as an empty cluster would, after a delay.
type emptyKV struct {
	pb.UnimplementedKVServer
	cluster uint64
	delay   time.Duration
}

func (kv *emptyKV) Range(context.Context, *pb.RangeRequest) (*pb.RangeResponse, error) {
	time.Sleep(kv.delay)
	return &pb.RangeResponse{Header: &pb.ResponseHeader{ClusterId: kv.cluster, Revision: 1}}, nil
}

func serveInMemory(t *testing.T, kv *emptyKV) (*bufconn.Listener, *grpc.Server) {
	listener, server := bufconn.Listen(1<<16), grpc.NewServer(grpc.WaitForHandlers(true))
	pb.RegisterKVServer(server, kv)
	go server.Serve(listener) //nolint:errcheck // it fails only when stopped
	t.Cleanup(server.Stop)
	return listener, server
}

// The clock is the test's own, so the right cluster always answers first.
func TestE3_ASlowEndpointOfAnotherClusterIsNamed(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		good, _ := serveInMemory(t, &emptyKV{cluster: 0xa})
		before, lost := serveInMemory(t, &emptyKV{cluster: 0xa})
		foreign, _ := serveInMemory(t, &emptyKV{cluster: 0xb, delay: 50 * time.Millisecond})
		var bad atomic.Pointer[bufconn.Listener]
		bad.Store(before)
		client := dialWith(t, clientv3.Config{
			Endpoints: []string{"good:1", "bad:1"},
			DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
				listener := good
				if addr == "bad:1" {
					listener = bad.Load()
				}
				conn, err := listener.DialContext(ctx)
				return forwarded{conn, new(net.TCPAddr)}, err // an address of its own, as a socket has
			})},
		})
		var log logBuffer
		s := etcd.New(client, log.option())
		read := func() {
			for range 2 { // the client takes its connections in turn
				_, err := readKeys(t.Context(), s, prefix)
				require.NoError(t, err)
			}
		}
		read()
		require.Empty(t, log.String())

		bad.Store(foreign)
		lost.Stop()
		time.Sleep(time.Second) // for the client to connect again
		read()
		require.Contains(t, log.String(), "endpoint=bad:1 cluster=b expected=a")
	})
}
