package driver

import (
	"errors"
	"time"

	"github.com/metacache/metacache/internal/backoff"
	"github.com/metacache/metacache/internal/state"
	"github.com/metacache/metacache/store"
)

// A watch is a watcher and the history that it yields.
type watch struct {
	store.Watcher
	epoch state.Epoch
}

// run applies the store's history until the follower is stopped, and reloads
// whenever the watch cannot continue it.
func (f *Follower) run(w *watch) {
	retry := backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		began := time.Now()
		cause := f.applyAll(w)
		if time.Since(began) > retry.Max {
			retry.Reset() // a watch that breaks at once counts as a failed try
		}
		f.status.reloading(cause)
		f.stagger()
		if w = f.reconnect(&retry, cause); w == nil {
			return
		}
	}
}

// reconnect tries to reload until it succeeds, and returns nil if the follower is
// stopped first.
func (f *Follower) reconnect(retry *backoff.Backoff, cause error) (w *watch) {
	for err := cause; err != nil; w, err = f.reload(f.life, cause) {
		f.status.blame(err)
		if retry.Wait(f.life) != nil {
			return nil
		}
	}
	return w
}

// applyAll applies w's batches, and returns the error that ends them.
func (f *Follower) applyAll(w *watch) (err error) {
	b := newBacklog()
	f.goroutines.Go(func() {
		// A restore is acted on at once, and not after the batches before it.
		if err := b.fill(w); errors.Is(err, store.ErrRestored) {
			f.beginEpoch(w.epoch, err)
		}
	})
	for err == nil {
		var batches []store.Batch
		if batches, err = b.take(f.stepLimit); err == nil {
			err = f.apply(w, batches)
		}
	}
	b.close()
	w.Close()
	if errors.Is(err, store.ErrRestored) {
		f.beginEpoch(w.epoch, err)
	}
	if f.state.Head().Restored {
		return store.ErrRestored
	}
	return err
}

func (f *Follower) apply(w *watch, batches []store.Batch) error {
	if batches[0].Unproven {
		return f.verify(w.epoch)
	}
	for _, b := range batches {
		f.config.Sessions.Apply(b.Events)
	}
	err := f.state.Apply(w.epoch, batches...)
	f.waiters.wake()
	return err
}

// stepLimit returns how much of a backlog to apply in one step. Subscribers get a
// step all at once, so it should then fill only a small part of their buffers. That is
// an estimate: old values and index terms count too, and are not known yet.
func (f *Follower) stepLimit() size {
	limit := size{events: 8192, bytes: readAhead}
	if f.state.HasSubscribers() {
		buffer := f.config.SubscriberBuffer
		limit = size{events: min(limit.events, buffer/(128<<10)), bytes: min(limit.bytes, buffer/32)}
	}
	return limit
}
