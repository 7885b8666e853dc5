package main

import (
	"bytes"
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/internal/testutil/testmain"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/etcd/embedded"
	"github.com/metacache/metacache/store/memory"
	"github.com/metacache/metacache/store/storetest"
)

func TestMain(m *testing.M) { testmain.Run(m) }

// testConfig's timeout only bounds a test that is failing.
var testConfig = config{prefix: "/p/", timeout: time.Minute}

func runCommand(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, errOut bytes.Buffer
	status = run(t.Context(), args, &out, &errOut)
	return status, out.String(), errOut.String()
}

func dial(t *testing.T, endpoints ...string) *clientv3.Client {
	client, err := etcd.Dial(clientv3.Config{Endpoints: endpoints})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestF1_OnlyTheNaiveCacheIsStale(t *testing.T) {
	testmain.NeedServer(t)
	status, stdout, stderr := runCommand(t, "-timeout=1m")
	require.Zero(t, status, stderr)
	require.Empty(t, stderr)
	for _, row := range []string{
		`put orders = 3 +3 +3 +3 +3`,
		`del orders +- +- +- +-`,
		`put payments = 2 +2 +2 +2 +1 STALE`,
		`gets +501 +501 +501 +501`,
		`store reads: loads +2 +2 +2 +\d+`,
		`stale reads +0 +0 +0 +100`,
	} {
		require.Regexp(t, `(?m)^  `+row+`$`, stdout)
	}
}

func TestStaleReadOfOursIsAnError(t *testing.T) {
	r := &reader{
		name:    "ours",
		waitFor: func(context.Context, store.Revision) error { return nil },
		get:     func(context.Context, string) (Topic, error) { return Topic{Partitions: 1}, nil },
	}
	var out bytes.Buffer
	c := &comparison{out: &out, readers: []*reader{r}}
	require.NoError(t, c.show(t.Context(), change{topic: orders, value: "2"}))
	require.EqualError(t, c.report(), "ours served 100 stale reads")
	require.NotContains(t, out.String(), "OK")
}

func TestEndpointsAreLeftAsFound(t *testing.T) {
	testmain.NeedServer(t)
	server, err := embedded.Start(t.Context(), embedded.WithoutFsync())
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	client := dial(t, server.Endpoints()...)
	for _, key := range []string{"/other", "/p/", "/p/topics/orders", "/p/topics/payments"} {
		_, err := client.Put(t.Context(), key, "precious")
		require.NoError(t, err)
	}
	before, err := client.Get(t.Context(), "", clientv3.WithPrefix())
	require.NoError(t, err)

	status, _, stderr := runCommand(t, "-timeout=1m", "-prefix=/p/", "-endpoints", strings.Join(server.Endpoints(), ","))
	require.Zero(t, status, stderr)

	after, err := client.Get(t.Context(), "", clientv3.WithPrefix())
	require.NoError(t, err)
	require.Greater(t, after.Header.Revision, before.Header.Revision)
	require.Equal(t, before.Kvs, after.Kvs)
}

func TestInterruptedComparisonRemovesItsKeys(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	st := storetest.Wrap(memory.New())
	st.Intercept(func(_ context.Context, call storetest.Call) error {
		if call.Point == storetest.AfterCommit {
			interrupt()
		}
		return nil
	})
	require.ErrorIs(t, compare(ctx, st, testConfig, new(bytes.Buffer)), context.Canceled)
	for page, err := range st.Read(t.Context(), store.ReadRequest{Ranges: []store.Range{{Prefix: true}}}) {
		require.NoError(t, err)
		require.Empty(t, page.KVs)
	}
}

func TestBadFlags(t *testing.T) {
	for arg, want := range map[string]string{
		"-nope":         "not defined: -nope",
		"extra":         `unexpected argument "extra"`,
		"-prefix=/p":    "must end in /",
		"-prefix=":      "must end in /",
		"-timeout=0":    "must be positive",
		"-endpoints=":   "an address is empty",
		"-endpoints=, ": "an address is empty",
	} {
		status, stdout, stderr := runCommand(t, arg)
		require.Equal(t, 2, status, arg)
		require.Empty(t, stdout)
		require.Contains(t, stderr, want)
	}
}

func TestUnreachableEndpoint(t *testing.T) {
	// The listener never answers, and keeps the port from any other server.
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	for _, mode := range []string{"-follow=false", "-follow"} {
		status, _, stderr := runCommand(t, mode, "-timeout=100ms", "-endpoints", l.Addr().String())
		require.Equal(t, 1, status)
		require.Contains(t, stderr, "no answer from "+l.Addr().String())
	}
}
