// Package faults_test puts caches through the faults that take a real etcd: a
// member that fails or lags, a restore, auth, a full quota and TLS. Tests are
// named for their scenarios in docs/failures.md.
package faults_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/testmain"
)

func TestMain(m *testing.M) { testmain.Run(m) }

const (
	prefix = "/b/"
	// patience bounds every wait. No passing test waits for it.
	patience = 2 * time.Minute
	// never is longer than any test.
	never = time.Hour
)

func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// until polls on the test's goroutine, so done may end the test.
func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		require.Less(t, time.Since(start), patience, "waiting until %s", what)
	}
}

func await(t *testing.T, what string, gate context.Context) { //nolint:revive // gate is an event, not the call's context
	t.Helper()
	until(t, what, func() bool { return gate.Err() != nil })
}

func errOf[T any](_ T, err error) error { return err }
