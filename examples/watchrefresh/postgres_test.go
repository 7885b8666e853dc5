package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
)

func TestF1_OnPostgres(t *testing.T) {
	url := pgserver.New(t).URL() + "&password=secret"
	status, stdout, stderr := runCommand(t, "-postgres", url, "-timeout=1m")
	require.Zero(t, status, stderr)
	require.Regexp(t, `(?m)^  put payments = 2 +2 +2 +2 +1 STALE$`, stdout)
	require.NotContains(t, stdout, "secret")

	status, _, stderr = runCommand(t, "-postgres", url, "-endpoints", "127.0.0.1:1")
	require.Equal(t, 2, status)
	require.Contains(t, stderr, "only one of")
}
