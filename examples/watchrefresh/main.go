// Watchrefresh shows caches following a writer on etcd, beside a hand-written
// cache that a slow load leaves stale. It fails if one of ours is ever stale.
//
//	go run ./examples/watchrefresh          # the comparison, on an embedded etcd
//	go run ./examples/watchrefresh -follow  # print what etcdctl changes
//
// With -follow, -listen also serves the cache's status page and its readiness.
//
// With -endpoints it uses your etcd instead. The comparison then writes under a
// new, random name below -prefix and removes its keys; -follow writes nothing.
// With -zookeeper it does the same on your ZooKeeper, where directories remain,
// and with -postgres on your PostgreSQL, where the schema metacache remains.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/etcd"
	"github.com/metacache/metacache/store/etcd/embedded"
)

// A Topic is the metadata that the example caches.
type Topic struct {
	Partitions int `json:"partitions"`
}

const topicsPrefix = "topics/"

// openTopics is all the setup that a program needs.
func openTopics(ctx context.Context, st store.Store, prefix string) (*cache.Cache, *cache.Map[Topic], error) {
	c, err := cache.Open(ctx, st, prefix)
	if err != nil {
		return nil, nil, err
	}
	topics, err := cache.NewMap(c, topicsPrefix, cache.JSON[Topic]())
	if err != nil {
		return nil, nil, errors.Join(err, c.Close())
	}
	return c, topics, nil
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	cfg, err := parseFlags(args, stderr)
	if errors.Is(err, flag.ErrHelp) {
		return 0
	}
	if err != nil {
		return 2
	}
	err = connectAndRun(ctx, cfg, stdout)
	if err == nil || cfg.follow && ctx.Err() != nil {
		return 0
	}
	fmt.Fprintln(stderr, "watchrefresh:", err)
	return 1
}

type config struct {
	endpoints []string // none for an embedded etcd
	zookeeper string   // servers, to use in place of etcd
	postgres  string   // a URL, likewise
	prefix    string
	follow    bool
	listen    string // for the status page; empty for none
	timeout   time.Duration
}

// parseFlags also prints the error that it returns.
func parseFlags(args []string, stderr io.Writer) (config, error) {
	var cfg config
	flags := flag.NewFlagSet("watchrefresh", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Func("endpoints", "comma-separated `addresses` of your etcd (default: start one in process)", func(list string) error {
		cfg.endpoints = strings.Split(strings.ReplaceAll(list, " ", ""), ",")
		if slices.Contains(cfg.endpoints, "") {
			return errors.New("an address is empty")
		}
		return nil
	})
	flags.StringVar(&cfg.zookeeper, "zookeeper", "", "comma-separated `addresses` of your ZooKeeper, to use in place of etcd")
	flags.StringVar(&cfg.postgres, "postgres", "", "the `URL` of your PostgreSQL, to use in place of etcd")
	flags.StringVar(&cfg.prefix, "prefix", "/metacache-example/", "touch only the keys under this `prefix`")
	flags.BoolVar(&cfg.follow, "follow", false, "stay up and print each change, until Ctrl-C")
	flags.StringVar(&cfg.listen, "listen", "", "with -follow, serve the status page and readiness on this `address`, such as 127.0.0.1:8080")
	flags.DurationVar(&cfg.timeout, "timeout", 5*time.Second, "how long to wait for the store at each step")
	err := flags.Parse(args)
	switch {
	case err != nil:
		return cfg, err
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case cfg.zookeeper != "" && cfg.postgres != "", cfg.zookeeper+cfg.postgres != "" && cfg.endpoints != nil:
		err = errors.New("give only one of -endpoints, -zookeeper and -postgres")
	case !strings.HasSuffix(cfg.prefix, "/"):
		err = fmt.Errorf("-prefix %q must end in /", cfg.prefix)
	case cfg.listen != "" && !cfg.follow:
		err = errors.New("-listen needs -follow")
	case cfg.timeout <= 0:
		err = fmt.Errorf("-timeout %v must be positive", cfg.timeout)
	default:
		return cfg, nil
	}
	fmt.Fprintln(stderr, err)
	flags.Usage()
	return cfg, err
}

func connectAndRun(ctx context.Context, cfg config, out io.Writer) error {
	if cfg.zookeeper != "" {
		return runOnZooKeeper(ctx, cfg, out)
	}
	if cfg.postgres != "" {
		return runOnPostgres(ctx, cfg, out)
	}
	note := ""
	if len(cfg.endpoints) == 0 {
		server, err := embedded.Start(ctx, embedded.WithoutFsync())
		if err != nil {
			return err
		}
		defer server.Close()
		cfg.endpoints, note = server.Endpoints(), " (embedded)"
	}
	where := "etcd at " + strings.Join(cfg.endpoints, ",") + note
	client, err := etcd.Dial(clientv3.Config{Endpoints: cfg.endpoints, Logger: zap.NewNop()})
	if err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}
	defer client.Close()

	fmt.Fprintf(out, "Using %s.\n\n", where)
	if cfg.follow {
		return follow(ctx, etcd.New(client), cfg, out)
	}
	return compare(ctx, etcd.New(client), cfg, out)
}
