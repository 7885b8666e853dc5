package postgres_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/metacache/metacache/internal/testutil/pgserver"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/postgres"
)

var update = flag.Bool("update", false, "rewrite testdata/format1.txt")

// allCalls makes each kind of call, and returns the errors.
func allCalls(t *testing.T, st store.Store) []error {
	_, read := readAt(st, 0)
	_, committed := st.Commit(t.Context(), putting("k", "v"))
	_, watched := st.Watch(t.Context(), store.WatchRequest{})
	_, granted := st.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Minute})
	return []error{read, committed, watched, granted}
}

// requireRefused checks that every call fails for certain, and not as in an outage.
func requireRefused(t *testing.T, st store.Store, message string) {
	t.Helper()
	for _, err := range allCalls(t, st) {
		require.ErrorContains(t, err, message)
		require.NotErrorIs(t, err, store.ErrUnavailable)
		require.NotErrorIs(t, err, store.ErrUnknownOutcome)
	}
}

// A change to the tables or the routines needs a new format, and a way to upgrade to it.
func TestTheFormatIsAsRecorded(t *testing.T) {
	srv, schema := shared(t)
	contents(t, open(t, srv.URL(), schema))
	got := value(t, srv, strings.ReplaceAll(`SELECT string_agg(line, E'\n' ORDER BY line) || E'\n' FROM (
		SELECT format('column %s %s %s %s %s', relname, attnum, attname, atttypid::regtype, attnotnull)
		FROM pg_attribute JOIN pg_class c ON c.oid = attrelid WHERE relnamespace = 'NAME'::regnamespace AND relkind = 'r' AND attnum > 0
		UNION ALL SELECT replace(indexdef, 'NAME.', '') FROM pg_indexes WHERE schemaname = 'NAME'
		UNION ALL SELECT format('routine %s(%s) %s', proname, replace(oidvectortypes(proargtypes), 'NAME.', ''), md5(prosrc))
		FROM pg_proc WHERE pronamespace = 'NAME'::regnamespace) lines (line)`, "NAME", schema))
	if *update {
		require.NoError(t, os.WriteFile("testdata/format1.txt", []byte(got), 0o644))
	}
	want, err := os.ReadFile("testdata/format1.txt")
	require.NoError(t, err)
	require.Equal(t, string(want), got)
}

func TestRowsOfFormat1KeepTheirMeaning(t *testing.T) {
	srv, schema := shared(t)
	contents(t, open(t, srv.URL(), schema))
	rows, err := os.ReadFile("testdata/format1.sql")
	require.NoError(t, err)
	require.NoError(t, srv.Exec("SET search_path = "+schema+";"+string(rows)))

	st := open(t, srv.URL(), schema)
	for rev, want := range map[store.Revision]map[string]string{10: {"a": "1", "b": "1"}, 11: {"a": "2", "b": "1", "c": ""}, 12: {"a": "2", "c": ""}} {
		got, err := readAt(st, rev)
		require.NoError(t, err)
		require.Equal(t, want, got, "at %d", rev)
	}
	_, err = readAt(st, 9)
	require.ErrorIs(t, err, store.ErrCompacted)
	_, first := watch(t, st)
	require.Equal(t, store.Batch{Revision: 12, Cluster: "ff"}, first)
	lease, err := st.Lease(t.Context(), store.LeaseRequest{Op: store.Renew, ID: 7})
	require.NoError(t, err)
	require.Equal(t, time.Hour, lease.TTL)
	commit(t, st, store.Txn{Guards: []store.Guard{{Key: "c", Condition: store.HeldBy, Revision: 11, Lease: 7}}})
}

func TestANewerFormatIsRefused(t *testing.T) {
	srv, schema := shared(t)
	running := open(t, srv.URL(), schema)
	w, _ := watch(t, running)
	require.NoError(t, srv.Exec("UPDATE "+schema+".store SET format = 2"))
	requireRefused(t, running, "have format 2")
	requireRefused(t, open(t, srv.URL(), schema), "have format 2")
	_, err := w.Next()
	require.ErrorContains(t, err, "have format 2")
	require.Equal(t, "0", value(t, srv, "SELECT count(*) FROM "+schema+".keys"))
}

func TestARenamedSchemaIsRefused(t *testing.T) {
	srv, schema := shared(t)
	contents(t, open(t, srv.URL(), schema))
	require.NoError(t, srv.Exec("ALTER SCHEMA "+schema+" RENAME TO "+schema+"2"))
	requireRefused(t, open(t, srv.URL(), schema+"2"), "rename it back")
}

// firstUseVariable makes the test binary a client. It holds a URL and a schema.
const firstUseVariable = "METACACHE_TEST_FIRST_USE"

// firstUse connects, says so, and puts a key once its input ends.
func firstUse(url, schema string) error {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	if err := pool.Ping(ctx); err != nil {
		return err
	}
	fmt.Println()
	_, _ = io.ReadAll(os.Stdin) // an error ends it too
	_, err = postgres.New(pool, postgres.WithSchema(schema), patient).Commit(ctx, putting(fmt.Sprint(os.Getpid()), ""))
	return err
}

func TestManyProcessesMakeTheTablesAtOnce(t *testing.T) {
	srv, _ := shared(t)
	urls := []string{srv.URL(), srv.URL() + "&default_transaction_isolation=serializable", pgserver.NewBouncer(t, srv.Addr).URL()}
	self, err := os.Executable()
	require.NoError(t, err)
	for _, schemaExists := range []bool{false, true} {
		schema := pgserver.NewName()
		if schemaExists {
			require.NoError(t, srv.Exec("CREATE SCHEMA "+schema))
		}
		gate, start, err := os.Pipe()
		require.NoError(t, err)
		var clients []*exec.Cmd
		for i := range 12 {
			cmd := exec.CommandContext(t.Context(), self)
			cmd.Env = append(cmd.Environ(), firstUseVariable+"="+urls[i%len(urls)]+" "+schema, "GORACE=atexit_sleep_ms=0")
			cmd.Stdin, cmd.Stderr = gate, os.Stderr
			connected, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			_, err = connected.Read(make([]byte, 1))
			require.NoError(t, err)
			clients = append(clients, cmd)
		}
		require.NoError(t, errors.Join(gate.Close(), start.Close()))
		for _, cmd := range clients {
			require.NoError(t, cmd.Wait())
		}
		require.Len(t, contents(t, open(t, srv.URL(), schema)), len(clients))
	}
}

func TestARoleThatLacksARightIsToldWhatToRun(t *testing.T) {
	srv, _ := shared(t)
	for name, prepare := range map[string]func(schema string){
		"no schema":      func(string) {},
		"another's":      func(schema string) { require.NoError(t, srv.Exec("CREATE SCHEMA "+schema)) },
		"another's used": func(schema string) { contents(t, open(t, srv.URL(), schema)) },
		"hardened": func(schema string) {
			contents(t, open(t, srv.URL(), schema))
			require.NoError(t, srv.Exec("REVOKE ALL ON ALL ROUTINES IN SCHEMA "+schema+" FROM PUBLIC"))
		},
	} {
		role, schema := pgserver.NewName(), pgserver.NewName()
		require.NoError(t, srv.Exec("CREATE ROLE "+role+" LOGIN"))
		prepare(schema)
		st := open(t, srv.URL()+"&user="+role, schema)
		requireRefused(t, st, "permission denied")

		_, err := readAt(st, 0)
		_, remedy, _ := strings.Cut(err.Error(), "run: ")
		require.NoError(t, srv.Exec(remedy), name)
		require.NoError(t, errors.Join(allCalls(t, st)...), name)
	}
}

func TestTheManualsSQLGivesEachRoleItsRights(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/postgres.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```sql(.*?)```").FindAllStringSubmatch(string(page), -1)
	roles, srv := []string{"broker", "other"}, pgserver.New(t)
	require.Len(t, blocks, len(roles))
	for i, role := range roles {
		require.NoError(t, srv.Exec("CREATE ROLE "+role+" LOGIN;"+blocks[i][1]))
		require.NoError(t, errors.Join(allCalls(t, open(t, srv.URL()+"&user="+role, "metacache"))...), role)
	}
}

func TestARoleThatOnlyReadsCanWatch(t *testing.T) {
	srv, schema := shared(t)
	writer, role := open(t, srv.URL(), schema), pgserver.NewName()
	put(t, writer, "a", "1")
	require.NoError(t, srv.Exec(fmt.Sprintf("CREATE ROLE %s LOGIN; GRANT USAGE ON SCHEMA %s TO %[1]s; GRANT SELECT ON ALL TABLES IN SCHEMA %[2]s TO %[1]s", role, schema)))
	reader := open(t, srv.URL()+"&user="+role, schema)
	w, _ := watch(t, reader)
	put(t, writer, "b", "2")
	expect(t, w, "b")
	require.Equal(t, map[string]string{"a": "1", "b": "2"}, contents(t, reader))
	_, err := reader.Commit(t.Context(), putting("c", ""))
	require.ErrorContains(t, err, "permission denied")
}

// With a lease to expire and history to compact, none of these may try to.
func TestReadersChangeNothingAndCauseNoError(t *testing.T) {
	t.Parallel()
	srv := pgserver.New(t, "log_statement=all", "log_line_prefix=%a ")
	_, err := readAt(open(t, srv.URL(), "m", postgres.WithReadOnly()), 0)
	require.ErrorIs(t, err, postgres.ErrNoStore)
	require.Equal(t, "false", value(t, srv, "EXISTS (SELECT FROM pg_namespace WHERE nspname = 'm')"))

	writer := open(t, srv.URL(), "m")
	put(t, writer, "k", "v")
	_, err = writer.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
	require.NoError(t, err)
	writer.Close()
	require.NoError(t, srv.Exec("CREATE ROLE reader LOGIN; GRANT USAGE ON SCHEMA m TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA m TO reader"))
	srv.Stop()
	require.NoError(t, srv.Start()) // with an empty log

	brief := postgres.WithHistory(time.Microsecond)
	looking := open(t, srv.URL()+"&application_name=looking", "m", brief, postgres.WithReadOnly())
	_, committed := looking.Commit(t.Context(), putting("k", ""))
	_, granted := looking.Lease(t.Context(), store.LeaseRequest{Op: store.Grant, TTL: time.Hour})
	for _, err := range []error{committed, granted, looking.RaiseRevision(t.Context(), 1)} {
		require.ErrorContains(t, err, "WithReadOnly")
	}
	for _, st := range []store.Store{
		looking,
		open(t, srv.URL()+"&application_name=role&user=reader", "m", brief),
		open(t, srv.URL()+"&application_name=session&default_transaction_read_only=on", "m", brief),
	} {
		require.Equal(t, map[string]string{"k": "v"}, contents(t, st))
	}
	for _, name := range []string{"role", "session"} {
		ticks := regexp.MustCompile(`(?m)^` + name + ` .*\.tick\(`)
		require.Eventually(t, func() bool { return len(ticks.FindAllString(srv.Log(), -1)) >= 2 }, time.Minute, 20*time.Millisecond)
	}
	require.NotContains(t, srv.Log(), "ERROR")
	require.NotRegexp(t, `(?m)^looking .*CALL`, srv.Log())
}

func TestAWrongPasswordIsRefusedAndNotShown(t *testing.T) {
	srv, schema := shared(t)
	const password = "opensesame"
	credentials := "&user=" + pgserver.GuardedRole + "&password=" + password
	for _, url := range []string{srv.URL(), pgserver.NewBouncer(t, srv.Addr).URL()} {
		st := open(t, url+credentials, schema, postgres.WithTimeout(10*time.Second))
		requireRefused(t, st, "authentication failed")
		require.NotContains(t, fmt.Sprintf("%+v", allCalls(t, st)), password)
	}
	p := newProxy(t, srv.Addr)
	p.Cut()
	unreachable := open(t, pgserver.URL(p.Addr())+credentials, schema, postgres.WithTimeout(100*time.Millisecond))
	require.NotContains(t, fmt.Sprintf("%+v", allCalls(t, unreachable)), password)
}

func TestAWrongAddressIsRefused(t *testing.T) {
	srv, schema := shared(t)
	requireRefused(t, open(t, srv.URL()+"&user=nobody", schema), `role "nobody" does not exist`)
	requireRefused(t, open(t, srv.URL()+"&dbname=nothing", schema), `database "nothing" does not exist`)
	requireRefused(t, open(t, pgserver.NewBouncer(t, srv.Addr).URL()+"&dbname=nothing", schema), "no such database: nothing")
}

func TestInvalidArgumentsFailEveryCall(t *testing.T) {
	requireRefused(t, postgres.New(nil), "the pool is nil")
	srv, _ := shared(t)
	pool := pgserver.Pool(t, srv.URL())
	for _, name := range []string{"", "a\x00", "$user", strings.Repeat("x", 64)} {
		requireRefused(t, postgres.New(pool, postgres.WithSchema(name)), "WithSchema")
	}
	requireRefused(t, postgres.New(pool, postgres.WithTimeout(0)), "WithTimeout")
	requireRefused(t, postgres.New(pool, postgres.WithHistory(-1)), "WithHistory")
	require.Zero(t, pool.Stat().NewConnsCount(), "New does no I/O")
}

func TestCloseEndsWatchesAndLeavesThePoolOpen(t *testing.T) {
	srv, schema := shared(t)
	pool := pgserver.Pool(t, srv.URL())
	st := postgres.New(pool, postgres.WithSchema(schema), patient)
	w, _ := watch(t, st)
	require.NoError(t, st.Close())
	_, err := w.Next()
	for _, err := range append(allCalls(t, st), err) {
		require.ErrorIs(t, err, store.ErrClosed)
	}
	require.NoError(t, pool.Ping(t.Context()))

	st = postgres.New(pool, postgres.WithSchema(schema))
	defer st.Close()
	pool.Close()
	for _, err := range allCalls(t, st) {
		require.ErrorIs(t, err, store.ErrClosed)
	}
}

func TestCommitsWaitForTheDiskWhateverTheSessionSays(t *testing.T) {
	srv, schema := shared(t)
	st := open(t, srv.URL()+"&synchronous_commit=off", schema)
	contents(t, st)
	// A deferred trigger runs as the transaction commits.
	require.NoError(t, srv.Exec(strings.ReplaceAll(`CREATE TABLE NAME.seen (setting text);
		CREATE FUNCTION NAME.note() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN INSERT INTO NAME.seen VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON NAME.commits INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION NAME.note()`, "NAME", schema)))
	put(t, st, "k", "v")
	require.Equal(t, "on", value(t, srv, "SELECT setting FROM "+schema+".seen"))
}
