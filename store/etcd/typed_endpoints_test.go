package etcd_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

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
