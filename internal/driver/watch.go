package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/metacache/metacache/internal/follow"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A watch is an open watcher, and the batches that it has yielded.
type watch struct {
	store.Watcher
	backlog *backlog
	began   time.Time // when it was asked for
	// life ends when the watch is closed, and with it the reads that are made for it.
	life context.Context
	end  context.CancelFunc
	// refused says that the follower has refused the store at the watch's start.
	refused atomic.Bool
}

// close does not wait. It does nothing if w is nil.
func (w *watch) close() {
	if w != nil {
		w.end()
	}
}

// openWatch does the task [follow.Watch].
func (d *Driver) openWatch(ctx context.Context) (follow.Watching, error) {
	if err := ctx.Err(); err != nil {
		return follow.Watching{}, err
	}
	known, began := d.state.Known(), time.Now()
	watcher, err := d.config.Store.Watch(ctx, store.WatchRequest{Prefix: d.config.Prefix, Verifies: true})
	if err != nil {
		return follow.Watching{}, err
	}
	w := &watch{Watcher: watcher, backlog: newBacklog(), began: began}
	w.life, w.end = context.WithCancel(d.life)
	d.goroutines.Go(func() {
		<-w.life.Done()
		watcher.Close()
		w.backlog.close()
	})
	first, err := d.firstBatch(ctx, w)
	if err != nil {
		w.close()
		return follow.Watching{}, err
	}
	start := state.Point{Epoch: d.Observe(known, first.Revision), Revision: first.Revision}
	d.watch.Store(w)
	return follow.Watching{Start: start, Cluster: first.Cluster}, nil
}

// firstBatch returns the batch that says where a watch starts. It should be ready at
// once, but nothing else would end the wait for a store that never sends it.
func (d *Driver) firstBatch(ctx context.Context, w *watch) (store.Batch, error) {
	timed, cancel := context.WithTimeoutCause(ctx, d.Timeout(), noAnswer(d.Timeout()))
	defer cancel()
	stop := context.AfterFunc(timed, w.close)
	first, err := w.Next()
	inTime := stop()
	if !inTime {
		return first, fmt.Errorf("the store opened a watch, and sent nothing on it: %w", cmp.Or(ctx.Err(), context.Cause(timed)))
	}
	return first, err
}

// backlog returns the backlog of the newest watch, which began in epoch, and sees that it is filled.
func (d *Driver) backlog(epoch state.Epoch) *backlog {
	w := d.watch.Load()
	w.backlog.filling.Do(func() {
		d.goroutines.Go(func() {
			err := w.backlog.fill(w)
			// A restore is acted on at once, and not after the batches before it.
			if errors.Is(err, store.ErrRestored) {
				d.step(follow.Lost{Epoch: epoch, Cause: err})
			}
		})
	})
	return w.backlog
}

// isWatched fails unless the newest watch, which is still at its start, reaches the revision
// that the store has now without a reconnect.
func (d *Driver) isWatched(ctx context.Context, start state.Point) error {
	now, err := d.askRevision(ctx)
	if err != nil || now.Revision == start.Revision {
		return err
	}
	w := d.watch.Load()
	w.Want(now.Revision)
	late := time.AfterFunc(d.Timeout(), w.close)
	defer late.Stop()
	return d.backlog(start.Epoch).reach(now.Revision)
}

// discountUntilReconnect does the task [follow.Await]. It returns nil when the watcher has
// reconnected, and otherwise the error that ends the watch.
func (d *Driver) discountUntilReconnect(epoch state.Epoch) error {
	d.watch.Load().refused.Store(true)
	for backlog := d.backlog(epoch); ; {
		batches, err := backlog.take(d.stepLimit)
		if err != nil {
			return err
		}
		for _, b := range batches {
			if b.Unproven || b.Resumed {
				return nil
			}
			d.state.Discount(b.Events) // safeguard: later-writes-end-no-refusal
		}
	}
}

// applyUntilUnproven does the task [follow.Follow]. It returns nil when it meets an
// unproven batch, and otherwise the error that ends the watch.
func (d *Driver) applyUntilUnproven(epoch state.Epoch) error {
	for backlog := d.backlog(epoch); ; {
		batches, err := backlog.take(d.stepLimit)
		if err != nil || batches[0].Unproven {
			return err
		}
		for _, b := range batches {
			d.config.Sessions.Apply(b)
		}
		err = d.state.Apply(epoch, batches...)
		d.waiters.wake()
		if err != nil {
			return err
		}
	}
}

// stepLimit returns how much of a backlog to apply in one step. Subscribers get a
// step all at once, so it should then fill only a small part of their buffers. That is
// an estimate: old values and index terms count too, and are not known yet.
func (d *Driver) stepLimit() size {
	limit := size{events: 8192, bytes: readAhead}
	if d.state.HasSubscribers() {
		buffer := d.config.SubscriberBuffer
		limit = size{events: min(limit.events, buffer/(128<<10)), bytes: min(limit.bytes, buffer/32)}
	}
	return limit
}

// want asks the current watch to say when the store has reached rev.
func (d *Driver) want(rev store.Revision) {
	if w := d.watch.Load(); w != nil {
		w.Want(rev)
	}
}
