package cache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/metacache/metacache/internal/contract"
	"github.com/metacache/metacache/internal/driver"
	"github.com/metacache/metacache/internal/load"
	"github.com/metacache/metacache/internal/logqueue"
	"github.com/metacache/metacache/internal/observe"
	"github.com/metacache/metacache/internal/persist"
	"github.com/metacache/metacache/internal/session"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/internal/write"
	"github.com/metacache/metacache/store"
)

// A Cache follows the keys under one prefix of a store. Read and write them
// through its collections.
type Cache struct {
	st     store.Store
	prefix string
	config config
	log    *logqueue.Queue

	state    *state.State
	follower *driver.Driver
	loader   *load.Loader
	keeper   *persist.Keeper // nil without checkpoints
	life     context.Context // ends when Close begins

	writer   *write.Writer
	sessions session.Set
	recorder observe.Recorder
	attached sync.Map // from a reflect.Type to a pointer to it; see Attached

	closing  atomic.Bool
	closed   chan struct{} // closed once closeErr is set
	closeErr error
}

// Open starts following prefix, which is empty or ends in a slash. Reads then
// see every write that was committed before the call, but see [WithOfflineStart].
// ctx bounds the opening only; the cache lives until it is closed.
func Open(ctx context.Context, st store.Store, prefix string, opts ...Option) (*Cache, error) {
	c, err := open(ctx, st, prefix, opts)
	if err != nil {
		return nil, fmt.Errorf("cache: open %q: %w", prefix, err)
	}
	return c, nil
}

func open(ctx context.Context, st store.Store, prefix string, opts []Option) (*Cache, error) {
	if isNil(st) {
		return nil, errors.New("the store is nil")
	}
	if err := checkPrefix(prefix); err != nil {
		return nil, err
	}
	cfg, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	c := &Cache{st: contract.Enforce(st), prefix: prefix, config: cfg, log: logqueue.New(cfg.logger), closed: make(chan struct{})}
	c.state = state.New(state.Config{Prefix: prefix, MaxBytes: cfg.maxBytes, SubscriberBuffer: cfg.subscriberBuffer, Checkpoints: cfg.checkpointDir != ""})
	c.follower = driver.New(c.state, driver.Config{
		Store: c.st, Prefix: prefix, MaxStaleness: cfg.maxStaleness, SubscriberBuffer: cfg.subscriberBuffer,
		Log: c.log.Logger, Sessions: &c.sessions, OfflineAfter: cfg.offlineAfter, NoBackgroundAudit: cfg.noBackgroundAudit,
	})
	c.loader, c.life = load.NewLoader(c.state, c.follower, &c.recorder), c.follower.Life()
	c.writer = write.New(write.Config{
		Store: c.st, Follower: c.follower, Known: c.state.Known, Sessions: &c.sessions, Recorder: &c.recorder, Timeout: c.follower.Timeout(),
	})
	if err := c.start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Revision returns how far the cache has followed the store: reads see every
// write up to it.
func (c *Cache) Revision() store.Revision { return c.state.Head().Revision }

// Close stops the cache, its collections and its sessions. It returns once all
// of the cache's goroutines have ended, and leaves the store open. Later calls fail
// with [ErrClosed]; a write already sent returns its outcome or
// [ErrUnknownOutcome]. Close may be called more than once.
//
// It waits at most 2 s for the functions given to [Session.OnEnd], and 2 s for the
// store to delete the keys of its sessions. It fails only if some keys may be left;
// the store deletes those when their sessions expire. A function that is late is
// left running.
func (c *Cache) Close() error {
	// Not a sync.Once: the clock of testing/synctest stands still while a caller waits on one.
	if c.closing.Swap(true) {
		<-c.closed
		return c.closeErr
	}
	defer close(c.closed)
	c.follower.Stop()
	c.closeErr = c.sessions.Close()
	c.writer.Close()
	c.follower.Join()
	c.loader.Close()
	if c.keeper != nil {
		c.keeper.Close()
	}
	c.log.Close()
	c.state.Release()
	return c.closeErr
}

// Logger returns a logger that leads to the one given to [WithLogger], for code
// that is built on the cache, as the recipes are. Its records wait in the cache's
// queue, so logging never blocks. After Close they are dropped.
func (c *Cache) Logger() *slog.Logger { return c.log.Logger }

func checkPrefix(prefix string) error {
	if prefix != "" && !strings.HasSuffix(prefix, "/") {
		return fmt.Errorf("prefix %q must be empty or end in \"/\"", prefix)
	}
	return nil
}

// isNil reports whether v is a nil interface or holds a nil pointer.
func isNil[T any](v T) bool {
	rv := reflect.ValueOf(v)
	return !rv.IsValid() || rv.Kind() == reflect.Pointer && rv.IsNil()
}
