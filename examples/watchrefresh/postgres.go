package main

import (
	"context"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/metacache/metacache/store/postgres"
)

// runOnPostgres differs from a run on etcd only in how it gets its store.
func runOnPostgres(ctx context.Context, cfg config, out io.Writer) error {
	pool, err := pgxpool.New(ctx, cfg.postgres)
	if err != nil {
		return err
	}
	defer pool.Close()
	st := postgres.New(pool, postgres.WithTimeout(cfg.timeout))
	defer st.Close()

	server := pool.Config().ConnConfig // the URL may hold a password
	fmt.Fprintf(out, "Using PostgreSQL at %s:%d.\n\n", server.Host, server.Port)
	if cfg.follow {
		return follow(ctx, st, cfg, out)
	}
	return compare(ctx, st, cfg, out)
}
