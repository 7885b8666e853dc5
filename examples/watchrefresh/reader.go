package main

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/metacache/metacache/cache"
	"github.com/metacache/metacache/internal/testutil/naive"
	"github.com/metacache/metacache/store"
	"github.com/metacache/metacache/store/storetest"
)

// getsPerChange is how often each cache is read after each change.
const getsPerChange = 100

// absent is what a reader shows for a topic that does not exist.
const absent = "-"

// A reader is one server's cache, with its own counted link to the store.
type reader struct {
	name  string
	naive bool
	link  *storetest.Faulty

	get     func(ctx context.Context, name string) (Topic, error)
	waitFor func(ctx context.Context, rev store.Revision) error
	close   func() error

	gets, stale, loads, confirmations atomic.Int64
}

func newReader(name string, st store.Store, prefix string) *reader {
	r := &reader{name: name, link: storetest.Wrap(st)}
	r.link.Intercept(func(_ context.Context, call storetest.Call) error {
		switch {
		case call.Point != storetest.BeforeRead:
		case isLoad(call, prefix):
			r.loads.Add(1)
		default:
			r.confirmations.Add(1)
		}
		return nil
	})
	return r
}

// isLoad tells the read of a topic from a check of the store's revision, and from an audit.
func isLoad(call storetest.Call, prefix string) bool {
	return call.Read.Revision == 0 && strings.HasPrefix(call.Read.Ranges[0].Key, prefix+topicsPrefix)
}

func openReader(ctx context.Context, name string, st store.Store, prefix string) (*reader, error) {
	r := newReader(name, st, prefix)
	c, topics, err := openTopics(ctx, r.link, prefix)
	if err != nil {
		return nil, err
	}
	r.waitFor, r.close = c.WaitFor, c.Close
	r.get = func(ctx context.Context, name string) (Topic, error) {
		e, err := topics.Get(ctx, name)
		if err != nil {
			return Topic{}, err
		}
		return e.Value(), nil
	}
	return r, nil
}

func openNaiveReader(ctx context.Context, st store.Store, prefix string) (*reader, error) {
	r := newReader("naive", st, prefix)
	c, err := naive.Open(ctx, r.link, prefix+topicsPrefix)
	if err != nil {
		return nil, err
	}
	r.naive, r.waitFor, r.close = true, c.WaitFor, c.Close
	r.get = func(ctx context.Context, name string) (Topic, error) {
		value, _, err := c.Get(ctx, name)
		if err != nil {
			return Topic{}, err
		}
		return cache.JSON[Topic]().Decode(name, []byte(value))
	}
	return r, nil
}

// read returns a topic's number of partitions, or absent.
func (r *reader) read(ctx context.Context, name string) (string, error) {
	r.gets.Add(1)
	topic, err := r.get(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return absent, nil
	}
	return strconv.Itoa(topic.Partitions), err
}

// observe returns what r serves once its watch has handled ch. From then on,
// any answer but ch's is stale: lag is no excuse.
func (r *reader) observe(ctx context.Context, ch change) (string, error) {
	if err := r.waitFor(ctx, ch.rev); err != nil {
		return "", err
	}
	shown := ch.value
	for range getsPerChange {
		got, err := r.read(ctx, ch.topic)
		if err != nil {
			return "", err
		}
		if got != ch.value {
			r.stale.Add(1)
			shown = got + " STALE"
		}
	}
	return shown, nil
}
