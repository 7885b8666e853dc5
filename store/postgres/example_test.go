package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store/postgres"
)

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	st := postgres.New(pool)
	defer st.Close()

	c, err := cache.Open(ctx, st, "/broker/")
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
}
