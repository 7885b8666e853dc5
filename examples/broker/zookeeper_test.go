package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/zkserver"
)

func TestTheWalkThroughOnZooKeeper(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	server := zkserver.New(t, zkserver.Options{}).Addrs()[0]
	require.NoError(t, run(t.Context(), []string{"-zookeeper", server}, &out, io.Discard), out.String())
	require.Regexp(t, `(?s)^ZooKeeper is at .*F1 .*F2 .*F3 .*F4 .*F5 .*\nOK`, out.String())

	_, err := parseFlags([]string{"-zookeeper", server, "-endpoints", "127.0.0.1:1"}, io.Discard)
	require.ErrorContains(t, err, "only one of")
}
