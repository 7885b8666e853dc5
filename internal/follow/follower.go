// Package follow keeps a cache's state following the store.
package follow

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/internal/load"
	"github.com/metacache/metacache/store"
)

// ErrStale is cache.ErrStale.
var ErrStale = errors.New("cache is stale")

// A Config says what to follow, and whom to tell.
type Config struct {
	Store        store.Store
	Prefix       string
	State        *core.State
	Life         context.Context
	Log          *slog.Logger
	MaxStaleness time.Duration
	OnEvents     func([]store.Event)
	OnRestore    func(core.Epoch)
	OnGap        func(context.Context, store.Store, core.Mark) error
}

// A Follower advances a state, and says how fresh it is.
type Follower struct {
	Config
	goroutines sync.WaitGroup
	watch      atomic.Pointer[watch]
	fresh      freshness
	journal    journal
	confirms   load.Batcher
}

// New returns a follower that has not started.
func New(cfg Config) *Follower {
	c := &Follower{Config: cfg}
	c.confirms.Init(cfg.Life, cfg.State, cfg.Store, cfg.Prefix, c)
	return c
}

// Start returns once the state has every write committed before the call.
func (c *Follower) Start(ctx context.Context) error {
	w, err := c.reload(ctx)
	if err != nil {
		return err
	}
	c.goroutines.Go(func() { c.follow(w) })
	c.goroutines.Go(c.keepConfirmed)
	if time.Since(c.fresh.last()) > c.MaxStaleness/2 { // the opening was slow
		return c.Sync(ctx)
	}
	return nil
}

// Close waits for the goroutines of a follower whose Life has ended.
func (c *Follower) Close() {
	if w := c.watch.Load(); w != nil {
		w.Close()
	}
	c.goroutines.Wait()
	c.confirms.Close()
	c.fresh.stop()
}

// Status returns the time of the last confirmation, and the journal.
func (c *Follower) Status() (confirmed time.Time, recent []Transition, reloading bool) {
	recent, reloading = c.journal.read()
	return c.fresh.last(), recent, reloading
}

// Timeout is how long the cache waits for an answer that is due, from the
// store or the watch, when no caller's context ends the wait first.
func (c *Follower) Timeout() time.Duration { return max(c.MaxStaleness, 10*time.Second) }

// Bind returns a context that also ends when the cache is closed.
func (c *Follower) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.Life, cancel)
	return ctx, func() { stop(); cancel() }
}

// A Page is part of a read.
type Page struct {
	At  core.Mark
	KVs []store.KeyValue
}

// ReadPrefix reads a prefix of the store at rev, or linearizably if rev is zero.
func (c *Follower) ReadPrefix(ctx context.Context, prefix string, rev store.Revision) iter.Seq2[Page, error] {
	return func(yield func(Page, error) bool) {
		ctx, cancel := c.Bind(ctx)
		defer cancel()
		at := c.State.Begin()
		first := rev == 0
		for p, err := range c.Store.Read(ctx, store.ReadRequest{Ranges: []store.Range{{Key: prefix, Prefix: true}}, Revision: rev}) {
			if c.Life.Err() != nil {
				err = store.ErrClosed
			}
			if err != nil {
				yield(Page{}, err)
				return
			}
			if first {
				at.Epoch, first = c.Observe(at, p.Revision), false
			}
			at.Revision = p.Revision
			if !yield(Page{at, p.KVs}, nil) {
				return
			}
		}
	}
}
