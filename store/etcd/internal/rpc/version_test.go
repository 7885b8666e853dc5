package rpc

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
)

func TestAnOldGRPCIsRefusedByName(t *testing.T) {
	for _, old := range []string{"1.9.2", "1.59.0", "1.82.1"} {
		require.ErrorContains(t, CheckGRPC(old), "gRPC "+old+" is too old")
	}
	for _, recent := range []string{grpc.Version, "1.83.0-dev", "1.100.0"} {
		require.NoError(t, CheckGRPC(recent))
	}
}
