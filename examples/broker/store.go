package main

import (
	"context"
	"log/slog"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/postgres"
	"github.com/metacache/metacache/store/zookeeper"
)

// dialStore connects to ZooKeeper or PostgreSQL if cfg names one, and otherwise to etcd.
// Nothing else in a broker knows which it has.
func dialStore(ctx context.Context, cfg config, log *slog.Logger) (st store.Store, hangUp func() error, err error) {
	if cfg.zookeeper != "" {
		root := "/" + strings.Trim(cfg.prefix, "/")
		zk, err := zookeeper.Dial(ctx, zookeeper.Config{Servers: strings.Split(cfg.zookeeper, ","), Root: root, Logger: log})
		if err != nil {
			return nil, nil, err
		}
		return zk, zk.Close, nil
	}
	if cfg.postgres != "" {
		pool, err := pgxpool.New(ctx, cfg.postgres)
		if err != nil {
			return nil, nil, err
		}
		pg := postgres.New(pool)
		return pg, func() error { defer pool.Close(); return pg.Close() }, nil
	}
	client, err := etcd.Dial(clientv3.Config{Endpoints: cfg.endpoints})
	if err != nil {
		return nil, nil, err
	}
	return etcd.New(client, etcd.WithLogger(log)), client.Close, nil
}
