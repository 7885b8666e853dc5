package follow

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
func (c *Follower) follow(w *watch) {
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
			if retry.Wait(c.Life) != nil {
				return
			}
			w, err = c.reload(c.Life)
		}
		c.noteReloading(nil)
	}
}

// drain applies w's batches, and returns the error that ends them.
func (c *Follower) drain(w *watch) error {
	defer w.Close()
	for {
		b, err := w.Next()
		if err != nil {
			if errors.Is(err, store.ErrRestored) {
				c.noteRestore(w.epoch+1, err)
				c.State.Lose(w.epoch)
				c.OnRestore(w.epoch + 1)
			}
			if c.State.Head().Lost {
				return store.ErrRestored
			}
			return err
		}
		c.OnEvents(b.Events)
		if err := c.State.Apply(w.epoch, b); err != nil {
			return err
		}
	}
}

// reload starts a new watch and replaces all state by that of its first revision.
func (c *Follower) reload(ctx context.Context) (*watch, error) {
	began, mark := time.Now(), c.State.Begin()
	watcher, err := c.Store.Watch(ctx, store.WatchRequest{Prefix: c.Prefix})
	if err != nil {
		return nil, err
	}
	start, err := watcher.Next()
	if err != nil {
		watcher.Close()
		return nil, err
	}
	w := &watch{watcher, c.Observe(mark, start.Revision)}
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

// Observe takes the revision at which the store answered a linearizable request
// and returns the answer's epoch. If it proves a restore, the follower reloads.
func (c *Follower) Observe(began core.Mark, answered store.Revision) core.Epoch {
	if answered < began.Revision { // first, since the reload may follow at once
		c.noteRestore(began.Epoch+1, fmt.Errorf("%w: it answered from revision %d after reaching %d", store.ErrRestored, answered, began.Revision))
	}
	epoch := c.State.Observe(began, answered)
	if epoch != began.Epoch {
		c.OnRestore(epoch)
	}
	if w := c.watch.Load(); w != nil && w.epoch < epoch {
		w.Close()
	}
	return epoch
}

// refill reads every open mirror at the point of a reload, and then reloads.
func (c *Follower) refill(ctx context.Context, at core.Mark) error {
	if err := c.OnGap(ctx, c.Store, at); err != nil {
		return err
	}
	var r core.Reloading
	for { // again if a mirror was opened meanwhile
		for _, refill := range c.State.Unread(&r, at.Epoch) {
			for page, err := range c.ReadPrefix(ctx, refill.Prefix(), at.Revision) {
				if err != nil {
					return err
				}
				if !refill.Add(page.KVs) {
					break
				}
			}
		}
		if c.State.Reload(at, &r) {
			return c.Life.Err()
		}
		if c.State.Head().Epoch != at.Epoch {
			return store.ErrRestored
		}
	}
}
