package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

const (
	caches   = 3
	orders   = "orders"
	payments = "payments"
)

// A change is one write, and what a cache must show after it.
type change struct {
	rev          store.Revision
	topic, value string
}

// A comparison is one writer, and the caches that follow it.
type comparison struct {
	out     io.Writer
	prefix  string
	writer  *cache.Map[Topic]
	readers []*reader
}

func compare(ctx context.Context, st store.Store, cfg config, out io.Writer) (err error) {
	// Nobody else has keys under a random name, so none can be overwritten.
	c := &comparison{out: out, prefix: cfg.prefix + rand.Text() + "/"}
	opening, cancel := context.WithTimeout(ctx, cfg.timeout)
	defer cancel()
	writerCache, writer, err := openTopics(opening, st, c.prefix)
	if err != nil {
		return err
	}
	defer writerCache.Close()
	c.writer = writer
	defer c.closeReaders()
	if err := c.openReaders(opening, st); err != nil {
		return err
	}

	defer func() { err = errors.Join(err, c.removeKeys(context.WithoutCancel(ctx), st, cfg.timeout)) }()
	for _, step := range []func(context.Context) error{c.steadyChanges, c.slowLoad} {
		ctx, cancel := context.WithTimeout(ctx, cfg.timeout)
		err := step(ctx)
		cancel()
		if err != nil {
			return err
		}
	}
	return c.report()
}

func (c *comparison) openReaders(ctx context.Context, st store.Store) error {
	for i := range caches {
		r, err := openReader(ctx, fmt.Sprint("metacache ", i+1), st, c.prefix)
		if err != nil {
			return err
		}
		c.readers = append(c.readers, r)
	}
	r, err := openNaiveReader(ctx, st, c.prefix)
	if err != nil {
		return err
	}
	c.readers = append(c.readers, r)
	return nil
}

func (c *comparison) closeReaders() {
	for _, r := range c.readers {
		_ = r.close() // nothing is left to flush
	}
}

func (c *comparison) removeKeys(ctx context.Context, st store.Store, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	dir := c.prefix + topicsPrefix
	if _, err := st.Commit(ctx, store.Txn{Deletes: []store.Range{{Key: dir + orders}, {Key: dir + payments}}}); err != nil {
		return fmt.Errorf("keys may be left under %s: %w", dir, err)
	}
	return nil
}

// steadyChanges creates, updates and deletes a topic, with nothing in the way.
func (c *comparison) steadyChanges(ctx context.Context) error {
	fmt.Fprintf(c.out, "A writer changes topics. When a cache's watch has the change, we read it %d times.\n\n", getsPerChange)
	c.row("", func(r *reader) string { return r.name })
	for partitions := 1; partitions <= 3; partitions++ {
		ch, err := c.put(ctx, orders, partitions)
		if err != nil {
			return err
		}
		if err := c.show(ctx, ch); err != nil {
			return err
		}
	}
	rev, err := c.writer.Delete(ctx, orders)
	if err != nil {
		return err
	}
	return c.show(ctx, change{rev, orders, absent})
}

// slowLoad holds the reply to each cache's load until its watch has handled a
// newer value, as a garbage collection or a busy link can.
func (c *comparison) slowLoad(ctx context.Context) error {
	first, err := c.put(ctx, payments, 1)
	if err != nil {
		return err
	}
	// An event that is still on its way could answer the miss in place of a load.
	for _, r := range c.readers {
		if err := r.waitFor(ctx, first.rev); err != nil {
			return err
		}
	}
	fmt.Fprintf(c.out, "\nEach cache loads %s = 1, but the reply is slow and the next change overtakes it.\n", payments)
	loads, loading := errgroup.WithContext(ctx)
	var gates []*storetest.Gate
	for _, r := range c.readers {
		gates = append(gates, r.link.Hold(storetest.AfterRead, func(call storetest.Call) bool { return isLoad(call, c.prefix) }))
		loads.Go(func() error {
			_, err := r.read(loading, payments) // begun before the change, so either value is right
			return err
		})
	}
	var ch change
	loads.Go(func() (err error) {
		ch, err = c.overtake(loading, gates)
		return err
	})
	if err := loads.Wait(); err != nil {
		return err
	}
	return c.show(ctx, ch)
}

func (c *comparison) overtake(ctx context.Context, gates []*storetest.Gate) (change, error) {
	for _, gate := range gates {
		select {
		case <-gate.Reached():
		case <-ctx.Done():
			return change{}, ctx.Err()
		}
	}
	ch, err := c.put(ctx, payments, 2)
	if err != nil {
		return change{}, err
	}
	for i, r := range c.readers {
		if err := r.waitFor(ctx, ch.rev); err != nil {
			return change{}, err
		}
		gates[i].Release()
	}
	return ch, nil
}

func (c *comparison) put(ctx context.Context, topic string, partitions int) (change, error) {
	e, err := c.writer.Put(ctx, topic, Topic{Partitions: partitions})
	if err != nil {
		return change{}, err
	}
	return change{e.Modified(), topic, strconv.Itoa(partitions)}, nil
}
