package postgres_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/postgres"
)

const injectedCause = "an injected cause"

// failing makes the next calls of one of the store's routines fail with a SQLSTATE.
func failing(t *testing.T, srv *pgserver.Server, schema, routine, code string, calls int) {
	const begin = "\nBEGIN\n"
	source := value(t, srv, fmt.Sprintf("SELECT pg_get_functiondef('%s.%s'::regproc)", schema, routine))
	require.Contains(t, source, begin)
	raise := fmt.Sprintf("IF nextval('%s.calls') <= %d THEN RAISE '%s' USING ERRCODE = '%s'; END IF;\n", schema, calls, injectedCause, code)
	require.NoError(t, srv.Exec("CREATE SEQUENCE "+schema+".calls; "+strings.Replace(source, begin, begin+raise, 1)))
}

// wasCalled is a condition that holds once the failing routine has been called.
func wasCalled(schema string) string { return "(SELECT is_called FROM " + schema + ".calls)" }

// A request that runs while pg_restore replaces the tables can fail with any of these.
func TestAWatchOutlastsTheErrorsOfARestore(t *testing.T) {
	t.Parallel()
	for _, code := range []string{"XX000", "3F000", "42704", "42883", "42P01"} {
		t.Run(code, func(t *testing.T) {
			srv, schema := shared(t)
			w, _ := watch(t, open(t, srv.URL(), schema))
			failing(t, srv, schema, "read_changes", code, 3)
			put(t, open(t, srv.URL(), schema), "a", "")
			expect(t, w, "a")
		})
	}
}

func TestALastingInternalErrorEndsTheWatchWithItsCause(t *testing.T) {
	srv, schema := shared(t)
	w, _ := watch(t, open(t, srv.URL(), schema))
	failing(t, srv, schema, "read_changes", "XX000", 10)
	put(t, open(t, srv.URL(), schema), "a", "")
	_, err := w.Next()
	require.ErrorContains(t, err, injectedCause)
}

func TestLeasesEndWhileCompactionFails(t *testing.T) {
	const diskFull = "53100"
	srv, schema := shared(t)
	st := open(t, srv.URL(), schema, postgres.WithTimeout(time.Hour), postgres.WithHistory(time.Millisecond))
	contents(t, st)
	failing(t, srv, schema, "compact", diskFull, math.MaxInt)
	put(t, st, "a", "1")
	put(t, st, "a", "2")
	require.NoError(t, srv.Await(wasCalled(schema)))
	_, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Millisecond})
	require.NoError(t, err)
	require.NoError(t, srv.Await("NOT EXISTS (SELECT FROM "+schema+".leases)"))
}

// The server has one code for a missing type and for a setting that it does not know.
func TestAnUnknownSettingInTheAddressIsNoOutage(t *testing.T) {
	srv, schema := shared(t)
	requireRefused(t, open(t, srv.URL()+"&schema=public", schema), "unrecognized configuration parameter")
}
