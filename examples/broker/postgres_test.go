package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
)

func TestTheWalkThroughOnPostgres(t *testing.T) {
	var out strings.Builder
	url := pgserver.New(t).URL() + "&password=secret"
	require.NoError(t, run(t.Context(), []string{"-postgres", url}, &out, io.Discard), out.String())
	require.Regexp(t, `(?s)^The store is PostgreSQL.*F1 .*F2 .*F3 .*F4 .*F5 .*\nOK`, out.String())
	require.NotContains(t, out.String(), "secret")

	_, err := parseFlags([]string{"-postgres", url, "-endpoints", "127.0.0.1:1"}, io.Discard)
	require.ErrorContains(t, err, "only one of")
}
