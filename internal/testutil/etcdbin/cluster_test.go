//go:build unix

package etcdbin_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/etcdbin"
)

func TestMemberReturnsAfterEachFault(t *testing.T) {
	if etcdbin.Path() == "" {
		t.Skip("set METACACHE_ETCD to an etcd binary")
	}
	p := etcdbin.StartCluster(t, etcdbin.Path(), 3)[0]
	silent := func() bool {
		client := http.Client{Timeout: 200 * time.Millisecond}
		resp, err := client.Get("http://" + p.Endpoint() + "/version")
		if err == nil {
			resp.Body.Close()
		}
		return err != nil
	}
	p.Freeze()
	require.Eventually(t, silent, time.Minute, time.Millisecond)
	p.Thaw()
	require.NoError(t, p.Await())
	p.Kill()
	require.True(t, silent())
	p.Start()
	require.NoError(t, p.Await())
}
