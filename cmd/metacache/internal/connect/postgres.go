package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/metacache/metacache/cmd/metacache/internal/address"
	"github.com/metacache/metacache/store/postgres"
)

// forever keeps the command from compacting history that the store's programs want kept.
const forever = 100 * 365 * 24 * time.Hour

func openPostgres(ctx context.Context, a address.Address, s settings, params map[string]string, o Options) (*Store, error) {
	cfg, err := postgresConfig(a, s, params)
	if err != nil {
		return nil, err
	}
	if err := applyLibpqSettings(cfg.ConnConfig.RuntimeParams, o.Getenv); err != nil {
		return nil, err
	}
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, o.Timeout)
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg)
	if err != nil {
		return nil, err
	}
	schema := cmp.Or(s.get("schema"), "metacache")
	found, err := survey(ctx, pool, schema, o.Timeout*time.Duration(max(len(a.Hosts), 1)))
	if err != nil {
		pool.Close()
		return nil, err
	}
	opts := []postgres.Option{postgres.WithSchema(schema), postgres.WithTimeout(o.Timeout), postgres.WithHistory(forever)}
	if !o.Writes {
		opts = append(opts, postgres.WithReadOnly())
	}
	st := postgres.New(pool, opts...)
	opened := &Store{
		Store: st, Location: fmt.Sprintln(a.Kind, cfg.ConnConfig.Host, cfg.ConnConfig.Port, found.database, schema),
		Leap: st.RaiseRevision,
		Close: func() {
			st.Close()
			pool.Close()
		},
	}
	if !found.hasStore {
		opened.Unmade = fmt.Errorf("the database %q has no store in the schema %q", found.database, schema)
		if found.others != "" {
			opened.Unmade = fmt.Errorf("%w (add ?schema= for one that has: %s)", opened.Unmade, found.others)
		}
	}
	return opened, nil
}

// postgresConfig has pgx apply the PG* variables, the service file and the password file.
func postgresConfig(a address.Address, s settings, params map[string]string) (*pgxpool.Config, error) {
	_, password, err := s.login()
	if err != nil {
		return nil, err
	}
	var hosts, ports []string
	for _, hostPort := range a.Hosts {
		host, port, err := net.SplitHostPort(hostPort)
		if err != nil {
			host = strings.Trim(hostPort, "[]")
		}
		if len(a.Hosts) > 1 {
			port = cmp.Or(port, "5432")
		}
		host, _ = url.PathUnescape(host) // the directory of a socket
		hosts, ports = append(hosts, host), append(ports, port)
	}
	all := map[string]string{
		"host": strings.Join(hosts, ","), "port": strings.Join(ports, ","),
		"user": a.User, "password": password, "dbname": strings.TrimLeft(a.Path, "/"),
	}
	maps.Copy(all, params)
	query := url.Values{}
	for name, value := range all {
		if value != "" {
			query.Set(name, value)
		}
	}
	cfg, err := pgxpool.ParseConfig("postgres://?" + query.Encode())
	if err != nil { // which quotes the URL, in which we have escaped any backquote
		text := err.Error()
		return nil, errors.New(strings.TrimPrefix(text[strings.LastIndexByte(text, '`')+1:], ": "))
	}
	cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec // which prepares nothing, as PgBouncer needs
	return cfg, nil
}

// A finding is what survey saw.
type finding struct {
	database string
	hasStore bool
	others   string // the schemas that have a store
}

// survey looks for the store's tables, which a store that may write would make at its first read.
func survey(ctx context.Context, pool *pgxpool.Pool, schema string, timeout time.Duration) (f finding, _ error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := pool.QueryRow(ctx, `
		SELECT current_database()::text, coalesce(bool_or(nspname = $1::text), false),
			coalesce(string_agg(nspname, ', ' ORDER BY nspname), '')
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
		WHERE relname = 'store' AND attname = 'schema_name'`, schema).Scan(&f.database, &f.hasStore, &f.others)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the server has not answered in %v: %w", timeout, err)
	}
	return f, err
}
