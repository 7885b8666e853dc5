package faults_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/etcdbin"
	"github.com/metacache/metacache/store/etcd"
)

func TestOpenRefusesAnOldEtcdByVersion(t *testing.T) {
	binary := os.Getenv("METACACHE_OLD_ETCD")
	if binary == "" {
		t.Skip("set METACACHE_OLD_ETCD to an etcd binary older than 3.5.13")
	}
	t.Parallel()
	endpoint := etcdbin.StartCluster(t, binary, 1)[0].Endpoint()
	client := dial(t, endpoint)
	status, err := client.Status(deadline(t), endpoint)
	require.NoError(t, err)

	_, err = cache.Open(deadline(t), etcd.New(client, etcd.WithTimeout(patience)), prefix)
	require.ErrorContains(t, err, "etcd "+status.Version+" is too old: 3.5.13 or later is required")
	require.NotErrorIs(t, err, cache.ErrUnavailable)
	t.Log(err)
}
