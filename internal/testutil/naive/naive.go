// Package naive is the watch-refreshed cache that people write by hand, with
// its race left in. Examples and tests run it beside package cache.
//
// It loads a key on a miss. On a watch event it checks whether the key is
// cached, invalidates it and loads it again, in separate steps. Each step is
// locked, yet this schedule serves an old value until the key next changes:
//
//	reader                    watch
//	misses, reads b=1
//	                          hears of b=2; b is not cached, so does nothing
//	installs b=1
package naive

import (
	"context"
	"fmt"
	"sync"

	"github.com/metacache/metacache/store"
)

// A Cache holds the keys under a prefix as strings. It has no data races.
type Cache struct {
	store   store.Store
	prefix  string
	watcher store.Watcher
	cancel  context.CancelFunc
	done    chan struct{} // closed when the watch has ended
	err     error         // why; set before done is closed

	mu       sync.Mutex
	entries  map[string]store.KeyValue // by full key
	handled  store.Revision
	advanced chan struct{} // closed and replaced when handled rises
}

// Open starts a cache of the keys under prefix. ctx bounds the opening only.
func Open(ctx context.Context, st store.Store, prefix string) (*Cache, error) {
	w, err := st.Watch(ctx, store.WatchRequest{Prefix: prefix})
	if err != nil {
		return nil, fmt.Errorf("naive: watch %q: %w", prefix, err)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	c := &Cache{
		store:    st,
		prefix:   prefix,
		watcher:  w,
		cancel:   cancel,
		done:     make(chan struct{}),
		entries:  map[string]store.KeyValue{},
		advanced: make(chan struct{}),
	}
	go func() {
		defer close(c.done)
		c.err = c.follow(ctx)
	}()
	return c, nil
}

// Get returns the value of key, which is relative to the prefix, and the
// revision that wrote it. An absent key is [store.ErrNotFound], and is not cached.
func (c *Cache) Get(ctx context.Context, key string) (value string, modified store.Revision, err error) {
	kv, ok := c.lookup(c.prefix + key)
	if !ok {
		kv, err = c.load(ctx, c.prefix+key)
	}
	return string(kv.Value), kv.Modified, err
}

// WaitFor blocks until the watch has handled every change up to rev.
func (c *Cache) WaitFor(ctx context.Context, rev store.Revision) error {
	c.watcher.Want(rev)
	for {
		c.mu.Lock()
		handled, advanced := c.handled, c.advanced
		c.mu.Unlock()
		if handled >= rev {
			return nil
		}
		select {
		case <-advanced:
		case <-c.done:
			return fmt.Errorf("naive: watch ended: %w", c.err)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Close ends the watch and waits for its goroutine.
func (c *Cache) Close() error {
	c.cancel()
	c.watcher.Close()
	<-c.done
	return nil
}

func (c *Cache) follow(ctx context.Context) error {
	for {
		batch, err := c.watcher.Next()
		if err != nil {
			return err
		}
		for _, ev := range batch.Events {
			c.refresh(ctx, ev.Key)
		}
		c.mu.Lock()
		c.handled = batch.Revision
		close(c.advanced)
		c.advanced = make(chan struct{})
		c.mu.Unlock()
	}
}

func (c *Cache) refresh(ctx context.Context, key string) {
	if _, ok := c.lookup(key); !ok {
		return
	}
	c.mu.Lock()
	delete(c.entries, key)
	c.mu.Unlock()
	_, _ = c.load(ctx, key) // after a failure, the next Get loads it
}

func (c *Cache) lookup(key string) (store.KeyValue, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kv, ok := c.entries[key]
	return kv, ok
}

func (c *Cache) load(ctx context.Context, key string) (store.KeyValue, error) {
	var found []store.KeyValue
	for page, err := range c.store.Read(ctx, store.ReadRequest{Ranges: []store.Range{{Key: key}}}) {
		if err != nil {
			return store.KeyValue{}, fmt.Errorf("naive: load %q: %w", key, err)
		}
		found = append(found, page.KVs...)
	}
	if len(found) == 0 {
		return store.KeyValue{}, fmt.Errorf("naive: load %q: %w", key, store.ErrNotFound)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[key] = found[0]
	return found[0], nil
}
