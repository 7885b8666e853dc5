package etcd_test

import (
	"context"
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/metacache/metacache/store/etcd"
)

func TestE16_EndpointsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	m := serve(t)
	a, b := link(t, m).Addr(), link(t, m).Addr()
	for _, typed := range [][]string{
		{a + "," + b},
		{a, " " + b},
		{a + "\n", b + "\r\n"},
		{"\uFEFF" + a + "\r\n" + b + "\r\n"},
		{a + " ,\t" + b + ","},
		{a + "; " + b},
		{a + "\u00A0" + b},
		{"", a, " ", b + "/", ""},
	} {
		given := slices.Clone(typed)
		client := dial(t, given...)
		require.Equal(t, []string{a, b}, client.Endpoints(), "%q", typed)
		require.Equal(t, typed, given, "the caller's slice is left alone")
		put(t, etcd.New(client), "p/a", "")
	}

	socket := "unix://" + t.TempDir() + "/a b,c"
	for _, e := range []string{"http://" + a, "HTTP://" + a + "/v3", socket} {
		require.Equal(t, []string{e}, dial(t, e+"\n").Endpoints())
	}
	socket = "unix://" + t.TempDir() + "/a"
	for _, list := range [][]string{{socket, a}, {a, socket}, {socket, socket + "2"}} {
		require.Equal(t, list, dial(t, list[0]+","+list[1]).Endpoints())
	}
}

func TestE16_AnEndpointThatCouldNeverBeDialedIsNamed(t *testing.T) {
	t.Parallel()
	good := serve(t).Endpoint()
	for _, bad := range []string{"localhost", "http://localhost", "localhost:", "localhost:65536", "localhost:23x9", "::1:2379",
		`"` + good + `"`, "tcp://" + good, good + "/v3", "m1=http://" + good, "[" + good + "]"} {
		_, err := etcd.Dial(clientv3.Config{Endpoints: []string{good, bad}})
		require.ErrorContains(t, err, "is not host:port", bad)
	}
	_, err := etcd.Dial(clientv3.Config{Endpoints: []string{"http://" + good, "https://" + good}})
	require.ErrorContains(t, err, "mix http and https")
}

func TestE16_TheCallersOwnDialerJudgesItsAddresses(t *testing.T) {
	t.Parallel()
	m := serve(t)
	tunnel := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", m.Endpoint())
	})
	for _, e := range []string{"kube-system/etcd-0:2379", "etcd-0", "etcd-0:client"} {
		client := dialWith(t, clientv3.Config{Endpoints: []string{e + "\n"}, DialOptions: []grpc.DialOption{tunnel}})
		require.Equal(t, []string{e}, client.Endpoints())
		put(t, etcd.New(client), "p/a", "")
	}
}

func TestE16_NewNamesAnUntidyEndpointOfTheCallersClient(t *testing.T) {
	t.Parallel()
	good := serve(t).Endpoint()
	toServer := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", good)
	})
	for _, bad := range []string{" " + good, good + "\n", good + "," + good} {
		client, err := clientv3.New(clientv3.Config{Endpoints: []string{good, bad}, DialOptions: []grpc.DialOption{toServer}, Logger: zap.NewNop()})
		require.NoError(t, err)
		for _, err := range callAll(t.Context(), etcd.New(client)) {
			require.ErrorContains(t, err, strconv.Quote(bad)+" would never be reached")
		}
		require.NoError(t, client.Close())
	}
}
