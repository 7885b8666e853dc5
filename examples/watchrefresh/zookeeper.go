package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/metacache/metacache/store/zookeeper"
)

// runOnZooKeeper differs from a run on etcd only in how it gets its store.
func runOnZooKeeper(ctx context.Context, cfg config, out io.Writer) error {
	root := "/" + strings.Trim(cfg.prefix, "/")
	st, err := zookeeper.Dial(ctx, zookeeper.Config{Servers: strings.Split(cfg.zookeeper, ","), Root: root, Timeout: cfg.timeout})
	if err != nil {
		return err
	}
	defer st.Close()

	fmt.Fprintf(out, "Using ZooKeeper at %s.\n\n", cfg.zookeeper)
	if cfg.follow {
		return follow(ctx, st, cfg, out)
	}
	return compare(ctx, st, cfg, out)
}

func (f *follower) printZooKeeperInstructions() {
	dir := f.prefix + topicsPrefix
	fmt.Fprintf(f.out, "Following %s until Ctrl-C. In another terminal, run zkCli.sh -server %s and try:\n\n", dir, shellQuote(f.zookeeper))
	for i := 1; i < len(dir); i++ {
		if dir[i] == '/' {
			fmt.Fprintf(f.out, "  create %s\n", dir[:i])
		}
	}
	fmt.Fprintf(f.out, "  create %s '{\"partitions\": 3}'\n  delete %[1]s\n\n", dir+orders)
}

func (cfg config) storeName() string {
	if cfg.zookeeper != "" {
		return "ZooKeeper"
	}
	if cfg.postgres != "" {
		return "PostgreSQL"
	}
	return "etcd"
}
