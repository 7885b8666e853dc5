package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/zkserver"
)

func TestF1_OnZooKeeper(t *testing.T) {
	server := zkserver.New(t, zkserver.Options{}).Addrs()[0]
	status, stdout, stderr := runCommand(t, "-zookeeper", server, "-timeout=1m")
	require.Zero(t, status, stderr)
	require.Regexp(t, `(?m)^  put payments = 2 +2 +2 +2 +1 STALE$`, stdout)

	status, _, stderr = runCommand(t, "-zookeeper", server, "-endpoints", "127.0.0.1:1")
	require.Equal(t, 2, status)
	require.Contains(t, stderr, "only one of")
}
