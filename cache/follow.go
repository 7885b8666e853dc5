package cache

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/core"
	"github.com/metacache/metacache/store"
)

// A watch is a watcher and the epoch whose history it yields.
type watch struct {
	store.Watcher
	epoch core.Epoch
}

// follow applies the store's history until the cache is closed, and reloads
// whenever that history breaks. Nothing else advances the cache.
func (c *Cache) follow(w *watch) {
	retry := backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		began := time.Now()
		err := c.drain(w)
		if time.Since(began) > retry.Max {
			retry.Reset() // a watch that breaks at once counts as a failed try
		}
		c.noteReloading(err)
		for err != nil {
			c.fresh.blame(err)
			if retry.Wait(c.life) != nil {
				return
			}
			w, err = c.reload(c.life)
		}
		c.noteReloading(nil)
	}
}

// drain applies w's batches, and returns the error that ends them.
func (c *Cache) drain(w *watch) error {
	defer w.Close()
	for {
		b, err := w.Next()
		if err != nil {
			if errors.Is(err, store.ErrRestored) {
				c.noteRestore(w.epoch+1, err)
				c.state.Lose(w.epoch)
				c.sessions.loseBefore(w.epoch + 1)
			}
			if c.state.Head().Lost {
				return store.ErrRestored
			}
			return err
		}
		c.sessions.apply(b.Events)
		if err := c.state.Apply(w.epoch, b); err != nil {
			return err
		}
	}
}

// reload starts a new watch and replaces all state by that of its first revision.
func (c *Cache) reload(ctx context.Context) (*watch, error) {
	began, mark := time.Now(), c.state.Begin()
	watcher, err := c.st.Watch(ctx, store.WatchRequest{Prefix: c.prefix})
	if err != nil {
		return nil, err
	}
	start, err := watcher.Next()
	if err != nil {
		watcher.Close()
		return nil, err
	}
	w := &watch{watcher, c.observe(mark, start.Revision)}
	// Close and observe first change the state and then close c.watch. This does
	// the opposite, so one side or the other closes w.
	c.watch.Store(w)
	if err := c.refill(ctx, core.Mark{Epoch: w.epoch, Revision: start.Revision}); err != nil {
		w.Close()
		return nil, err
	}
	c.confirmed(began)
	return w, nil
}

// observe takes the revision at which the store answered a linearizable request
// and returns the answer's epoch. If it proves a restore, the follower reloads.
func (c *Cache) observe(began core.Mark, answered store.Revision) core.Epoch {
	if answered < began.Revision { // first, since the reload may follow at once
		c.noteRestore(began.Epoch+1, fmt.Errorf("%w: it answered from revision %d after reaching %d", ErrRestored, answered, began.Revision))
	}
	epoch := c.state.Observe(began, answered)
	if epoch != began.Epoch {
		c.sessions.loseBefore(epoch)
	}
	if w := c.watch.Load(); w != nil && w.epoch < epoch {
		w.Close()
	}
	return epoch
}

// refill reads every open mirror at the point of a reload, and then reloads.
func (c *Cache) refill(ctx context.Context, at core.Mark) error {
	if err := c.sessions.verify(ctx, c.st, at); err != nil {
		return err
	}
	var r core.Reloading
	for { // again if a mirror was opened meanwhile
		for _, refill := range c.state.Unread(&r, at.Epoch) {
			for page, err := range c.readPrefix(ctx, refill.Prefix(), at.Revision) {
				if err != nil {
					return err
				}
				if !refill.Add(page.kvs) {
					break
				}
			}
		}
		if c.state.Reload(at, &r) {
			return c.life.Err()
		}
		if c.state.Head().Epoch != at.Epoch {
			return store.ErrRestored
		}
	}
}
