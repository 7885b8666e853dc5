package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
)

const retryPause = 250 * time.Millisecond

// A follower learns from a watch which topics changed, and prints them as its
// cache serves them.
type follower struct {
	config
	out    io.Writer
	cache  *cache.Cache
	topics *cache.Map[Topic]
}

// follow runs until ctx ends or the store refuses it.
func follow(ctx context.Context, st store.Store, cfg config, out io.Writer) error {
	opening, cancel := context.WithTimeout(ctx, cfg.timeout)
	defer cancel()
	c, topics, err := openTopics(opening, st, cfg.prefix)
	if err != nil {
		return err
	}
	defer c.Close()
	if cfg.listen != "" {
		stop, err := serveStatus(c, cfg.listen, out)
		if err != nil {
			return err
		}
		defer stop()
	}
	f := &follower{config: cfg, out: out, cache: c, topics: topics}

	for greet := f.printInstructions; ; greet = f.printGap {
		var w store.Watcher
		err := f.retry(ctx, func(ctx context.Context) (err error) {
			w, err = st.Watch(ctx, store.WatchRequest{Prefix: cfg.prefix + topicsPrefix})
			return err
		})
		if err != nil {
			return err
		}
		greet()
		err = f.printChanges(ctx, w)
		if !errors.Is(err, store.ErrCompacted) && !errors.Is(err, store.ErrRestored) {
			return err
		}
	}
}

func (f *follower) printInstructions() {
	if f.zookeeper != "" {
		f.printZooKeeperInstructions()
		return
	}
	if f.postgres != "" { // whose tables must not be changed by hand
		fmt.Fprintf(f.out, "Following %s until Ctrl-C. What a program writes there through a cache is shown here.\n\n", f.prefix+topicsPrefix)
		return
	}
	etcdctl := "etcdctl --endpoints=" + shellQuote(strings.Join(f.endpoints, ","))
	key := shellQuote(f.prefix + topicsPrefix + orders)
	fmt.Fprintf(f.out, `Following %s until Ctrl-C. In another terminal, try:

  %s put %s '{"partitions": 3}'
  %[2]s del %[3]s

`, f.prefix+topicsPrefix, etcdctl, key)
}

func (f *follower) printGap() {
	fmt.Fprintln(f.out, f.storeName(), "was compacted or restored, so some changes may not be listed; following again")
}

// printChanges reads w until it fails or ctx ends, and closes it.
func (f *follower) printChanges(ctx context.Context, w store.Watcher) error {
	defer w.Close()
	defer context.AfterFunc(ctx, w.Close)()
	for {
		batch, err := w.Next()
		if err != nil {
			return err
		}
		for _, ev := range batch.Events {
			name := strings.TrimPrefix(ev.Key, f.prefix+topicsPrefix)
			served := f.describe(ctx, name, batch.Revision)
			if err := ctx.Err(); err != nil {
				return err
			}
			op := "put"
			if ev.Deleted {
				op = "del"
			}
			fmt.Fprintf(f.out, "rev %d  %s %q  served: %s\n", batch.Revision, op, name, served)
		}
	}
}

// describe says what the cache serves for name at rev or later.
func (f *follower) describe(ctx context.Context, name string, rev store.Revision) string {
	var e *cache.Entry[Topic]
	retrying := false
	err := f.retry(ctx, func(ctx context.Context) (err error) {
		if retrying {
			// The store may have been restored, and never reach rev again.
			err = f.cache.Sync(ctx)
		} else {
			err = f.cache.WaitFor(ctx, rev)
		}
		retrying = true
		if err == nil {
			e, err = f.topics.Get(ctx, name)
		}
		return err
	})
	switch {
	case errors.Is(err, store.ErrNotFound):
		return "not found"
	case err != nil:
		return err.Error()
	case e.Modified() != rev:
		return fmt.Sprintf("%+v, already from rev %d", e.Value(), e.Modified())
	}
	return fmt.Sprintf("%+v", e.Value())
}

// retry calls fn for as long as it fails because of an outage.
func (f *follower) retry(ctx context.Context, fn func(context.Context) error) error {
	for first := true; ; first = false {
		attempt, cancel := context.WithTimeout(ctx, f.timeout)
		err := fn(attempt)
		cancel()
		if !errors.Is(err, store.ErrUnavailable) && !errors.Is(err, cache.ErrStale) && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if first {
			fmt.Fprintf(f.out, "waiting for %s: %v\n", f.storeName(), err)
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

var shellSafe = regexp.MustCompile(`^[\w/:.,-]+$`)

func shellQuote(s string) string {
	if shellSafe.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
