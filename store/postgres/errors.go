package postgres

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/puddle/v2"

	"github.com/metacache/metacache/store"
)

// SQLSTATE codes. Those of class MC are raised in sql/2-head.sql.
const (
	codeOtherServer = "MC001"
	codeCompacted   = "MC002"
	codeRestored    = "MC003"
	codeFuture      = "MC004"

	codeProtocol        = "08P01"
	codeDuplicateRow    = "23505"
	codeReadOnly        = "25006"
	codeNoDatabase      = "3D000"
	codeNoSchema        = "3F000"
	codeNoPermission    = "42501"
	codeNoColumn        = "42703"
	codeNoType          = "42704"
	codeNoFunction      = "42883"
	codeNoTable         = "42P01"
	codeDuplicateType   = "42710"
	codeDuplicateSchema = "42P06"
	codeDuplicateTable  = "42P07"
	codeLockTimeout     = "55P03"
	codeNoRow           = "P0002"
	codeManyRows        = "P0003"
	codeInternal        = "XX000"
)

// ErrNoStore means that a Store with [WithReadOnly] found no tables in its schema.
var ErrNoStore = errors.New("there is no store, since no program has made its tables")

var (
	errStandby = errors.New("postgres: the server is a standby, which answers from the past: connect to the primary")
	// errNoTables is an outage, since it is how a restore that is under way looks.
	errNoTables = errors.New("the store's tables are gone or incomplete: restore a backup, or restart the program to begin with an empty store")
	// errMixedTables lasts until the restore is done again, so it is an outage too.
	errMixedTables = errors.New("a backup was loaded over the store's tables, which now hold parts of both: restore it with --clean")
)

// A refusedError is an answer that another try would not change.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

func refusef(format string, args ...any) error {
	return refusedError{fmt.Errorf("postgres: "+format, args...)}
}

// sqlState returns the code with which the server reported err, or "" if it did not.
func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

func inClass(code string, classes ...string) bool {
	for _, class := range classes {
		if strings.HasPrefix(code, class) {
			return true
		}
	}
	return false
}

// isStrange reports whether a request failed because it found another server or other tables
// than it expected.
func isStrange(err error) bool {
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting {
		return false // there, codeNoType means an unknown setting in the address
	}
	return inClass(sqlState(err), codeOtherServer, codeNoSchema, codeNoTable, codeNoType, codeNoFunction, codeNoRow, codeManyRows)
}

// rolledBack reports whether a write that was sent, and failed with err, had no effect. These
// errors cannot follow a procedure's COMMIT. Others can, such as a cancellation.
func rolledBack(err error) bool {
	const ours, badData, constraint, rollback, accessRule = "MC", "22", "23", "40", "42"
	return inClass(sqlState(err), ours, badData, constraint, rollback, accessRule, codeReadOnly, codeNoSchema, codeLockTimeout)
}

// isFromPooler tells PgBouncer's errors apart by their text, since it has one code for all.
func isFromPooler(err error, text string) bool {
	return sqlState(err) == codeProtocol && strings.Contains(err.Error(), text)
}

// isOutage reports whether err may pass.
func (s *Store) isOutage(err error) bool {
	_, refused := errors.AsType[refusedError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch code := sqlState(err); {
	case refused, untrusted, errors.Is(err, errMalformed), errors.Is(err, puddle.ErrClosedPool):
		return false
	case errors.Is(err, errStandby), code == codeNoDatabase, isFromPooler(err, "no such database"), code == codeReadOnly:
		// At first these are mistakes in the address. Later they are a failover or a restore.
		return s.server.Load() != nil
	case isFromPooler(err, "authentication failed"):
		return false
	case code == "", code == codeInternal, isStrange(err):
		return true
	default:
		const connection, rollback, resources, operator, system = "08", "40", "53", "57", "58"
		return inClass(code, connection, rollback, resources, operator, system, codeLockTimeout)
	}
}

// refusal turns an error that is no outage into the caller's.
func (s *Store) refusal(err error) error {
	if e, ok := errors.AsType[refusedError](err); ok {
		return e.error
	}
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case errors.Is(err, errStandby), errors.Is(err, errMalformed):
		return err
	case errors.Is(err, puddle.ErrClosedPool):
		return fmt.Errorf("postgres: pool is %w", store.ErrClosed)
	case !ok:
	case e.Code == codeCompacted:
		return fmt.Errorf("postgres: %w: %s", store.ErrCompacted, e.Message)
	case e.Code == codeRestored:
		return fmt.Errorf("postgres: %w: %s", store.ErrRestored, e.Message)
	case e.Code == codeFuture:
		return fmt.Errorf("postgres: %w: %s", store.ErrFutureRevision, e.Message)
	case e.Code == codeNoPermission && e.Severity != "FATAL": // which is about connecting
		return fmt.Errorf("postgres: %w. As the owner of the tables, run: GRANT USAGE ON SCHEMA %[2]s TO %[3]s; "+
			"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %[2]s TO %[3]s; "+
			"GRANT EXECUTE ON ALL ROUTINES IN SCHEMA %[2]s TO %[3]s", err, s.quoted, s.role())
	}
	return fmt.Errorf("postgres: %w", err)
}

// role returns the pool's role, as an identifier in SQL.
func (s *Store) role() string { return pgx.Identifier{s.pool.Config().ConnConfig.User}.Sanitize() }
