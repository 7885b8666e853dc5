package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/metacache/metacache/store"
)

// walkOnOwnStore is the walk-through on the user's ZooKeeper or PostgreSQL. It writes under
// a new, random name in /metacache-example, and removes its keys.
func walkOnOwnStore(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	fs := flag.NewFlagSet("broker", flag.ContinueOnError)
	fs.SetOutput(stderr)
	servers := fs.String("zookeeper", "", "ZooKeeper's `addresses`, separated by commas")
	url := fs.String("postgres", "", "PostgreSQL's `URL`")
	if err := fs.Parse(args); err != nil {
		return err
	} else if (*servers == "") == (*url == "") || fs.NArg() > 0 {
		return errors.New(usage)
	}
	c := &cluster{store: config{zookeeper: *servers, postgres: *url, prefix: "/metacache-example/"}, top: "/metacache-example/" + rand.Text()}
	st, hangUp, err := dialStore(ctx, c.store, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer hangUp() //nolint:errcheck // it cannot fail
	if c.dir, err = os.MkdirTemp("", "metacache-broker-"); err != nil {
		return err
	}
	defer os.RemoveAll(c.dir)
	defer func() {
		c.close()
		if _, left := st.Commit(context.WithoutCancel(ctx), store.Txn{Deletes: []store.Range{{Key: c.top + "/", Prefix: true}}}); left != nil {
			err = errors.Join(err, fmt.Errorf("keys may be left under %s: %w", c.top, left))
		}
	}()
	c.store.prefix = c.top + "/broker/"
	if err := c.startNodes("-zookeeper", *servers, "-postgres", *url, "-prefix", c.store.prefix, "-offline-after", "1m"); err != nil {
		return err
	}
	if *url != "" { // which may hold a password
		return c.walk(ctx, stdout, "The store is PostgreSQL")
	}
	return c.walk(ctx, stdout, "ZooKeeper is at "+*servers)
}
