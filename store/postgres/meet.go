package postgres

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"strconv"
	"strings"

	"github.com/metacache/metacache/store"
)

// format is the version of the tables and routines in the directory sql.
const format = 1

// oldestMajor is the oldest version of PostgreSQL that can run them.
const oldestMajor = 14

// ownSchema is the remedy for a name that is taken.
const ownSchema = "give the store a schema of its own, by WithSchema"

//go:embed sql/*.sql
var scripts embed.FS

// A server is one run of one PostgreSQL server, with one copy of the tables. History can be
// lost only between one server and the next.
type server struct {
	identity    int64 // made with the tables, and kept by a restore
	incarnation int64
}

// meet finds out where a connection leads, and makes the tables if s has never seen any. No
// request of s can have an effect there until [Store.adopt] has looked for lost history.
func (s *Store) meet(ctx context.Context, l link) (*server, error) {
	if err := s.findTables(ctx, l); err != nil {
		return nil, err
	}
	srv, err := s.identify(ctx, l)
	if isStrange(err) {
		return nil, errNoTables
	} else if err != nil {
		return nil, err
	}
	l.server = srv
	return s.adopt(ctx, l)
}

// findTables returns nil if l leads to a primary that has the table "store".
func (s *Store) findTables(ctx context.Context, l link) error {
	row, err := l.numbers(ctx, `SELECT ARRAY[current_setting('server_version_num')::int8 / 10000, pg_is_in_recovery()::int,
		(SELECT count(*) FROM pg_namespace WHERE nspname = $1::text),
		(SELECT count(*) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1::text AND relname = 'store')]`,
		1, 4, []byte(s.schema))
	if err != nil {
		return err
	}
	major, standby, hasSchema, hasTables := row[0][0], row[0][1] == 1, row[0][2] == 1, row[0][3] == 1
	switch {
	case major < oldestMajor:
		return refusef("the server is PostgreSQL %d, and the store needs %d or later", major, oldestMajor)
	case standby: // safeguard: pg-standby-is-named
		return errStandby
	case hasTables:
		return nil
	case s.server.Load() != nil: // safeguard: pg-tables-are-made-once
		return errNoTables // to make them again would get in the way of a restore
	case s.readOnly:
		return refusef("schema %s: %w", s.quoted, ErrNoStore)
	}
	return s.makeTables(ctx, l, hasSchema)
}

// makeTables sends one message, which is one transaction. Of several that race, one wins, and the
// others fail at their first CREATE, once that one has committed.
func (s *Store) makeTables(ctx context.Context, l link, hasSchema bool) error {
	var sql strings.Builder
	remedy := "GRANT USAGE, CREATE ON SCHEMA " + s.quoted + " TO " + s.role()
	if !hasSchema { // even with IF NOT EXISTS, this takes a right that the role need not have
		sql.WriteString("CREATE SCHEMA IF NOT EXISTS " + s.quoted + ";\n")
		remedy = "CREATE SCHEMA " + s.quoted + " AUTHORIZATION " + s.role()
	}
	sql.WriteString("SET LOCAL synchronous_commit = on; SET LOCAL search_path = " + s.quoted + ", pg_temp;\n")
	// The search path skips a schema that the role may not use, and the tables would be temporary.
	sql.WriteString("CREATE TABLE " + s.quoted + ".store (); DROP TABLE " + s.quoted + ".store;\n")
	names, _ := fs.Glob(scripts, "sql/*.sql") // they are embedded, so nothing can fail
	for _, name := range names {
		script, _ := scripts.ReadFile(name)
		sql.Write(script)
	}
	switch err := l.conn.Exec(ctx, sql.String()).Close(); {
	case sqlState(err) == codeNoPermission:
		return refusef("making the tables: %w. As an administrator, run: %s", err, remedy)
	case inClass(sqlState(err), codeDuplicateRow, codeDuplicateTable, codeDuplicateSchema, codeDuplicateType):
		// It is only quoted, so that it counts as an outage: the next try finds the winner's tables.
		return errors.New("making the tables: " + err.Error() + ". Unless a restore is under way, " + ownSchema)
	default:
		return err
	}
}

// identify checks the tables' format, and says which server this is.
func (s *Store) identify(ctx context.Context, l link) (*server, error) {
	// This much is the same in every format.
	row, err := l.numbers(ctx, "SELECT ARRAY[coalesce(max(format), 0)::int8, count(*)] FROM "+s.quoted+".store", 1, 2)
	switch {
	case sqlState(err) == codeNoColumn:
		return nil, refusef("schema %s has a table named store that is another program's: %s", s.quoted, ownSchema)
	case err != nil:
		return nil, err
	case row[0][0] == 0:
		return nil, errNoTables
	case row[0][0] != format: // safeguard: pg-newer-format-is-refused
		return nil, refusef("the tables in schema %s have format %d, and this release knows only format %d: upgrade the program", s.quoted, row[0][0], format)
	case row[0][1] > 1:
		return nil, errMixedTables
	}
	row, err = l.numbers(ctx, "SELECT ARRAY[count(*)] FROM "+s.quoted+".store WHERE schema_name <> $1::text", 1, 1, []byte(s.schema))
	switch {
	case err != nil:
		return nil, err
	case row[0][0] != 0:
		return nil, refusef("the tables in schema %s were made in a schema of another name, which their routines refer to: rename it back", s.quoted)
	}
	row, err = l.numbers(ctx, "SELECT "+s.quoted+".identify()", 1, 2)
	if err != nil {
		return nil, err
	}
	return &server{identity: row[0][0], incarnation: row[0][1]}, nil
}

// cluster is the server's [store.Batch.Cluster].
func (srv *server) cluster() string { return strconv.FormatUint(uint64(srv.identity), 16) }

// checkIdentity returns nil if srv has the tables that other had, or a backup of them.
func (srv *server) checkIdentity(other *server) error {
	if srv.identity == other.identity {
		return nil
	}
	return refusef("%w: it was store %s, and is now store %s", store.ErrRestored, other.cluster(), srv.cluster())
}
