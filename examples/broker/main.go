// Command broker is a small real broker built on metacache and its recipes.
//
//	broker         start etcd and three brokers, and walk through five failures
//	broker serve   run one broker; see broker serve -h
//
// Both take -zookeeper, with the addresses of your ZooKeeper, or -postgres, with the URL of
// your PostgreSQL, to use in place of etcd.
// docs/broker.md describes its HTTP API.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"

	"github.com/metacache/metacache/cache"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "broker:", err)
		os.Exit(1)
	}
}

const usage = `usage: broker         start etcd and three brokers, and walk through five failures
       broker serve   run one broker; see broker serve -h
Both take -zookeeper host:port,... or -postgres URL, to use that in place of etcd`

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	switch {
	case len(args) == 0:
		return walk(ctx, stdout)
	case strings.HasPrefix(strings.TrimLeft(args[0], "-"), "zookeeper"), strings.HasPrefix(strings.TrimLeft(args[0], "-"), "postgres"):
		return walkOnOwnStore(ctx, args, stdout, stderr)
	case args[0] == "serve":
		cfg, err := parseFlags(args[1:], stderr)
		if err != nil {
			return err
		}
		return serve(ctx, cfg, stdout, slog.New(slog.NewTextHandler(stderr, nil)))
	case args[0] == "-h" || args[0] == "-help" || args[0] == "--help":
		fmt.Fprintln(stderr, usage)
		return nil
	}
	return fmt.Errorf("unknown command %q\n%s", args[0], usage)
}

type config struct {
	id, dir, topics, listen, prefix string
	endpoints                       []string
	zookeeper                       string // servers, to use in place of etcd
	postgres                        string // a URL, likewise
	ttl, offlineAfter               time.Duration
	allowMassRemoval, acceptStore   bool
}

func parseFlags(args []string, stderr io.Writer) (cfg config, err error) {
	fs := flag.NewFlagSet("broker serve", flag.ContinueOnError)
	fs.SetOutput(stderr)
	fs.StringVar(&cfg.id, "id", "", "this broker's `name` (required)")
	fs.StringVar(&cfg.dir, "dir", "", "this broker's data `directory` (required)")
	fs.StringVar(&cfg.topics, "topics", "", "the `directory`, shared by all brokers, that stands for an external system's topics (required)")
	fs.StringVar(&cfg.listen, "listen", "127.0.0.1:0", "the `address` to serve HTTP on, without authentication")
	fs.StringVar(&cfg.prefix, "prefix", "/broker/", "the cluster's key `prefix`")
	endpoints := fs.String("endpoints", "127.0.0.1:2379", "etcd's `addresses`, separated by commas")
	fs.StringVar(&cfg.zookeeper, "zookeeper", "", "ZooKeeper's `addresses`, separated by commas, to use in place of etcd")
	fs.StringVar(&cfg.postgres, "postgres", "", "PostgreSQL's `URL`, to use in place of etcd")
	fs.DurationVar(&cfg.ttl, "ttl", 5*time.Second, "how long a silent broker stays registered, owner or leader")
	fs.DurationVar(&cfg.offlineAfter, "offline-after", 3*time.Second, "how long to wait for the store before starting from the checkpoint alone")
	fs.BoolVar(&cfg.allowMassRemoval, "allow-mass-removal", false, "remove dropped partitions even if there are over 100 at once")
	fs.BoolVar(&cfg.acceptStore, "accept-store", false, "trust the store even if it is not the one that this broker last used, as after a move")
	if err := fs.Parse(args); err != nil {
		return cfg, err
	}
	cfg.endpoints = strings.Split(*endpoints, ",")
	onEtcd := false
	fs.Visit(func(f *flag.Flag) { onEtcd = onEtcd || f.Name == "endpoints" })
	switch {
	case cfg.zookeeper != "" && cfg.postgres != "", onEtcd && cfg.zookeeper+cfg.postgres != "":
		return cfg, errors.New("give only one of -endpoints, -zookeeper and -postgres")
	case fs.NArg() > 0:
		return cfg, fmt.Errorf("unexpected argument %q", fs.Arg(0))
	case cfg.id == "" || cfg.dir == "" || cfg.topics == "":
		return cfg, errors.New("-id, -dir and -topics are required")
	}
	return cfg, nil
}

// readyLine starts the line that a broker prints, with its URL, once it serves.
const readyLine = "listening on "

func serve(ctx context.Context, cfg config, stdout io.Writer, log *slog.Logger) error {
	if err := os.MkdirAll(cfg.dir, 0o755); err != nil {
		return err
	}
	lock, err := fileutil.TryLockFile(filepath.Join(cfg.dir, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return fmt.Errorf("lock the data directory %s: %w", cfg.dir, err)
	}
	defer lock.Close()
	listener, err := net.Listen("tcp", cfg.listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	url := "http://" + listener.Addr().String()
	b, err := openBroker(ctx, cfg, url, log, cache.WithOfflineStart(cfg.offlineAfter))
	if errors.Is(err, cache.ErrStale) || errors.Is(err, cache.ErrUnavailable) {
		log.Warn("the broker cannot start from a checkpoint, so it waits for the store", "cause", err)
		b, err = awaitStore(ctx, cfg, url, log)
	}
	if err != nil {
		return err
	}
	defer b.close()
	server := &http.Server{Handler: b.routes(), ReadHeaderTimeout: 10 * time.Second}
	fmt.Fprintln(stdout, readyLine+url)
	return b.run(ctx, func(ctx context.Context) error {
		defer context.AfterFunc(ctx, func() { server.Close() })()
		return server.Serve(listener)
	})
}

// awaitStore opens a broker once the store answers.
func awaitStore(ctx context.Context, cfg config, url string, log *slog.Logger) (*broker, error) {
	for {
		b, err := openBroker(ctx, cfg, url, log)
		if !errors.Is(err, cache.ErrUnavailable) {
			return b, err
		}
		log.Warn("the broker is still waiting for the store", "cause", err)
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Second):
		}
	}
}
